"""Stdio MCP servers run once for the team, since many of them keep state."""

import asyncio
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from shoal.actors.agent.mcp.types import Answers, McpResult
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json
from shoal.serve.site import RaySite

PROGRESS_EVERY_S = 0.1
"""A call that is quicker than this costs no second trip to the host."""
MAX_UNREAD_REPORTS = 20


@dataclass
class _Progress:
    reports: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_UNREAD_REPORTS))
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, report: str) -> None:
        self.reports.append(report)
        self.changed.set()


class ServerHost:
    """A Ray actor."""

    def __init__(self, site: RaySite) -> None:
        from shoal.actors.agent.mcp.servers import McpServers

        site.enter("mcp")
        self._servers = McpServers(site.team.servers, site.team.folder)
        self._calls: dict[str, _Progress] = {}

    async def invoke(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return await getattr(self._servers, method)(*args, **kwargs)

    async def warm_up(self, server: str) -> None:
        with suppress(ShoalError):  # whoever needs the server is told
            await self._servers.list_tools(server)

    async def call_tool(self, ticket: str, *args: Any) -> McpResult:
        progress = self._calls[ticket] = _Progress()
        try:
            result: McpResult = await self.invoke("call_tool", *args, on_progress=progress.add)
            return result
        finally:
            self._calls.pop(ticket).changed.set()

    async def progress(self, ticket: str) -> list[str]:
        """Waits for a call's next reports, or its end."""
        if (progress := self._calls.get(ticket)) is None:
            return []
        await progress.changed.wait()
        progress.changed.clear()
        return [progress.reports.popleft() for _ in range(len(progress.reports))]


class SharedServers:
    """Has the methods of `McpServers`, and runs them in the team's `ServerHost`."""

    def __init__(self, site: RaySite) -> None:
        self.host = site.shared(ServerHost, "mcp")
        self._was_lost = False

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
        relay = asyncio.create_task(self._relay(ticket, on_progress)) if on_progress else None
        try:
            result: McpResult = await self._reply(call, Cause.INTERRUPTED)
            return result
        except asyncio.CancelledError:
            ray.cancel(call)
            raise
        finally:
            if relay:
                relay.cancel()

    async def _relay(self, ticket: str, on_progress: Callable[[str], None]) -> None:
        with suppress(RayError):  # the call itself reports it
            while True:
                await asyncio.sleep(PROGRESS_EVERY_S)
                for report in await self.host.progress.remote(ticket):
                    on_progress(report)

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
