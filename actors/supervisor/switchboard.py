"""The supervisor's end of every link: sessions, group commit, and the clock."""

import asyncio
import logging
import random
import time
from dataclasses import dataclass, field
from typing import Any

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.link import Batch, SessionLost
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.supervisor import Supervisor

TICK_S = 0.25

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Session:
    id: str
    replies: int = 0
    silent_ticks: int = 0
    """Counted in ticks, so that a supervisor that stalls does not blame its peers."""
    mail: list[Any] = field(default_factory=list)
    sender: asyncio.Future[Batch] | None = None
    listener: asyncio.Future[Batch] | None = None

    def reply(self) -> None:
        """Mail rides on the acknowledgement where there is one, which saves a call."""
        if self.sender:
            waiting, self.sender = self.sender, None
        elif self.listener and self.mail:
            waiting, self.listener = self.listener, None
        else:
            return
        if not waiting.done():
            waiting.set_result((self.replies, self.mail))
            self.replies, self.mail = self.replies + 1, []

    def close(self, reason: Exception) -> None:
        for waiting in (self.sender, self.listener):
            if waiting and not waiting.done():
                waiting.set_exception(reason)


class Switchboard:
    def __init__(self, team: Team, store: Store) -> None:
        self._team = team
        self._store = store
        self.sessions: dict[str, Session] = {}
        self._inbox: list[tuple[str, Any]] = []
        self._supervisor: Supervisor | None = None
        self._flush_due = False
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def supervisor(self) -> Supervisor:
        if self._supervisor is None:
            seed = random.getrandbits(32)
            self._supervisor = Supervisor(self._team, self._store, time.time(), seed)
            for worker in self._supervisor.scheduler.dispatcher.workers:
                self.sessions.setdefault(worker, Session(""))  # starts the wait for its greeting
        return self._supervisor

    async def exchange(self, peer: str, session: str, messages: list[Any], opening: bool) -> Batch:
        supervisor = self.supervisor
        if opening:
            self._hang_up(peer)
            supervisor.forget_watches(peer)
            self.sessions[peer] = Session(session)
        current = self.sessions.get(peer)
        if current is None or current.id != session:
            raise SessionLost
        current.silent_ticks = 0
        reply: asyncio.Future[Batch] = asyncio.get_running_loop().create_future()
        if messages or opening:
            current.sender = reply
            self._inbox += [(peer, message) for message in messages]
            self._flush_soon()
        else:
            current.listener = reply
            if not current.sender:
                current.reply()
        return await reply

    def hear(self, peer: str) -> None:
        if session := self.sessions.get(peer):
            session.silent_ticks = 0

    def lose(self, peer: str, *, died: bool) -> None:
        self._flush()  # what it said last still counts
        self._hang_up(peer)
        self.supervisor.forget_watches(peer)
        self.supervisor.scheduler.lose(peer, died=died)
        self._flush_soon()

    def tick(self) -> None:
        self.supervisor.scheduler.advance(time.time())
        self.supervisor.scheduler.tick()
        for peer, session in list(self.sessions.items()):
            session.silent_ticks += 1
            if session.silent_ticks * TICK_S > self._team.limits.lease:
                self.lose(peer, died=False)
        self._flush_soon()

    def _hang_up(self, peer: str) -> None:
        if session := self.sessions.pop(peer, None):
            session.close(SessionLost())
            self._inbox = [entry for entry in self._inbox if entry[0] != peer]

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        # Nothing here awaits: calls that arrive during the commit form the next batch.
        inbox, self._inbox, self._flush_due = self._inbox, [], False
        try:
            mail = self.supervisor.process(time.time(), inbox)
        except Exception as error:
            self._start_over(error)
            return
        for peer, session in self.sessions.items():
            session.mail += mail.get(peer, ())
            session.reply()
        self._set_alarm()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        if (due := self.supervisor.scheduler.ledger.next_timer) is not None:
            self._alarm = asyncio.get_running_loop().call_later(due - time.time(), self._flush_soon)

    def _start_over(self, error: Exception) -> None:
        """Nothing of the batch is acknowledged, and the state is read from the store again."""
        log.error("A batch was not committed", exc_info=error)
        if not isinstance(error, ShoalError):
            error = ShoalError("The supervisor met an internal error.", Cause.UNAVAILABLE, 5)
        for session in self.sessions.values():
            session.close(error)
        self.sessions.clear()
        self._supervisor = None
