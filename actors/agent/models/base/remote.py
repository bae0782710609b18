"""What providers share: one request, and all that can go wrong.

The official client supplies the address and the headers, once. Requests go past it, because its
methods walk every message, rebuild every header and make a model of every event.
"""

import asyncio
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol
from urllib.parse import urlsplit

import aiohttp
import httpx2
from pydantic_core import PydanticSerializationError, from_json, to_json

from shoal.actors.agent.models.base.errors import broken_connection, late_rejection, rejection
from shoal.actors.agent.models.base.history import Translations, with_distinct_ids, without_images
from shoal.actors.agent.models.base.line import Line
from shoal.actors.agent.models.base.schemas import Schema
from shoal.actors.spec.chat import Prompt, Reply
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.values import MAX_VALUE_BYTES, Json, digest

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
_MAX_REFUSED_SCHEMAS = 1024
_MAX_UNSTREAMED_TOKENS = 4096
"""A longer reply is streamed even if nobody watches, or it could pass for a silent server."""
# Reasoning is signed for one account and for all that came before it, which a summary or a new
# tool changes.
_STALE_REASONING = re.compile("signature|encrypted.content|required following item", re.IGNORECASE)
_NEUTRAL_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent", "anthropic-version")


class Reader(Protocol):
    """Gathers one reply. Its errors, like all here, say what follows "The model NAME"."""

    finished: bool

    def read_whole(self, body: Json) -> str:
        """Takes a reply that was not streamed, and returns its text."""

    def read_event(self, event: Json) -> str:
        """Takes one event of a stream, and returns the text that it adds."""

    def reply(self) -> Reply: ...


