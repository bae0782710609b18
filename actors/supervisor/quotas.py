"""Sharing something scarce: a fair queue, and a throttle with a circuit breaker."""

import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.work import Request

T = TypeVar("T")

MINUTE_S = 60.0
WINDOW_S = MINUTE_S + 5
"""A provider's minute starts when a call arrives: by the time it ends, and within five seconds."""
BREAKER_FAILURES = 5
BREAKER_REST_S = 5.0
DEFAULT_RETRY_AFTER_S = 1.0
OUTAGES = frozenset({Cause.UNAVAILABLE, Cause.INTERRUPTED, Cause.CRASHED})


class FairQueue(Generic[T]):
    """Highest priority first. Within one, callers take turns, and so do each caller's jobs."""

    def __init__(self) -> None:
        self._levels: dict[int, OrderedDict[str, OrderedDict[str, deque[T]]]] = {}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        for callers in self._levels.values():
            for jobs in callers.values():
                for items in jobs.values():
                    yield from items

    def push(self, request: Request, item: T, *, resumed: bool = False) -> None:
        """Work that is `resumed` goes ahead of new work of its priority."""
        priority = 2 * request.priority + resumed
        if (callers := self._levels.get(priority)) is None:
            callers = self._levels[priority] = OrderedDict()
        if (jobs := callers.get(request.caller)) is None:
            jobs = callers[request.caller] = OrderedDict()
        if (items := jobs.get(request.id)) is None:
            items = jobs[request.id] = deque()
        items.append(item)
        self._length += 1

    def peek(self) -> T:
        jobs = next(iter(self._levels[max(self._levels)].values()))
        return next(iter(jobs.values()))[0]

    def pop(self) -> T:
        priority = max(self._levels)
        callers = self._levels[priority]
        caller, jobs = callers.popitem(last=False)
        job, items = jobs.popitem(last=False)
        item = items.popleft()
        if items:
            jobs[job] = items
        if jobs:
            callers[caller] = jobs
        if not callers:
            del self._levels[priority]
        self._length -= 1
        return item


@dataclass(slots=True)
class Ticket:
    expires: float = 0.0
    tokens: int = 0
    in_window: bool = False


class Throttle:
    """The limits and the health of one agent, model or MCP server, across the whole cluster."""

    def __init__(
        self,
        concurrent: int | None = None,
        requests_per_minute: int | None = None,
        tokens_per_minute: int | None = None,
    ) -> None:
        self.in_flight = 0
        self.last_failure: Failure | None = None
        self._concurrent = concurrent or math.inf
        self._per_minute = requests_per_minute or math.inf
        self._tokens_per_minute = tokens_per_minute or math.inf
        self._metered = bool(requests_per_minute or tokens_per_minute)
        self._window: deque[Ticket] = deque()
        self._window_tokens = 0
        self._not_before = 0.0
        self._failures = 0

    @property
    def tripped(self) -> bool:
        """Whether the breaker has opened, and nothing has succeeded since."""
        return self._failures >= BREAKER_FAILURES

    def is_open(self, now: float) -> bool:
        """Whether the circuit breaker is keeping calls away."""
        return self.tripped and now < self._not_before

    def room(self, now: float) -> float:
        """How many more could start now, leaving tokens aside."""
        if now < self._not_before:
            return 0
        self._forget(now)
        return max(0, min(self._most - self.in_flight, self._per_minute - len(self._window)))

    def delay(self, now: float, tokens: int = 0, *, counted: bool = True) -> float:
        """Seconds until one more may start: 0 for now, infinity for when another has ended."""
        if now < self._not_before:
            return self._not_before - now
        if self.in_flight >= self._most:
            return math.inf
        if not (self._metered and counted):
            return 0
        self._forget(now)
        fits = self._window_tokens + tokens <= self._tokens_per_minute
        if not self._window or (fits and len(self._window) < self._per_minute):
            return 0
        return self._window[0].expires - now

    def count(self, at: float, tokens: int = 0, window_s: float = WINDOW_S) -> Ticket:
        """Enters one start in the last minute's tally."""
        ticket = Ticket(at + window_s, tokens, in_window=self._metered)
        if self._metered:
            self._window.append(ticket)
            self._window_tokens += tokens
        return ticket

    def settle(self, now: float, ticket: Ticket, tokens: int) -> None:
        """Puts what was used in place of what was reserved."""
        if ticket.in_window:
            self._window_tokens += tokens - ticket.tokens
            ticket.tokens, ticket.expires = tokens, min(ticket.expires, now + MINUTE_S)

    def observe(self, now: float, failure: Failure | None) -> None:
        """Learns from how a call or task ended."""
        if failure and failure.cause is Cause.RATE_LIMITED:
            self._hold(now + (failure.retry_after or DEFAULT_RETRY_AFTER_S))
        elif failure and failure.cause in OUTAGES:
            self._failures += 1
            self.last_failure = failure
            rest = BREAKER_REST_S if self.tripped else 0
            self._hold(now + max(rest, failure.retry_after or 0))
        else:
            self._failures = 0

    @property
    def _most(self) -> float:
        # After a rest, a single probe finds out whether the outage is over.
        return 1 if self.tripped else self._concurrent

    def _hold(self, until: float) -> None:
        self._not_before = max(self._not_before, until)

    def _forget(self, now: float) -> None:
        while self._window and self._window[0].expires <= now:
            ticket = self._window.popleft()
            ticket.in_window = False
            self._window_tokens -= ticket.tokens
