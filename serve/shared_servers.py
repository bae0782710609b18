"""Stdio MCP servers run once for the team, since many of them keep state."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ray.exceptions import RayError, RayTaskError

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.serve.site import RaySite


class ServerHost:
    """A Ray actor."""

    def __init__(self, site: RaySite) -> None:
        from shoal.actors.agent.mcp.servers import McpServers

        site.enter("mcp")
        self._servers = McpServers(site.team.servers, site.team.folder)

    async def invoke(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return await getattr(self._servers, method)(*args, **kwargs)


class SharedServers:
    """Has the methods of `McpServers`, and runs them in the team's `ServerHost`."""

    def __init__(self, site: RaySite) -> None:
        self.host = site.shared(ServerHost, "mcp")

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return partial(self._invoke, method)

    async def _invoke(self, method: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return await self.host.invoke.remote(method, *args, **kwargs)
        except RayTaskError as error:
            raise error.cause from None
        except RayError:
            message = "The process that hosts the team's MCP servers was lost."
            raise ShoalError(message, Cause.INTERRUPTED) from None
