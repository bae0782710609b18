"""One server's granted tools, as a replica last saw them."""

import asyncio
import time
from dataclasses import replace

from shoal.actors.agent.journal import Performance
from shoal.actors.agent.mcp.calls import mcp_tool
from shoal.actors.agent.mcp.types import McpTool
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Tool, matches
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.work import Call

FRESH_S = 2.0
PATIENCE_S = 2.0
"""How long a task waits for a newer list, when there is an older one to go on with."""


class Listing:
    def __init__(self, kit: Kit, server: str) -> None:
        self.tools: dict[str, Tool] = {}
        """Replaced, never changed."""
        self._kit = kit
        self._server = server
        self._listed: list[McpTool] | None = None
        self._fresh_until = 0.0
        self._fetching: asyncio.Task[ShoalError | None] | None = None

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self._fresh_until

    def expire(self) -> None:
        self._fresh_until = 0.0

    async def refresh(self) -> ShoalError | None:
        """Gives the reason if there is no list at all."""
        if self.is_fresh:
            return None
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        if self._listed is None:
            return await asyncio.shield(self._fetching)
        self._fresh_until = time.monotonic() + FRESH_S  # others go on with this list meanwhile
        await asyncio.wait([self._fetching], timeout=PATIENCE_S)
        return None

    async def require(self, run: Run, key: str) -> None:
        """If the first try fails, the listing becomes a call, with backoff and a breaker."""
        give_up = time.monotonic() + self._kit.team.servers[self._server].timeouts.connect
        error = None if run.journal.recorded(key) else await self.refresh()

        async def perform(_: Performance) -> None:
            nonlocal error
            if time.monotonic() < give_up:  # a server that hangs is not waited for at every try
                error = await self.refresh()
            if error:
                raise ShoalError.of(error.failure)

        if error or run.journal.began(key):
            call = Call(key, "step", f"list {self._server}", server=self._server)
            await run.journal.call(call, None, perform)

    async def _fetch(self) -> ShoalError | None:
        kit, server = self._kit, self._server
        if kit.team.servers[server].disabled:
            message = f"MCP server '{server}' is disabled, and {kit.name} lists its tools."
            return ShoalError(f"{message} Remove one or the other.", Cause.NOT_FOUND)
        try:
            listed = await kit.servers(server).list_tools(server)
        except ShoalError as error:
            return error
        if listed != self._listed:
            tools = (
                replace(it, read_only=True) if matches(it.name, kit.agent.read_only) else it
                for it in (mcp_tool(server, tool, self.expire) for tool in listed)
            )
            self.tools = {it.name: it for it in tools if matches(it.name, kit.agent.tools)}
        self._listed, self._fresh_until = listed, time.monotonic() + FRESH_S
        return None
