"""The supervisor as a Ray actor."""

import asyncio
import contextlib
import gc
import logging
from typing import Any, Protocol

import ray
from ray.exceptions import ActorDiedError, RayError

from shoal.actors.spec.link import Batch
from shoal.actors.spec.queries import AgentLoad
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.switchboard import TICK_S, Switchboard

GC_THRESHOLD = 50_000
"""Allocations between collections. Live jobs are many small objects, and few are garbage."""
PROBE_AFTER_S = 1.0
"""A peer that is silent this long may be dead, and Ray knows sooner than its lease runs out."""

log = logging.getLogger(__name__)


class Site(Protocol):
    @property
    def team(self) -> Team: ...

    def enter(self, role: str) -> None:
        """Takes on the team's environment."""


class SupervisorActor:
    async def __init__(self, site: Site, database: str) -> None:  # type: ignore[misc]
        site.enter("supervisor")
        store = Store(open_database(database))
        store.claim()
        self._board = Switchboard(site.team, store)
        self._handles: dict[str, Any] = {}
        self._probes: dict[str, asyncio.Task[None]] = {}
        workers = list(self._board.supervisor.scheduler.dispatcher.workers)
        if not ray.get_runtime_context().was_current_actor_reconstructed:
            for worker in workers:
                self._board.lose(worker, died=False)  # they belonged to an earlier cluster
        gc.freeze()
        gc.set_threshold(GC_THRESHOLD)
        self._clock = asyncio.create_task(self._keep_time())

    async def exchange(self, peer: str, session: str, messages: list[Any], opening: bool) -> Batch:
        return await self._board.exchange(peer, session, messages, opening)

    async def beat(self, peer: str, handle: Any = None) -> bool:
        """Renews the peer's lease. False asks for its actor handle."""
        self._board.hear(peer)
        if handle is not None:
            self._handles[peer] = handle
        return peer in self._handles

    async def load(self) -> dict[str, AgentLoad]:
        return self._board.supervisor.scheduler.dispatcher.load()

    async def wind_down(self) -> None:
        """Starts nothing more, and returns once no side effect is in flight."""
        scheduler = self._board.supervisor.scheduler
        scheduler.dispatcher.closing = True
        while scheduler.calls.has_effects_in_flight():
            await asyncio.sleep(TICK_S)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            try:
                self._board.tick()
            except Exception:
                log.exception("The store cannot be read")
            sessions = self._board.sessions
            self._handles = {peer: it for peer, it in self._handles.items() if peer in sessions}
            for peer in self._handles.keys() - self._probes.keys():
                if sessions[peer].silent_ticks * TICK_S >= PROBE_AFTER_S:
                    self._probes[peer] = asyncio.create_task(self._probe(peer, self._handles[peer]))

    async def _probe(self, peer: str, handle: Any) -> None:
        with contextlib.suppress(RayError):
            try:
                await handle.__ray_ready__.remote()
            except ActorDiedError:
                self._board.lose(peer, died=True)
            finally:
                del self._probes[peer]
