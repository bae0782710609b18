"""An agent's replica, as Serve runs it."""

import asyncio
import gc
import threading
from typing import TYPE_CHECKING, Protocol

import uvloop

from shoal.actors.agent.behaviours import behaviour_of
from shoal.actors.agent.models import Model, open_model
from shoal.actors.agent.run import Behaviour, Draft, Kit, Run
from shoal.actors.agent.worker import Worker
from shoal.actors.spec.failure import ShoalError, failure_of
from shoal.actors.spec.link import Link
from shoal.actors.spec.team import Team

if TYPE_CHECKING:
    from shoal.actors.agent.mcp.servers import McpServers


class Site(Protocol):
    """The cluster around a replica."""

    @property
    def team(self) -> Team: ...

    def join(self, role: str) -> Link:
        """Takes on the team's environment, and gives a link whose lease is kept alive."""

    def shared_servers(self) -> "McpServers": ...

    def local_model(self, name: str) -> Model: ...


class Unfit:
    """Stands in for an agent that could not start on demand, whose tasks would wait for ever."""

    strict = False

    def __init__(self, name: str, error: Exception) -> None:
        self.reason = f"{name} could not start: {failure_of(error).message}"
        self.has_told = False

    def begin(self, run: Run) -> Draft:
        self.has_told = True
        raise ShoalError(self.reason)


class AgentActor:
    def __init__(self, site: Site, name: str) -> None:
        self._site = site
        self._models: dict[str, Model] = {}
        self._own_servers: McpServers | None = None
        self._shared_servers: McpServers | None = None
        kit = Kit(site.team, name, site.join(name), self._model, self._servers)
        try:
            self._behaviour: Behaviour = behaviour_of(kit)
        except Exception as error:
            if kit.agent.replicas.min:
                raise  # the team's start fails with it
            self._behaviour = Unfit(name, error)
        self._worker = Worker(kit, self._behaviour)
        gc.freeze()
        # A loop of its own, so that a function that blocks cannot fail Serve's health checks.
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="shoal-tasks", daemon=True).start()
        self._serving = asyncio.run_coroutine_threadsafe(self._worker.serve(), self._loop)

    def check_health(self) -> None:
        if self._serving.done():
            self._serving.result()
        if isinstance(self._behaviour, Unfit) and self._behaviour.has_told:
            raise RuntimeError(self._behaviour.reason)  # so that the next task gets a fresh try

    async def __del__(self) -> None:
        """Serve awaits this before it removes the replica."""
        if hasattr(self, "_serving"):
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._stop(), self._loop))

    async def _stop(self) -> None:
        await self._worker.drain()
        if self._own_servers:
            await self._own_servers.close()

    def _model(self, name: str) -> Model:
        if name not in self._models:
            spec = self._site.team.models[name]
            local = spec.provider == "local"
            self._models[name] = self._site.local_model(name) if local else open_model(spec)
        return self._models[name]

    def _servers(self, name: str) -> "McpServers":
        team = self._site.team
        if team.servers[name].shared:
            self._shared_servers = self._shared_servers or self._site.shared_servers()
            return self._shared_servers
        if self._own_servers is None:
            from shoal.actors.agent.mcp.servers import McpServers

            self._own_servers = McpServers(team.servers, team.folder)
        return self._own_servers
