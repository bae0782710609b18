"""What a caller's message says."""

import mimetypes
from dataclasses import dataclass, field

from a2a import types as a2a
from pydantic import TypeAdapter
from pydantic_core import from_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import File, JobPath
from shoal.actors.spec.submission import Reply
from shoal.actors.spec.values import Json
from shoal.serve.a2a.parts import JSON_TYPE, value_of
from shoal.serve.outside import Outside

MAX_FILE_URLS = 100
_PATH: TypeAdapter[str] = TypeAdapter(JobPath)


@dataclass
class Content:
    text: str = ""
    input: Json = None
    files: dict[str, File] = field(default_factory=dict)
    metadata: dict[str, Json] = field(default_factory=dict)

    def as_reply(self) -> Reply:
        """A data part with an `action` is the reply itself. Anything else is its value."""
        given = {"question": self.metadata.get("question")}
        if isinstance(self.input, dict) and self.input.get("action") in ACTIONS:
            return Reply.model_validate(given | self.input)
        return Reply(**given, value=self.text if self.input is None else self.input)


ACTIONS = ("approve", "reject", "reply")


async def read(params: a2a.SendMessageRequest, body: bytes, outside: Outside) -> Content:
    message, content = params.message, Content()
    # By hand, because the SDK's walk over the whole request costs more than the rest of a send.
    if not (message.message_id and message.role and message.parts):
        raise ShoalError("A message needs a messageId, a role and parts.", Cause.INVALID)
    texts, data, files = [], [], []
    for part in message.parts:
        match part.WhichOneof("content"):
            case "text" if part.media_type == JSON_TYPE and not part.filename:
                data.append(_parse(part.text))
            case "text" if not part.filename:
                texts.append(part.text)
            case "data":
                data.append(value_of(part.data, body))
            case None:
                raise ShoalError("A part needs one of text, data, raw and url.", Cause.INVALID)
            case _:
                files.append(part)
    if len(data) > 1:
        raise ShoalError("Send at most one data part: it is the job's input.", Cause.INVALID)
    content.text, content.input = "\n".join(texts), data[0] if data else None
    if files:
        content.files = await _files(files, outside)
    for holder in (params, message):
        if holder.HasField("metadata"):
            fields = holder.metadata.fields.items()
            content.metadata |= {key: value_of(value, body) for key, value in fields}
    return content


def _parse(text: str) -> Json:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ShoalError(f"The {JSON_TYPE} part is not JSON: {error}", Cause.INVALID) from None


async def _files(parts: list[a2a.Part], outside: Outside) -> dict[str, File]:
    if sum(part.HasField("url") for part in parts) > MAX_FILE_URLS:
        raise ShoalError(f"A message names at most {MAX_FILE_URLS} file URLs.", Cause.INVALID)
    files: dict[str, File] = {}
    room = outside.max_bytes
    for number, part in enumerate(parts, 1):
        suffix = mimetypes.guess_extension(part.media_type) or ""
        path = _PATH.validate_python(part.filename or f"file-{number}{suffix}")
        if path in files:
            raise ShoalError(f"Two parts have the file name {path}.", Cause.INVALID)
        if part.HasField("url"):
            content = await outside.download(part.url, room)
        else:
            content = part.raw or part.text.encode()
        room -= len(content)
        files[path] = File.of(content, media_type=part.media_type or None)
    return files
