"""The scheduler's only outlet: events to store, instructions to send, and timers to set."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.messages import Instruction, Lease
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Question, QuestionKind, Request, TaskState
from shoal.actors.supervisor.state import Job, Task


@dataclass
class Decisions:
    """Commit `events`, and only then send `instructions`."""

    events: dict[Job, list[ev.Event]] = field(default_factory=dict)
    instructions: list[tuple[str, Instruction]] = field(default_factory=list)


def lease_of(task: Task) -> Lease:
    return task.job.id, task.number, task.attempt


class Ledger:
    def __init__(self, team: Team, now: float, seed: int) -> None:
        self.team = team
        self.now = now
        self.random = Random(seed)
        self.jobs: dict[str, Job] = {}
        self.decisions = Decisions()
        self.moved: dict[Task, None] = {}
        """Tasks whose new state is yet to be acted on, in order."""
        self.touched: dict[Job, None] = {}
        """Jobs whose own state may be out of date."""
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_ids = itertools.count()

    def accept(self, request: Request) -> Job:
        event = ev.Submitted(seq=1, at=self.now, request=request)
        job = self.jobs[request.id] = Job.begin(event)
        self.decisions.events[job] = [event]
        self.moved[job.root] = self.touched[job] = None
        return job

    def record(self, job: Job, event: ev.Event) -> None:
        event.seq, event.at = job.seq + 1, self.now
        job.apply(event)
        self.decisions.events.setdefault(job, []).append(event)
        self.touched[job] = None

    def move(self, job: Job, event: ev.Event) -> Task:
        """Records an event that gives its task a new state."""
        self.record(job, event)
        task = job.tasks[event.task]
        self.moved[task] = None
        return task

    def create(
        self, parent: Task, name: str, agent: str, text: str | None = None, input: Json = None
    ) -> Task:
        number = len(parent.job.tasks)
        event = ev.Created(
            task=number, parent=parent.number, name=name, agent=agent, text=text, value=input
        )
        return self.move(parent.job, event)

    def complete(self, task: Task, output: Json, confidence: float | None = None) -> None:
        state = TaskState.COMPLETED
        event = ev.Finished(task=task.number, state=state, value=output, confidence=confidence)
        self.move(task.job, event)

    def fail(self, task: Task, error: Failure) -> None:
        state = TaskState.CANCELED if error.cause is Cause.CANCELED else TaskState.FAILED
        self.move(task.job, ev.Finished(task=task.number, state=state, error=error))

    def wake(self, task: Task) -> None:
        if task.state is TaskState.WAITING and not task.expanded:
            self.move(task.job, ev.Woken(task=task.number))

    def reassign(self, task: Task, agent: str) -> None:
        self.move(task.job, ev.Reassigned(task=task.number, agent=agent, was=task.agent))

    def ask(
        self, task: Task, kind: QuestionKind, call: str, text: str, detail: Json = None
    ) -> None:
        """Opens a question, unless it is open already."""
        job = task.job
        if (kind, call) not in task.questions:
            question = Question(f"q{job.asked + 1}", kind, task.number, call, text, detail)
            self.record(job, ev.Asked(task=task.number, question=question))

    def send(self, worker: str | None, instruction: Instruction) -> None:
        assert worker
        self.decisions.instructions.append((worker, instruction))

    def recall_mail(self, worker: str) -> None:
        mail = self.decisions.instructions
        mail[:] = [letter for letter in mail if letter[0] != worker]

    def after(self, delay: float, action: Callable[[], None] = lambda: None) -> None:
        """Without an action, it only asks for another `decide` at that time."""
        heapq.heappush(self._timers, (self.now + delay, next(self._timer_ids), action))

    @property
    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def advance(self, now: float) -> None:
        self.now = max(self.now, now)
        while self._timers and self._timers[0][0] <= self.now:
            heapq.heappop(self._timers)[2]()
