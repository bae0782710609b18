"""One connection to one server, from its start to its end. It never reconnects or resends."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, cast

import anyio
import mcp_types as types
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from shoal.actors.agent.mcp import content
from shoal.actors.agent.mcp.diagnosis import Diagnosis, first_of
from shoal.actors.agent.mcp.held import STATE_PREFIX, Forgotten, HeldCalls, Outcome
from shoal.actors.agent.mcp.transports import HttpReply, http_reply, open_transport
from shoal.actors.agent.mcp.types import McpTool
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.servers import ServerSpec
from shoal.actors.spec.values import Json

T = TypeVar("T")

MAX_PAGES = 1000
PROBE_SECONDS = 10
TOOL_LIST_SECONDS = 60
"""How long a list is trusted, for servers that change it without notice."""

# The library logs tracebacks that quote whatever a server printed, secrets included.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())
logging.getLogger("mcp.client").propagate = False


class Connection:
    client: Client

    def __init__(self, name: str, spec: ServerSpec, folder: Path) -> None:
        self.diagnosis = Diagnosis(name, spec)
        self._spec = spec
        self._settled = asyncio.Event()
        self._ended = asyncio.Event()
        self._failure: ShoalError | None = None
        self._starting = anyio.CancelScope(deadline=anyio.current_time() + spec.timeouts.connect)
        self._is_suspect = False
        self._probing = asyncio.Lock()
        self._held = HeldCalls(spec.timeouts)
        self._tools: dict[str, McpTool] = {}
        self._tools_expire = 0.0
        self._listing = asyncio.Lock()
        # A client must be entered and left by one task, which belongs to no caller.
        self.owner = asyncio.create_task(self._own(folder), context=contextvars.Context())

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def tools_changed(self) -> bool:
        return self._tools_expire == 0

    async def is_usable(self) -> bool:
        """Waits for the start. After a timeout, tells one slow call from a hung server."""
        await self._settled.wait()
        if self._failure:
            raise ShoalError.of(self._failure.failure)
        async with self._probing:
            if self._is_suspect and not self.has_ended:
                try:
                    async with asyncio.timeout(min(self._spec.timeouts.silence, PROBE_SECONDS)):
                        await self.client.list_tools()
                except Exception:
                    self.end()
                self._is_suspect = False
        return not self.has_ended

    def end(self) -> None:
        self._ended.set()
        if not self._settled.is_set():
            self._starting.cancel()

    async def request(
        self,
        send: Callable[[ProgressFnT], Awaitable[T]],
        on_progress: Callable[[str], None] | None = None,
    ) -> T:
        """One job's call, within the server's time limits. Every failure becomes a ShoalError."""
        with self.diagnosis.of_one_call():
            return await self._request(send, on_progress)

    async def _request(
        self,
        send: Callable[[ProgressFnT], Awaitable[T]],
        on_progress: Callable[[str], None] | None = None,
    ) -> T:
        if self.has_ended:
            raise self.diagnosis.error("ended before the call was sent.", Cause.UNAVAILABLE)
        spec, now, reply = self._spec, asyncio.get_running_loop().time, HttpReply()
        last_moment = now() + spec.timeouts.total
        limit = asyncio.timeout_at(min(now() + spec.timeouts.silence, last_moment))
        is_running = True

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            if is_running and not limit.expired():
                limit.reschedule(min(now() + spec.timeouts.silence, last_moment))
                if on_progress:
                    count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
                    on_progress(self.diagnosis.scrub(message or count))

        token = http_reply.set(reply)
        try:
            async with limit:
                return await send(progress)
        except (Forgotten, ShoalError):
            raise
        except TimeoutError:
            self._is_suspect = True
            if limit.when() == last_moment:
                reason = f"did not finish in {spec.timeouts.total:g} s. Raise `timeouts.total`"
            else:
                reason = f"was silent for {spec.timeouts.silence:g} s. Raise `timeouts.silence`"
            reason += " if it needs longer."
            raise self.diagnosis.error(reason, Cause.INTERRUPTED) from None
        except Exception as error:
            await self._learn_from(error)
            raise self.diagnosis.of_request(error, reply) from None
        finally:
            is_running = False
            http_reply.reset(token)

    async def pages(self, fetch: Callable[..., Awaitable[T]]) -> list[T]:
        """Every page of a list; none if the server has no such list."""

        async def walk(_: ProgressFnT) -> list[T]:
            found: list[T] = []
            cursor = None
            while len(found) < MAX_PAGES:
                try:
                    found.append(await fetch(cursor=cursor))
                except MCPError as error:
                    if type(error) is MCPError and error.code == types.METHOD_NOT_FOUND:
                        return found
                    raise
                cursor = cast(types.PaginatedResult, found[-1]).next_cursor
                # An empty cursor is one like any other only since 2026-07-28.
                if cursor is None or (cursor == "" and not self._is_current):
                    return found
            raise self.diagnosis.error(f"has a list of over {MAX_PAGES} pages.", Cause.FAILED)

        return await self._request(walk)

    async def tools(self, *, needing: str | None = None) -> dict[str, McpTool]:
        async with self._listing:
            if time.monotonic() >= self._tools_expire or (needing and needing not in self._tools):
                # Set first, so that a notice of change during the listing is not lost.
                self._tools_expire = time.monotonic() + TOOL_LIST_SECONDS
                try:
                    pages = await self.pages(self.client.list_tools)
                except BaseException:
                    self._tools_expire = 0
                    raise
                self._tools = {t.name: content.tool_of(t) for page in pages for t in page.tools}
        return self._tools

    async def call(
        self,
        tool: str,
        arguments: dict[str, Json],
        meta: dict[str, Json] | None,
        state: str | None,
        responses: dict[str, types.ElicitResult],
        progress: ProgressFnT,
    ) -> Outcome:
        """One round of a tool call: up to its result, or its next request for input."""

        def send(progress: ProgressFnT) -> Awaitable[Outcome]:
            return self.client.session.call_tool(
                tool,
                arguments,
                progress_callback=progress,
                input_responses=dict(responses) or None,
                request_state=state,
                meta=cast(types.RequestParamsMeta | None, meta),
                allow_input_required=True,
            )

        if state and state.startswith(STATE_PREFIX):
            return await self._held.resume(state, responses, progress)
        if not self._is_current:
            if state or responses:
                raise Forgotten
            return await self._held.start(send, progress)
        try:
            return await send(progress)
        except MCPError as error:
            if state is not None and error.code == types.INVALID_PARAMS:
                raise Forgotten from None
            raise

    @property
    def _is_current(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def _learn_from(self, error: Exception) -> None:
        if isinstance(error, SessionNotFoundError):
            self.end()
        elif isinstance(error, ConnectionClosedError) and self._spec.type != "http":
            self.end()  # all calls share one stream
            await asyncio.wait([self.owner])  # for the last of its stderr
        elif isinstance(error, MCPError) and error.code == types.HEADER_MISMATCH:
            self._tools_expire = 0

    async def _own(self, folder: Path) -> None:
        http_reply.set(reply := HttpReply())
        error: Exception = TimeoutError()
        try:
            with self._starting:
                async with AsyncExitStack() as stack:
                    self.client = await self._open(stack, folder)
                    self._starting.deadline = math.inf
                    self._settled.set()
                    async with anyio.create_task_group() as group:
                        group.start_soon(self._listen)
                        await self._ended.wait()
                        group.cancel_scope.cancel()
        except Exception as raised:
            error = raised
        finally:
            if not self._settled.is_set():
                self._failure = self.diagnosis.of_start(error, reply)
            self._held.close()
            self._settled.set()
            self._ended.set()

    async def _open(self, stack: AsyncExitStack, folder: Path) -> Client:
        try:
            return await stack.enter_async_context(self._new_client(folder, "auto"))
        except Exception as error:
            if self._spec.url or not isinstance(first_of(error), ConnectionClosedError):
                raise
        # Some older servers exit when their first message is not their own handshake.
        self.diagnosis.stderr.clear()
        return await stack.enter_async_context(self._new_client(folder, "legacy"))

    def _new_client(self, folder: Path, mode: str) -> Client:
        return Client(
            open_transport(self._spec, folder, self.diagnosis.stderr, self._on_hang_up),
            mode=mode,
            client_info=types.Implementation(name="shoal", version=version("shoal")),
            elicitation_callback=self._held.elicit,
            message_handler=self._on_notice,
            middleware=[_without_unusable_tools],
            cache=None,
            # The call has had its effect by then; an imperfect result beats losing it.
            validate_tool_results=False,
        )

    def _on_hang_up(self) -> None:
        if self._settled.is_set():
            self._ended.set()

    async def _on_notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_expire = 0

    async def _listen(self) -> None:
        """Current servers send notices only to those who subscribe."""
        offered = self.client.server_capabilities.tools
        if self._is_current and offered and offered.list_changed:
            with suppress(MCPError, SubscriptionLost, OAuthError):
                async with self.client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._tools_expire = 0


async def _without_unusable_tools(message: Any, call_next: Any) -> Any:
    result = await call_next(message)
    if message.method != "tools/list":
        return result
    return content.usable_tools(result, message.context.protocol_version)
