"""The supervisor as a Ray actor."""

import asyncio
import contextlib
import gc
import logging
import time
from typing import Any, Protocol

import ray
from ray.exceptions import ActorDiedError, RayError

from shoal.actors.spec.link import Batch
from shoal.actors.spec.messages import Drain, Hello
from shoal.actors.spec.queries import AgentLoad
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.demand import replicas_wanted, soon_needed, still_needed
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.switchboard import TICK_S, Switchboard

GC_THRESHOLD = 50_000
"""Allocations between collections. Live jobs are many small objects, and few are garbage."""
PROBE_AFTER_S = 1.0
"""A peer that is silent this long may be dead, and Ray knows sooner than its lease runs out."""
DEMAND_EVERY_S = 0.1
DEMAND_ANSWER_S = 10
FORESIGHT_EVERY_S = 1.0
"""Looking for planned steps walks every live task."""
SETTLE_S = 2
"""How long an update lets short tasks finish under the code that they began with."""

log = logging.getLogger(__name__)


class Site(Protocol):
    @property
    def team(self) -> Team: ...

    @property
    def release(self) -> str: ...

    def enter(self, role: str) -> None:
        """Takes on the team's environment."""


class SupervisorActor:
    async def __init__(self, site: Site, database: str, taking_over: bool) -> None:  # type: ignore[misc]
        """It is `taking_over` in an update, when the last supervisor's replicas are still there."""
        site.enter("supervisor")
        self._site = site
        self._warm: set[str] = set()
        self._foreseen = 0.0
        store = Store(open_database(database))
        store.claim()
        self._board = Switchboard(site.team, store)
        self._handles: dict[str, Any] = {}
        self._probes: dict[str, asyncio.Task[None]] = {}
        workers = list(self._board.supervisor.scheduler.dispatcher.workers)
        if not (taking_over or ray.get_runtime_context().was_current_actor_reconstructed):
            for worker in workers:
                self._board.lose(worker, died=False)  # they belonged to an earlier cluster
        gc.freeze()
        gc.set_threshold(GC_THRESHOLD)
        self._clock = asyncio.create_task(self._keep_time())

    async def exchange(
        self, peer: str, session: str, messages: list[Any], release: str | None
    ) -> Batch:
        """A peer opens a session by naming its release. A replica of another gets no new task."""
        if release not in (None, self._site.release) and messages:
            hello = messages[0]
            messages = [hello, Drain(), *messages[1:]] if isinstance(hello, Hello) else messages
        return await self._board.exchange(peer, session, messages, release is not None)

    async def beat(self, peer: str, handle: Any = None) -> bool:
        """Renews the peer's lease. False asks for its actor handle."""
        self._board.hear(peer)
        if handle is not None:
            self._handles[peer] = handle
        return peer in self._handles

    async def load(self) -> dict[str, AgentLoad]:
        return self._board.supervisor.scheduler.dispatcher.load()

    async def demand(self, known: dict[str, int]) -> dict[str, int]:
        """The replicas that each agent should have, as soon as that is not what is `known`."""
        give_up = time.monotonic() + DEMAND_ANSWER_S
        while (wanted := self._wanted()) == known and time.monotonic() < give_up:
            await asyncio.sleep(DEMAND_EVERY_S)
        return wanted

    async def is_busy(self) -> bool:
        return any(job.running for job in self._board.supervisor.scheduler.jobs.values())

    async def make_way(self, offered: set[str], patience_s: float) -> str | None:
        """Winds down for a successor whose team has these names, or says why it will not."""
        scheduler = self._board.supervisor.scheduler
        if refusal := self._would_strand(offered):
            return refusal
        scheduler.dispatcher.closing = True
        settled = time.monotonic() + SETTLE_S
        while time.monotonic() < settled and any(it.running for it in (await self.load()).values()):
            await asyncio.sleep(DEMAND_EVERY_S)
        try:
            await asyncio.wait_for(self.wind_down(), patience_s)
            refusal = self._would_strand(offered)
        except TimeoutError:
            refusal = f"A side effect has been in flight for {patience_s:g} s; try again later."
        self._board.supervisor.scheduler.dispatcher.closing = refusal is None
        return refusal

    async def wind_down(self) -> None:
        """Starts nothing more, and returns once no side effect is in flight."""
        scheduler = self._board.supervisor.scheduler
        scheduler.dispatcher.closing = True
        while scheduler.calls.has_effects_in_flight():
            await asyncio.sleep(TICK_S)
        await self._board.supervisor.telemetry.flush()

    def _would_strand(self, offered: set[str]) -> str | None:
        team, jobs = self._site.team, self._board.supervisor.scheduler.jobs
        if not (removed := team.offerings.keys() - offered):
            return None
        for job in jobs.values():
            if missed := sorted(still_needed(team, [job]) & removed):
                return (
                    f"Job {job.id} still needs {missed[0]}, which the new team lacks."
                    " Let it finish, cancel it, or keep that name for now."
                )
        return None

    def _wanted(self) -> dict[str, int]:
        scheduler, now = self._board.supervisor.scheduler, time.monotonic()
        if now - self._foreseen >= FORESIGHT_EVERY_S:
            sleepers = any(not agent.replicas.min for agent in scheduler.team.agents.values())
            self._warm, self._foreseen = soon_needed(scheduler) if sleepers else set(), now
        return replicas_wanted(scheduler, self._warm)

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
