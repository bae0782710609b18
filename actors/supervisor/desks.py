"""What each running task has under way, and the verdicts that its worker is sent."""

from dataclasses import dataclass, field

from shoal.actors.spec import events as ev
from shoal.actors.spec.messages import Hold, Proceed, Resolve
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Call, Outcome, TaskState
from shoal.actors.supervisor.ledger import Ledger, lease_of
from shoal.actors.supervisor.quotas import Ticket
from shoal.actors.supervisor.state import Task


@dataclass(eq=False, slots=True)
class Wish:
    """A call for which a worker awaits a verdict."""

    task: Task
    call: Call
    arguments: Json
    held: bool = False


@dataclass(slots=True)
class Desk:
    """It goes with the task's lease."""

    wishes: dict[str, Wish] = field(default_factory=dict)
    in_flight: dict[str, Ticket] = field(default_factory=dict)
    tries: dict[str, int] = field(default_factory=dict)


class Desks(dict[Task, Desk]):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def open(self, task: Task) -> Desk:
        if (desk := self.get(task)) is None:
            desk = self[task] = Desk()
        return desk

    def is_current(self, wish: Wish) -> bool:
        """Queues and timers keep a wish that is no longer wanted, and skip it when it is due."""
        desk = self.get(wish.task)
        running = wish.task.state is TaskState.RUNNING
        return running and desk is not None and desk.wishes.get(wish.call.key) is wish

    def record_intent(self, wish: Wish) -> None:
        began = ev.Began(task=wish.task.number, call=wish.call, value=wish.arguments)
        self._ledger.record(wish.task.job, began)

    def proceed(self, wish: Wish) -> None:
        task, call = wish.task, wish.call
        del self[task].wishes[call.key]
        approved = task.journal[call.key].arguments if call.approve else None
        self._ledger.send(task.worker, Proceed(lease_of(task), call.key, approved))

    def hold(self, wish: Wish) -> None:
        wish.held = True
        self._ledger.send(wish.task.worker, Hold(lease_of(wish.task), wish.call.key))

    def resolve(self, wish: Wish, outcome: Outcome) -> None:
        del self[wish.task].wishes[wish.call.key]
        self._ledger.send(wish.task.worker, Resolve(lease_of(wish.task), wish.call.key, outcome))

    def decide(self, wish: Wish, outcome: Outcome) -> None:
        """Settles a call that no worker makes."""
        task, call = wish.task, wish.call
        self.record_intent(wish)
        ended = ev.Ended(task=task.number, key=call.key, value=outcome.value, error=outcome.error)
        self._ledger.record(task.job, ended)
        self.resolve(wish, outcome)
