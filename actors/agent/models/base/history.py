"""Whatever any model once wrote, in a form that every service takes back."""

import re
import secrets
import weakref
from collections.abc import Callable
from dataclasses import replace

from pydantic_core import from_json

from shoal.actors.spec.chat import Image, Prompt, Reply, ToolCall, ToolResult
from shoal.actors.spec.values import Json, as_text, digest

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_MAX_IMAGE_CHARS = 5 * 2**20
BROKEN_ARGUMENTS = "invalid_json"
BLANK = "(empty)"
"""For blank text, which many services reject."""


class Translations:
    """Translates each reply once in its life, not at every turn. Results are shared: only read."""

    def __init__(self, translate: Callable[[Reply], Json]) -> None:
        self._translate = translate
        self._known: dict[int, Json] = {}

    def of(self, reply: Reply) -> Json:
        if (found := self._known.get(id(reply))) is None:
            found = self._known[id(reply)] = self._translate(reply)
            weakref.finalize(reply, self._known.pop, id(reply), None)
        return found

    def drop_reasoning(self, prompt: Prompt) -> None:
        """These replies go without their reasoning from now on. Later ones keep theirs."""
        for reply in prompt.messages:
            if isinstance(reply, Reply) and reply.reasoning:
                self.of(reply)
                self._known[id(reply)] = self._translate(replace(reply, reasoning=None))

    def clear(self) -> None:
        self._known.clear()


def with_distinct_ids(reply: Reply, prompt: Prompt) -> Reply:
    """Some servers give calls no id, or number them from zero in every reply."""
    if not reply.calls:
        return reply
    taken = {"", *(each.call_id for each in prompt.messages if isinstance(each, ToolResult))}
    calls = []
    for call in reply.calls:
        # Nine letters and digits is the one form that Mistral's templates accept.
        calls.append(replace(call, id=secrets.token_hex(5)[:9]) if call.id in taken else call)
        taken.add(call.id)
    return replace(reply, calls=calls)


def portable_id(call_id: str) -> str:
    return call_id if _PORTABLE_ID.fullmatch(call_id) else digest(call_id)


def portable_name(name: str) -> str:
    """Models invent names, and services check those in past calls too."""
    return re.sub(r"[^\w-]", "_", name[:64], flags=re.ASCII) or "_"


def arguments_of(call: ToolCall) -> dict[str, Json]:
    """Servers parse past calls, so broken arguments go back wrapped in an object."""
    try:
        arguments = from_json(call.arguments, allow_inf_nan=False)
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {BROKEN_ARGUMENTS: call.arguments}


def arguments_text(call: ToolCall) -> str:
    parsed = arguments_of(call)
    return as_text(parsed) if BROKEN_ARGUMENTS in parsed else call.arguments


def reasoning_of(reply: Reply, model: str) -> Json:
    """Only the model that reasoned is sent its reasoning."""
    return reply.reasoning.get(model) if isinstance(reply.reasoning, dict) else None


def without_images(prompt: Prompt) -> Prompt:
    note = "\n[This result's images cannot be shown to you.]"
    messages = [
        replace(it, text=it.text + note, images=())
        if isinstance(it, ToolResult) and it.images
        else it
        for it in prompt.messages
    ]
    return replace(prompt, messages=messages)


def showable(result: ToolResult) -> tuple[str, list[Image]]:
    """The result's text and images. An image that services reject is named in the text instead."""
    text, images = result.text, []
    for image in result.images:
        if image.media_type not in IMAGE_TYPES:
            text += f"\n[An image of type {image.media_type} cannot be shown.]"
        elif len(image.base64) > _MAX_IMAGE_CHARS:
            text += "\n[An image is too large to be shown.]"
        else:
            images.append(image)
    return text, images
