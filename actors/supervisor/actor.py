"""The supervisor as a Ray actor."""

import asyncio
import contextlib
import gc
import pickle
import time
from typing import Protocol

import ray
from ray.exceptions import RayError

from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.messages import Drain, Hello
from shoal.actors.spec.queries import AgentLoad
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.demand import replicas_wanted, soon_needed, still_needed
from shoal.actors.supervisor.store import claim_store
from shoal.actors.supervisor.switchboard import TICK_S, Switchboard

PROBE_AFTER_S = 1.0
"""A peer that is silent this long may be dead, and Ray knows sooner than its lease runs out."""
DEMAND_EVERY_S = 0.1
DEMAND_ANSWER_S = 10
FORESIGHT_EVERY_S = 1.0
"""Looking for planned steps walks every live task."""
SETTLE_S = 2
"""How long an update lets short tasks finish under the code that they began with."""


class Site(Protocol):
    @property
    def team(self) -> Team: ...

    @property
    def release(self) -> str: ...

    def enter(self, role: str) -> None:
        """Takes on the team's environment."""

    def departed(self, peers: list[str]) -> list[str]:
        """Those whose process has ended."""


class SupervisorActor:
    async def __init__(self, site: Site, database: str, tenure: str) -> None:  # type: ignore[misc]
        """`tenure` is the release with which the team was started; updates and restarts keep it."""
        site.enter("supervisor")
        self._site = site
        self._warm: set[str] = set()
        self._foreseen = 0.0
        self._store = claim_store(database, site.team.name, tenure)
        self._board = Switchboard(site.team, self._store)
        restarted = ray.get_runtime_context().was_current_actor_reconstructed
        with contextlib.suppress(ShoalError):  # with the store down, their leases run out later
            workers = list(self._board.supervisor.scheduler.dispatcher.workers)
            for worker in workers if tenure == site.release and not restarted else ():
                self._board.lose(worker, died=False)  # they belonged to an earlier cluster
        gc.freeze()
        self._chores = [asyncio.create_task(it) for it in (self._keep_time(), self._probe())]

    async def exchange(self, parcel: bytes) -> bytes:
        """Bytes, since Ray's own pickling would be a quarter of the cost of a call.

        A peer opens a session by naming its release. A replica of another gets no new task.
        """
        peer, session, messages, release = pickle.loads(parcel)
        if release not in (None, self._site.release) and messages:
            hello = messages[0]
            messages = [hello, Drain(), *messages[1:]] if isinstance(hello, Hello) else messages
        replies = await self._board.exchange(peer, session, messages, release is not None)
        return pickle.dumps(replies)

    async def beat(self, peer: str) -> None:
        """Renews the peer's lease."""
        self._board.hear(peer)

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
        if refusal := self._would_strand(offered):
            return refusal
        self._board.closing, agreed = True, False
        try:
            await self._settle()
            await asyncio.wait_for(self._close(), patience_s)
            agreed = (refusal := self._would_strand(offered)) is None
        except TimeoutError:
            refusal = f"A side effect has been in flight for {patience_s:g} s; try again later."
        finally:
            self._board.closing = agreed
        return refusal

    async def check(self) -> None:
        """Raises once another start of the team has taken the store."""
        if self._board.superseded:
            raise ShoalError.of(self._board.superseded.failure)

    async def wind_down(self) -> None:
        try:
            await self._close()
        finally:
            self._store.ownership.release()

    async def _settle(self) -> None:
        give_up = time.monotonic() + SETTLE_S
        while time.monotonic() < give_up and any(it.running for it in (await self.load()).values()):
            await asyncio.sleep(DEMAND_EVERY_S)

    async def _close(self) -> None:
        """Starts nothing more, and returns once no side effect is in flight."""
        self._board.closing = True
        while self._may_have_effects_in_flight():
            await asyncio.sleep(TICK_S)
        await self._board.supervisor.telemetry.flush()

    def _may_have_effects_in_flight(self) -> bool:
        try:
            return self._board.supervisor.scheduler.calls.has_effects_in_flight()
        except ShoalError:
            if self._board.superseded:
                raise
            return True  # results wait on their workers until the store is back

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
            self._board.tick()

    async def _probe(self) -> None:
        """It goes by peers' names, so it also finds those that died before this process began."""
        while True:
            await asyncio.sleep(TICK_S)
            sessions = self._board.sessions.items()
            silent = [peer for peer, it in sessions if it.silent_ticks * TICK_S >= PROBE_AFTER_S]
            with contextlib.suppress(RayError):
                for peer in await asyncio.to_thread(self._site.departed, silent) if silent else ():
                    self._board.lose(peer, died=True)
