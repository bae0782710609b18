"""The supervisor's end of every link: sessions, group commit, and the clock."""

import asyncio
import gc
import logging
import random
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.link import Batch, SessionLost
from shoal.actors.spec.queries import Watch
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.outage import CALLERS_MESSAGES, Outage, Reader
from shoal.actors.supervisor.ownership import Superseded
from shoal.actors.supervisor.quarantine import BadMessage, Quarantine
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
    unheard_watches: bool = False
    """It set them while no supervisor was loaded."""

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
        self.superseded: Superseded | None = None
        """Once it is set, this supervisor does nothing more."""
        self.closing = False
        """Nothing more starts, even if the store fails and the scheduler is made anew."""
        self._inbox: list[tuple[str, Any]] = []
        self._supervisor: Supervisor | None = None
        self._load_s = 0.0
        self._outage = Outage()
        self._quarantine = Quarantine()
        self._flush_due = False
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def supervisor(self) -> Supervisor:
        """Raises a ShoalError while the store is down."""
        if supervisor := self._loaded():
            return supervisor
        raise ShoalError.of(self._outage.error.failure)

    async def exchange(self, peer: str, session: str, messages: list[Any], opening: bool) -> Batch:
        if self.superseded:
            raise ShoalError.of(self.superseded.failure)
        if opening:
            self._hang_up(peer)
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
        if self._supervisor:  # otherwise its lease runs out after the reload
            try:
                self._supervisor.scheduler.lose(peer, died=died)
            except Exception as error:
                self._start_over(error)
        self._flush_soon()

    def tick(self) -> None:
        if self._supervisor and self._store.ownership.overtaken:
            self._drop_supervisor()
        if (supervisor := self._loaded()) is None:
            return
        try:
            supervisor.scheduler.advance(time.time())
            supervisor.scheduler.tick()
        except Exception as error:
            self._start_over(error)
        for peer, session in list(self.sessions.items()):
            session.silent_ticks += 1
            if session.silent_ticks * TICK_S > self._team.limits.lease:
                self.lose(peer, died=False)
        self._flush_soon()

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._team, self._store)

    def _loaded(self) -> Supervisor | None:
        if not (self._supervisor or self.superseded or self._outage.left):
            self._load()
        if self._supervisor:
            self._supervisor.scheduler.dispatcher.closing = self.closing
        return self._supervisor

    def _load(self) -> None:
        began = time.process_time()
        gc.disable()  # nothing that is read is garbage, and a long queue is slow to search
        try:
            supervisor = Supervisor(self._team, self._store, time.time(), random.getrandbits(32))
        except Exception as error:
            self._start_over(error)
            return
        finally:
            gc.enable()
        self._supervisor, self._load_s = supervisor, time.process_time() - began
        for peer in [peer for peer, session in self.sessions.items() if session.unheard_watches]:
            self._hang_up(peer)  # it sets them again
        for worker in supervisor.scheduler.dispatcher.workers:
            self.sessions.setdefault(worker, Session(""))  # starts the wait for its greeting

    def _hang_up(self, peer: str) -> None:
        if session := self.sessions.pop(peer, None):
            session.close(SessionLost())
            self._inbox = [entry for entry in self._inbox if entry[0] != peer]
        if self._supervisor:
            self._supervisor.forget_watches(peer)

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        # Nothing here awaits: calls that arrive during the commit form the next batch.
        self._flush_due = False
        if (supervisor := None if self._need_only_read() else self._loaded()) is None:
            self._stand_in()
            return
        inbox, self._inbox = self._inbox, []
        try:
            mail = self._quarantine.process(supervisor, inbox)
        except BadMessage:
            self._drop_supervisor()
        except Exception as error:
            self._start_over(error)
        else:
            for peer, session in self.sessions.items():
                session.mail += mail.get(peer, ())
                session.reply()
            if (due := supervisor.scheduler.ledger.next_timer) is not None:
                self._set_alarm(due - time.time())

    def _need_only_read(self) -> bool:
        unloaded_visitor = self._store.ownership.visiting and not self._supervisor
        return unloaded_visitor and all(self._reader.suffices_for(it) for _, it in self._inbox)

    def _stand_in(self) -> None:
        """Callers may read, and hear why they cannot write. Workers' batches wait."""
        workers = {peer for peer, it in self._inbox if not isinstance(it, CALLERS_MESSAGES)}
        inbox, self._inbox = self._inbox, [entry for entry in self._inbox if entry[0] in workers]
        for peer, message in inbox:
            if peer not in workers:
                session = self.sessions[peer]
                session.mail += self._reader.answer(message, self._outage.error)
                session.unheard_watches |= isinstance(message, Watch)
        for peer in self.sessions.keys() - workers:
            self.sessions[peer].reply()

    def _set_alarm(self, delay: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(delay, self._flush_soon)

    def _start_over(self, error: Exception) -> None:
        """Nothing of the batch is acknowledged. After a wait, the state is read again."""
        self._outage.begin(error, self._load_s)
        if isinstance(error, Superseded):
            self.superseded = error
            log.error("%s This one has stopped.", error)
        elif not self._store.ownership.visiting:
            self._outage.report(error)
        if self._supervisor or self.superseded:
            self._drop_supervisor()

    def _drop_supervisor(self) -> None:
        """Peers connect again, and repeat all that was not acknowledged."""
        for session in self.sessions.values():
            session.close(SessionLost())
        self.sessions.clear()
        self._inbox, self._supervisor = [], None
