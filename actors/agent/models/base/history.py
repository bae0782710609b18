"""Whatever any model once wrote, in a form that every service takes back."""

import re
import secrets
import weakref
from collections.abc import Callable
from dataclasses import replace

from pydantic_core import from_json

from shoal.actors.spec.chat import Image, Prompt, Reply, ToolCall, ToolResult
from shoal.actors.spec.values import Json, digest

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
BROKEN_ARGUMENTS = "invalid_json"


def remembering(translate: Callable[[Reply], Json]) -> Callable[[Reply], Json]:
    """Translates each reply once in its life, not at every turn. Results are shared: only read."""
    known: dict[int, Json] = {}

    def translated(reply: Reply) -> Json:
        if (found := known.get(id(reply))) is None:
            found = known[id(reply)] = translate(reply)
            weakref.finalize(reply, known.pop, id(reply))
        return found

    return translated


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


def showable(result: ToolResult) -> tuple[str, list[Image]]:
    """The result's text and images. An image that services reject is named in the text instead."""
    text, images = result.text, []
    for image in result.images:
        if image.media_type in _IMAGE_TYPES:
            images.append(image)
        else:
            text += f"\n[An image of type {image.media_type} cannot be shown.]"
    return text, images
