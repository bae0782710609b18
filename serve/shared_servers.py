"""Stdio MCP servers run once for the team, since many of them keep state."""

import asyncio
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from shoal.actors.agent.mcp.types import Answers, McpResult
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json
from shoal.serve.site import RaySite

PROGRESS_EVERY_S = 0.1
"""One trip to the host fetches the reports of all of a replica's calls."""
MAX_UNREAD_REPORTS = 20


class ServerHost:
    """A Ray actor."""

    def __init__(self, site: RaySite) -> None:
        from shoal.actors.agent.mcp.servers import McpServers

        site.enter("mcp")
        self._servers = McpServers(site.team.servers, site.team.folder)
        self._reports: dict[str, deque[str]] = {}

    async def invoke(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return await getattr(self._servers, method)(*args, **kwargs)

    async def warm_up(self, server: str) -> None:
        with suppress(ShoalError):  # whoever needs the server is told
            await self._servers.list_tools(server)

    async def call_tool(self, ticket: str, *args: Any) -> McpResult:
        reports = self._reports[ticket] = deque(maxlen=MAX_UNREAD_REPORTS)
        try:
            result: McpResult = await self.invoke("call_tool", *args, on_progress=reports.append)
            return result
        finally:
            del self._reports[ticket]

    async def progress(self, tickets: list[str]) -> list[tuple[str, str]]:
        """Takes these calls' unread reports."""
        unread = ((ticket, self._reports[ticket]) for ticket in tickets if ticket in self._reports)
        return [(ticket, reports.popleft()) for ticket, reports in unread for _ in list(reports)]


class SharedServers:
    """Has the methods of `McpServers`, and runs them in the team's `ServerHost`."""

    def __init__(self, site: RaySite) -> None:
        self.host = site.shared(ServerHost, "mcp")
        self._was_lost = False
        self._listeners: dict[str, Callable[[str], None]] = {}
        self._relaying: asyncio.Task[None] | None = None

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return partial(self._read, method)

    async def call_tool(
        self,
        server: str,
        tool: str,
        arguments: dict[str, Json],
        meta: dict[str, Json] | None = None,
        answers: Answers | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> McpResult:
        if self._was_lost:  # a call sent while the host restarts would have no known outcome
            await self._read("list_tools", server)
        ticket = uuid.uuid4().hex
        call = self.host.call_tool.remote(ticket, server, tool, arguments, meta, answers)
        if on_progress:
            self._listeners[ticket] = on_progress
            if self._relaying is None or self._relaying.done():
                self._relaying = asyncio.create_task(self._relay())
        try:
            result: McpResult = await self._reply(call, Cause.INTERRUPTED)
            return result
        except asyncio.CancelledError:
            ray.cancel(call)
            raise
        finally:
            self._listeners.pop(ticket, None)

    async def _relay(self) -> None:
        while self._listeners:
            await asyncio.sleep(PROGRESS_EVERY_S)
            with suppress(RayError):  # the calls themselves report it
                for ticket, report in await self.host.progress.remote(list(self._listeners)):
                    if listener := self._listeners.get(ticket):
                        listener(report)

    async def _read(self, method: str, *args: Any, **kwargs: Any) -> Any:
        reply = self.host.invoke.remote(method, *args, **kwargs)
        return await self._reply(reply, Cause.UNAVAILABLE)

    async def _reply(self, reply: Awaitable[Any], if_lost: Cause) -> Any:
        try:
            value = await reply
        except RayTaskError as error:
            raise error.cause from None
        except RayError:
            self._was_lost = True
            message = "The process that hosts the team's MCP servers was lost."
            raise ShoalError(message, if_lost) from None
        self._was_lost = False
        return value
