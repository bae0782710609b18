"""Models, MCP servers and remote agents, and the calls that wait their turn at each."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from shoal.actors.spec import events as ev
from shoal.actors.spec.chat import NO_USAGE
from shoal.actors.supervisor.desks import Desks, Wish
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.quotas import FairQueue, Throttle


@dataclass(eq=False)
class Service:
    throttle: Throttle
    queue: FairQueue[Wish] = field(default_factory=FairQueue)
    alarm: float = 0.0

    def due(self, ledger: Ledger, desks: Desks) -> Iterator[Wish]:
        """Takes off the queue what may start, what the breaker turns away, and what is stale."""
        now, throttle = ledger.now, self.throttle
        while self.queue:
            wish = self.queue.peek()
            if desks.is_current(wish) and not throttle.is_open(now):
                delay = throttle.delay(now, (wish.call.reserve or NO_USAGE).tokens)
                if 0 < delay < math.inf and not now < self.alarm <= now + delay:
                    self.alarm = now + delay
                    ledger.after(delay)
                if delay:
                    return
            yield self.queue.pop()


def past_model_calls(log: Iterable[tuple[int, ev.Event]]) -> list[tuple[float, str, int]]:
    """The start, model and tokens of each call that ended in these jobs' events, in order."""
    begun: dict[tuple[int, int, str], ev.Began] = {}
    made = []
    for job, event in log:
        if isinstance(event, ev.Began) and event.call.kind == "model":
            begun[job, event.task, event.call.key] = event
        elif isinstance(event, ev.Ended) and (
            began := begun.pop((job, event.task, event.key), None)
        ):
            made.append((began.at, began.call.name, (event.usage or NO_USAGE).tokens))
    return sorted(made)
