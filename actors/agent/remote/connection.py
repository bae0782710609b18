"""One remote agent over HTTP, with each failure sorted by whether a request may have landed."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, cast

import httpx2
from a2a import types as a2a
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError, AgentCardResolutionError
from a2a.utils import errors

from shoal.actors.agent.remote import parts
from shoal.actors.agent.retry_after import retry_after
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.peers import DEDUPLICATES
from shoal.actors.spec.values import MAX_VALUE_BYTES, Json

CONNECT_S = 10
CARD_S = 10
REPLY_S = 60
MAX_RETRY_AFTER_S = 300
CARD_AGE_S = 10
"""How long a card, or a failure to get it, is remembered."""
MAX_CARD_BYTES = 4 * 2**20
MAX_REPLY_BYTES = 2 * MAX_VALUE_BYTES
BINDINGS = ["JSONRPC", "HTTP+JSON"]

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_CAUSES = {
    401: Cause.REFUSED,
    403: Cause.REFUSED,
    404: Cause.NOT_FOUND,
    408: Cause.INTERRUPTED,
    429: Cause.RATE_LIMITED,
}
_UNSURE = (A2AClientError, errors.InternalError, errors.InvalidAgentResponseError)


def open_http() -> httpx2.AsyncClient:
    """One client serves all agents, so it keeps no cookies and no token."""
    return httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity"},
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        timeout=httpx2.Timeout(None, connect=CONNECT_S),
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
        mounts=dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"]),  # no proxy
        follow_redirects=True,
        event_hooks={"response": [_screen]},
    )


class Connection:
    """Its messages name the agent and never its URL, which may have come from a variable."""

    def __init__(self, http: httpx2.AsyncClient, name: str, url: str, token: str | None) -> None:
        if token and not (token.isascii() and token.isprintable()):
            raise ShoalError(f"The token for {name} is not plain ASCII.", Cause.INVALID)
        self._http = http
        self._name = name
        self._url = url
        self._token = token
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._fetch: asyncio.Task[a2a.AgentCard] | None = None
        self._fetched = 0.0
        self.last_card: a2a.AgentCard | None = None

    async def card(self, *, fresh: bool = False) -> a2a.AgentCard:
        fetch = self._fetch
        if not fetch or (fetch.done() and (fresh or time.monotonic() > self._fetched + CARD_AGE_S)):
            fetch = self._fetch = asyncio.create_task(self._fetch_card())
        return await asyncio.shield(fetch)

    @property
    def is_shoal(self) -> bool:
        """By its last card: it knows a message that is sent twice, and reads JSON sent as text."""
        extensions = self.last_card.capabilities.extensions if self.last_card else ()
        return any(it.uri == DEDUPLICATES for it in extensions)

    async def send(
        self, message: a2a.Message, metadata: dict[str, Json], traceparent: str, seconds: float
    ) -> parts.Snapshot:
        request = a2a.SendMessageRequest(message=message, metadata=metadata)
        client, context = await self._client(), self._context(traceparent=traceparent)
        request.configuration.history_length = 0 if self.is_shoal else 1
        async with self._asking(seconds):
            [reply] = [it async for it in client.send_message(request, context=context)]
            if reply.HasField("task"):
                return parts.snapshot_of(reply.task, from_shoal=self.is_shoal)
            return parts.completed("", reply.message.context_id, [reply.message.parts])

    async def look(self, task: str) -> parts.Snapshot:
        client = await self._client()
        request = a2a.GetTaskRequest(id=task, history_length=0 if self.is_shoal else 1)
        async with self._asking():
            found = await client.get_task(request, context=self._context())
            return parts.snapshot_of(found, from_shoal=self.is_shoal)

    async def watch(self, task: str, enough: Callable[[a2a.TaskStatus], bool]) -> bool:
        """Whether a status came that is `enough`. An agent that cannot stream gives none."""
        if not (self.last_card and self.last_card.capabilities.streaming):
            return False
        client, request = await self._client(streaming=True), a2a.SubscribeToTaskRequest(id=task)
        stream = cast(Any, client.subscribe(request, context=self._context()))
        async with self._asking(), aclosing(stream):
            async for event in stream:
                if enough((event.task if event.HasField("task") else event.status_update).status):
                    return True
        return False

    async def tasks_in(self, context: str) -> list[str]:
        client, request = await self._client(), a2a.ListTasksRequest(context_id=context)
        async with self._asking():
            page = await client.list_tasks(request, context=self._context())
        return [task.id for task in page.tasks if not parts.is_over(task.status)]

    async def cancel(self, task: str) -> None:
        client = await self._client()
        async with self._asking():
            await client.cancel_task(a2a.CancelTaskRequest(id=task), context=self._context())

    async def _fetch_card(self) -> a2a.AgentCard:
        try:
            async with self._asking(CARD_S):
                card = await self._public_card()
                if self._token and (header := _key_header(card)):
                    self._headers = self._headers | {header: self._token}
                if card.capabilities.extended_agent_card and self._token:
                    card = await self._client_for(card).get_extended_agent_card(
                        a2a.GetExtendedAgentCardRequest(), context=self._context()
                    )
                self._client_for(card)
        except ShoalError as error:
            # To the call that needed the card, this is a failure with nothing sent.
            cause = Cause.UNAVAILABLE if error.cause is Cause.INTERRUPTED else error.cause
            raise ShoalError(str(error), cause, error.failure.retry_after) from None
        finally:
            self._fetched = time.monotonic()
        self.last_card = card
        return card

    async def _public_card(self) -> a2a.AgentCard:
        base = self._url.partition("/.well-known/")[0]  # people also paste the card's own URL
        resolver, options = A2ACardResolver(self._http, base), {"headers": self._headers}
        try:
            return await resolver.get_agent_card(http_kwargs=options)
        except AgentCardResolutionError as error:
            if error.status_code != 404:
                raise
            return await resolver.get_agent_card("/.well-known/agent.json", options)

    async def _client(self, *, streaming: bool = False) -> Client:
        return self._client_for(self.last_card or await self.card(fresh=True), streaming=streaming)

    def _client_for(self, card: a2a.AgentCard, *, streaming: bool = False) -> Client:
        spoken = [it for it in card.supported_interfaces if it.protocol_binding in BINDINGS]
        if not spoken:
            raise ShoalError(f"its card offers neither {' nor '.join(BINDINGS)}.", Cause.INVALID)
        trusted = [it for it in spoken if _origin(it.url) == _origin(self._url)]
        if not trusted:
            message = f"its card sends callers to another origin, {spoken[0].url}."
            raise ShoalError(f"{message} Use that as its URL, or correct the card.", Cause.REFUSED)
        config = ClientConfig(streaming, True, self._http, supported_protocol_bindings=BINDINGS)
        narrowed = a2a.AgentCard(supported_interfaces=trusted, capabilities=card.capabilities)
        return ClientFactory(config).create(narrowed)

    def _context(self, **headers: str) -> ClientCallContext:
        return ClientCallContext(service_parameters=self._headers | headers)

    @asynccontextmanager
    async def _asking(self, seconds: float = REPLY_S) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except Exception as error:
            message, cause, wait = _diagnose(error)
            if self._token:
                message = message.replace(self._token, "[token]")
            raise ShoalError(f"{self._name}: {message}", cause, wait) from None


def _diagnose(error: Exception) -> tuple[str, Cause, float | None]:
    root = error.__cause__
    if isinstance(error, ShoalError):
        return str(error), error.cause, None
    if isinstance(root, _NEVER_SENT):
        return f"it cannot be reached ({str(root) or 'timed out'}).", Cause.UNAVAILABLE, None
    if isinstance(root, httpx2.HTTPStatusError):
        status, wait = root.response.status_code, retry_after(root.response.headers)
        cause = _CAUSES.get(status, Cause.INTERRUPTED if status >= 500 else Cause.INVALID)
        if status == 503 and wait is not None:  # Without it, a proxy may have lost the reply.
            cause = Cause.UNAVAILABLE
        said = f"HTTP {status} {root.response.reason_phrase}. {root.response.text[:500]}".strip()
        return said, cause, wait and min(wait, MAX_RETRY_AFTER_S)
    if isinstance(error, AgentCardResolutionError) and not isinstance(root, httpx2.HTTPError):
        return "what it serves is not an agent card.", Cause.INVALID, None
    if isinstance(error, errors.A2AError) and not isinstance(error, _UNSURE):
        unknown = isinstance(error, errors.TaskNotFoundError)
        return str(error), Cause.NOT_FOUND if unknown else Cause.INVALID, None
    return f"no usable reply came ({root or error!r}).", Cause.INTERRUPTED, None


def _key_header(card: a2a.AgentCard) -> str | None:
    """Where the agent wants an API key, if it takes one."""
    for scheme in card.security_schemes.values():
        key = scheme.api_key_security_scheme
        if key.location == "header" and re.fullmatch(
            r"(?!authorization$)[\w-]+", key.name, re.A | re.I
        ):
            return str(key.name)
    return None


def _origin(url: str | httpx2.URL) -> tuple[str, str, int | None]:
    parsed = httpx2.URL(url)
    return parsed.scheme, parsed.host, parsed.port


async def _screen(response: httpx2.Response) -> None:
    """Runs before a body is read or a redirect is followed."""
    url = response.request.url
    if response.has_redirect_location:
        target = url.join(response.headers["location"])
        if _origin(target) != _origin(url):
            raise ShoalError("it redirects to another origin, which is refused.", Cause.REFUSED)
    if response.headers.get("content-encoding", "identity") != "identity":
        raise ShoalError("its reply is compressed, unasked.", Cause.INTERRUPTED)
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    most = MAX_CARD_BYTES if "/.well-known/" in url.path else MAX_REPLY_BYTES
    response.stream = _Capped(response.stream, most)


class _Capped(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, most: int) -> None:
        self._stream = stream
        self._most = most

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > self._most:
                message = f"its reply is over the limit of {self._most // 2**20} MB."
                raise ShoalError(message, Cause.INTERRUPTED)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