class RemoteModel(ABC):
    path: str

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.past_replies = Translations(self.translate)
        self._refused_schemas: set[str] = set()
        url = spec.base_url or os.environ.get(f"{spec.vendor.upper()}_BASE_URL")
        given = _checked_url(url, spec) if url else None
        self._key = spec.find_key()
        unconnected = httpx2.AsyncClient(transport=httpx2.AsyncBaseTransport())
        client = self.open_client(
            api_key=self._key or "unused",  # Given none, a client looks in the environment.
            base_url=url or None,
            http_client=unconnected,
        )
        base = given or client.base_url
        self.host = base.host
        folder = base.path.rstrip("/").removesuffix(self.path)
        if self.path.startswith("/v1/"):
            folder = folder.removesuffix("/v1")
        address, headers = str(base.copy_with(path=folder + self.path)), self._find_headers(client)
        self._line = Line(address, headers, spec.timeouts, is_vendors=not url)

    @abstractmethod
    def open_client(self, **settings: Any) -> Any:
        """The official one. They have the same shape and share no base class."""

    @abstractmethod
    def body(self, prompt: Prompt, stream: bool) -> dict[str, Json]:
        """The request, with `spec.options` and without `prompt.schema`."""

    @abstractmethod
    def translate(self, reply: Reply) -> Json:
        """A past reply, whoever made it, as this provider is sent it."""

    @abstractmethod
    def schema_fields(self, schema: Schema) -> dict[str, Json]:
        """What makes the service enforce the schema; nothing if it is known not to take it."""

    @abstractmethod
    def reader(self, prompt: Prompt) -> Reader: ...

    def adapt(self, complaint: str) -> None:  # noqa: B027
        """Learns the server's dialect from why it turned a request down."""

    async def complete(
        self, prompt: Prompt, on_delta: Callable[[str], None] | None = None
    ) -> Reply:
        try:
            async with asyncio.timeout(self.spec.timeouts.total):
                return with_distinct_ids(await self._ask(prompt, on_delta), prompt)
        except ShoalError as error:
            failure = error.failure
        except aiohttp.ClientError as error:
            failure = broken_connection(error)
        except TimeoutError:
            failure = Failure(Cause.INTERRUPTED, "did not finish within `timeouts.total`")
        except PydanticSerializationError as error:
            failure = Failure(Cause.INVALID, f"cannot be sent this prompt: {error}")
        said = failure.message.replace(self._key, "[key]") if self._key else failure.message
        raise ShoalError(f"The model {self.spec.use} {said}", failure.cause, failure.retry_after)

    async def close(self) -> None:
        await self._line.close()

    async def _ask(self, prompt: Prompt, on_delta: Callable[[str], None] | None) -> Reply:
        stream = on_delta is not None or self.spec.reply_tokens > _MAX_UNSTREAMED_TOKENS
        body = self.body(prompt, stream)
        while True:  # Each round mends the request in one of a few ways, or gives up.
            try:
                return await self._ask_with_schema(prompt, body, on_delta)
            except ShoalError as error:
                if error.cause is not Cause.INVALID:
                    raise
                self.adapt(complaint := str(error))
                if _STALE_REASONING.search(complaint) and self.body(prompt, stream) == body:
                    self.past_replies.drop_reasoning(prompt)
                if "image" in complaint.lower() or "multimodal" in complaint:
                    prompt = without_images(prompt)
                rejected, body = body, self.body(prompt, stream)
                if body == rejected:
                    raise

    async def _ask_with_schema(
        self, prompt: Prompt, body: dict[str, Json], on_delta: Callable[[str], None] | None
    ) -> Reply:
        # A server that enforces a schema can no longer call a tool.
        schema = None if prompt.tools else prompt.schema
        fields = self.schema_fields(schema) if schema else {}
        if not fields or (name := digest(schema)) in self._refused_schemas:
            return await self._post(prompt, body, on_delta)
        try:
            return await self._post(prompt, body | fields, on_delta)
        except ShoalError as error:
            if error.cause is not Cause.INVALID:
                raise
        # Which schemas a server takes depends on its version and model; only asking tells.
        reply = await self._post(prompt, body, on_delta)
        if len(self._refused_schemas) >= _MAX_REFUSED_SCHEMAS:
            self._refused_schemas.pop()
        self._refused_schemas.add(name)
        return reply

    async def _post(
        self, prompt: Prompt, body: Json, on_delta: Callable[[str], None] | None
    ) -> Reply:
        reader, unread = self.reader(prompt), bytearray()
        async with self._line.post(to_json(body, inf_nan_mode="null")) as response:
            accepted = 200 <= response.status < 300
            streamed = accepted and "event-stream" in response.headers.get("content-type", "")
            async for chunk in response.content.iter_any():
                unread += chunk
                if len(unread) > MAX_VALUE_BYTES:
                    raise ShoalError("sent a reply too large to keep")
                if streamed and b"\n" in chunk:
                    *lines, unread = unread.split(b"\n")
                    self._read_lines(reader, lines, on_delta)
        if not accepted:
            said = unread.decode(errors="replace")
            raise ShoalError.of(rejection(response.status, response.headers, said))
        if not streamed:
            if (text := self._read(reader.read_whole, unread)) and on_delta:
                on_delta(text)
        elif unread.rstrip().endswith(b"}"):
            self._read_lines(reader, [unread], on_delta)
        if not reader.finished:
            raise ShoalError("ended its reply early", Cause.INTERRUPTED)
        try:
            return reader.reply()
        except _MALFORMED as error:
            raise self._unreadable(error) from None

    def _read_lines(
        self, reader: Reader, lines: list[bytearray], on_delta: Callable[[str], None] | None
    ) -> None:
        """In every protocol an event is one `data:` line, whose JSON also names its type."""
        text = "".join(
            self._read(reader.read_event, data)
            for line in lines
            if line.startswith(b"data:") and (data := line[5:].strip()) and data != b"[DONE]"
        )
        if text and on_delta:
            on_delta(text)

    def _read(self, read: Callable[[Json], str], encoded: bytearray) -> str:
        try:
            data = from_json(encoded, allow_inf_nan=False)
            if error := data.get("error"):
                raise late_rejection(error)
            return read(data)
        except _MALFORMED as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> ShoalError:
        if "EOF while parsing" in str(error):
            return ShoalError("ended its reply early", Cause.INTERRUPTED)
        said = f"sent a reply that is not in {self.spec.provider}'s format; check `base_url`"
        return ShoalError(f"{said} ({type(error).__name__}: {error})")

    def _find_headers(self, client: Any) -> dict[str, str]:
        offered = client.auth_headers | client.default_headers
        headers = httpx2.Headers({"Accept-Encoding": "gzip"})
        for name, value in offered.items():
            if isinstance(value, str):
                headers[name] = value
        if not self.spec.base_url:
            return dict(headers)
        # Another server gets nothing of what the environment holds for the provider's own.
        neutral = {name: headers[name] for name in _NEUTRAL_HEADERS if name in headers}
        if self._key:
            neutral["Authorization"] = f"Bearer {self._key}"
        return neutral


def _checked_url(url: str, spec: ModelSpec) -> httpx2.URL:
    try:
        parts = urlsplit(url)
        if parts.username is not None:
            advice = "may hold no user or password; use `api_key`"
            raise ShoalError(f"The `base_url` of {spec.use} {advice}.", Cause.INVALID)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return httpx2.URL(url)
    except (ValueError, httpx2.InvalidURL):
        pass
    advice = "must be a URL such as http://localhost:8000/v1"
    raise ShoalError(f"The `base_url` of {spec.use} {advice}.", Cause.INVALID)
