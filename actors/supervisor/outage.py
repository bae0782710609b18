"""While the store cannot be written: when to try it again, and what can be answered meanwhile."""

import logging
import math
import time
from typing import Any

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.stats import GetStats
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json
from shoal.actors.supervisor.commands import Commands
from shoal.actors.supervisor.database import RETRY_AFTER_S
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.telemetry import Telemetry

FIRST_WAIT_S = 1.0
LONGEST_WAIT_S = 8.0
LOG_EVERY_S = 60

CALLERS_MESSAGES = (q.Ask, q.Watch, q.Unwatch)
_READS = (q.GetStatus, q.GetDetail, q.GetHistory, q.ListJobs, q.ListCalls, q.GetRecords)

log = logging.getLogger(__name__)


class Outage:
    def __init__(self) -> None:
        self.error = ShoalError("The supervisor is starting.", Cause.UNAVAILABLE, RETRY_AFTER_S)
        self._wait = 0.0
        self._until = self._logged = -math.inf

    @property
    def left(self) -> float:
        """Seconds until the store is tried again. None are left if all is well."""
        return max(0.0, self._until - time.monotonic())

    def begin(self, error: Exception, load_s: float) -> None:
        """Waits longer each time, and long enough that reloading takes little of the time."""
        now = time.monotonic()
        lasting = now < self._until + LONGEST_WAIT_S + load_s
        self._wait = min(2 * self._wait, LONGEST_WAIT_S) if lasting else FIRST_WAIT_S
        self._until = now + max(self._wait, 4 * load_s)
        internal = ShoalError("The supervisor met an internal error.", Cause.UNAVAILABLE, 5)
        self.error = error if isinstance(error, ShoalError) else internal

    def report(self, error: Exception) -> None:
        if time.monotonic() >= self._logged + LOG_EVERY_S:
            self._logged = time.monotonic()
            trace = None if isinstance(error, ShoalError) else error
            log.error("A batch was not committed. %s", error, exc_info=trace)


class Reader:
    """Answers from the store alone, with no jobs loaded and nothing written."""

    def __init__(self, team: Team, store: Store) -> None:
        self._team = team
        self._store = store
        self._commands = Commands(Scheduler(team, time.time()), store)
        # A server's load also tells whether jobs can run, so in an outage it has none to give.
        self._reads = (*_READS, q.GetLoad, GetStats) if store.ownership.visiting else _READS

    def suffices_for(self, message: object) -> bool:
        if isinstance(message, q.Ask):
            return isinstance(message.query, self._reads)
        return isinstance(message, CALLERS_MESSAGES)

    def answer(self, message: object, refusal: ShoalError) -> list[Any]:
        try:
            if isinstance(message, q.Watch):
                status = self._commands.status(message.job, message.owner)
                following = status and message.after is not None
                events = self._store.events(message.job, message.after or 0) if following else []
                return [q.Update(message.id, status, events)]
            if isinstance(message, q.Ask) and self.suffices_for(message):
                return [q.Tell(message.id, self._result(message.query))]
        except ShoalError as error:
            refusal = error
        except Exception:
            log.exception("A %s could not be answered", type(message).__name__)
        return [q.Tell(message.id, error=refusal.failure)] if isinstance(message, q.Ask) else []

    def _result(self, query: q.Query[Json]) -> Json:
        if not isinstance(query, GetStats):
            return self._commands.result(query)
        scheduler = Scheduler(self._team, time.time())
        scheduler.restore(self._store.read_live().values())
        scheduler.decide()  # fills its queues; the decisions are never committed
        return Telemetry(scheduler, self._store).stats()
