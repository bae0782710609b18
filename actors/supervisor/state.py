"""A job and its tasks, as folded from the job's log. `Job.apply` is the only way to change them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from shoal.actors.spec import events as ev
from shoal.actors.spec.chat import NO_USAGE, Usage
from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.peers import post_of
from shoal.actors.spec.plan import Plan, Step
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import (
    FINISHED_TASK,
    Answer,
    Call,
    Effect,
    JobState,
    Order,
    Outcome,
    Question,
    Request,
    TaskState,
)

UNDO_SUFFIX = ":undo"
_ORDER = TypeAdapter(Order)
_ACTIVE = frozenset({TaskState.READY, TaskState.RUNNING})


@dataclass(eq=False, slots=True)
class Entry:
    """One call in a task's journal."""

    call: Call
    arguments: Json
    open: bool = True
    outcome: Outcome | None = None
    unknown: Effect | None = None
    """Set while a try of the call may or may not have taken effect."""
    followed: bool = False
    """The task made another call after seeing this outcome."""


@dataclass(eq=False, slots=True)
class Task:
    job: "Job"
    number: int
    parent: "Task | None"
    name: str
    order: Order
    step: Step | None = None
    state: TaskState = TaskState.READY
    done: bool = False
    read_only: bool = False
    attempt: int = 0
    fresh: bool = True
    """Its present agent has not started it yet."""
    worker: str | None = None
    deaths: int = 0
    """Workers that died under it since it last made progress."""
    started: float | None = None
    finished: float | None = None
    output: Json = None
    error: Failure | None = None
    usage: Usage = NO_USAGE
    plan: Plan | None = None
    items: list[Json] | None = None
    children: dict[str, "Task"] = field(default_factory=dict)
    open_children: int = 0
    journal: dict[str, Entry] = field(default_factory=dict)
    answers: dict[tuple[str, str], Answer] = field(default_factory=dict)
    """By the question's kind and the call's key."""
    questions: dict[tuple[str, str], str] = field(default_factory=dict)
    """The ids of those that are open, likewise."""
    approvals: dict[str, Question] = field(default_factory=dict)
    """As they were put to the person who answered them, by the call's key."""
    unfollowed: list[Entry] = field(default_factory=list)

    @property
    def agent(self) -> str:
        return self.order.to

    @property
    def post(self) -> str:
        return post_of(self.order.to)

    @property
    def expanded(self) -> bool:
        return self.plan is not None or self.items is not None

    def lineage(self) -> Iterator["Task"]:
        """This task and its ancestors, up to the root."""
        task: Task | None = self
        while task:
            yield task
            task = task.parent

    def subtree(self) -> Iterator["Task"]:
        """This task and its descendants, parents first."""
        yield self
        for child in list(self.children.values()):
            yield from child.subtree()

    def effects(self) -> list[Effect]:
        return [e for e in self.job.effects if self in self.job.tasks[e.task].lineage()]


@dataclass(eq=False, slots=True)
class Job:
    id: str
    request: Request
    created: float
    root: Task = field(init=False)
    tasks: list[Task] = field(default_factory=list)
    state: JobState = JobState.QUEUED
    running: bool = False
    paused: bool = False
    seq: int = 0
    updated: float = 0.0
    active: int = 1
    """Tasks that are ready or running."""
    working: int = 0
    """Tasks that are running."""
    elapsed: float = 0.0
    """Time run before `running_since`."""
    running_since: float = 0.0
    usage: Usage = NO_USAGE
    extra_tokens: int = 0
    extra_cost: float = 0.0
    questions: dict[str, Question] = field(default_factory=dict)
    asked: int = 0
    answer_ids: set[str] = field(default_factory=set)
    effects: list[Effect] = field(default_factory=list)
    amendments: list[str] = field(default_factory=list)
    confidence: float | None = None

    @classmethod
    def begin(cls, event: ev.Submitted) -> "Job":
        request, order = event.request, event.request.order
        job = cls(request.id, request, event.at, seq=event.seq, updated=event.at)
        job.root = Task(job, 0, None, order.to, order, read_only=request.read_only)
        job.tasks.append(job.root)
        return job

    @classmethod
    def replay(cls, log: Iterable[ev.Event]) -> "Job":
        events = iter(log)
        first = next(events)
        assert isinstance(first, ev.Submitted)
        job = cls.begin(first)
        for event in events:
            job.apply(event)
        return job

    def dismantle(self) -> None:
        """Frees a finished job now. Its cycles would keep large values until a rare collection."""
        for task in self.tasks:
            task.children.clear()
        self.tasks.clear()
        del self.root

    def apply(self, event: ev.Event) -> None:
        if event.kind == "created":
            self._create(event)
        else:
            self._change(self.tasks[event.task], event)
        self.seq, self.updated = event.seq, event.at

    def _change(self, task: Task, event: ev.Event) -> None:
        match event:
            case ev.Started():
                self._move(task, TaskState.RUNNING)
                task.attempt += 1
                task.worker, task.fresh = event.worker, False
                task.started = task.started or event.at
            case ev.Finished():
                self._finish(task, event)
            case ev.Began():
                self._begin_call(task, event)
            case ev.Ended():
                self._end_call(task, event)
            case ev.Moved():
                self._run_clock(event)
                self.state, self.running = event.state, event.running
            case ev.Expanded():
                self._move(task, TaskState.WAITING)
                task.plan, task.items, task.started = event.plan, event.value, event.at
            case ev.Released():
                self._move(task, TaskState.WAITING if event.reason == "parked" else TaskState.READY)
                task.deaths += event.reason == "worker-died"
            case ev.Woken():
                self._move(task, TaskState.READY)
            case ev.Asked():
                self.questions[event.question.id] = event.question
                task.questions[event.question.kind, event.question.call] = event.question.id
                self.asked += 1
            case ev.Answered():
                self._answer(task, event)
            case ev.Reassigned():
                self._reassign(task, event.agent)
            case ev.Reopened():
                self._reopen(task)
            case ev.Paused():
                self.paused = event.value
            case ev.Amended():
                self.amendments = [*self.amendments, event.value]

    def _move(self, task: Task, state: TaskState) -> None:
        self.active += (state in _ACTIVE) - (task.state in _ACTIVE)
        self.working += (state is TaskState.RUNNING) - (task.state is TaskState.RUNNING)
        done = state in FINISHED_TASK
        if task.parent:
            task.parent.open_children += task.done - done
        task.state, task.done = state, done

    def _create(self, event: ev.Created) -> None:
        parent = self.tasks[event.parent]
        if parent.expanded:
            text = parent.order.text if event.text is None else event.text
            given = parent.order.input if event.value is None else event.value
            order = Order(event.agent, text, given)
        else:
            order = _ORDER.validate_python(
                {"to": event.agent, **parent.journal[event.name].arguments}
            )
        step = parent.plan.steps.get(event.name) if parent.plan else None
        task = Task(self, len(self.tasks), parent, event.name, order, step)
        task.read_only = order.rival or parent.read_only
        self.tasks.append(task)
        parent.children[event.name] = task
        parent.open_children += 1
        self.active += 1

    def _finish(self, task: Task, event: ev.Finished) -> None:
        self._move(task, event.state)
        task.output, task.error, task.finished = event.value, event.error, event.at
        self._withdraw_questions(task)
        if event.confidence is not None:
            self.confidence = min(
                event.confidence, 1 if self.confidence is None else self.confidence
            )
        if event.state is TaskState.COMPLETED:
            task.journal.clear()  # nothing replays it again

    def _withdraw_questions(self, task: Task) -> None:
        while task.questions:
            del self.questions[task.questions.popitem()[1]]

    def _begin_call(self, task: Task, event: ev.Began) -> None:
        key = event.call.key
        earlier = task.journal.get(key)
        unknown = earlier.unknown if earlier else None
        task.journal[key] = Entry(event.call, event.value, unknown=unknown)
        if not earlier:
            for entry in task.unfollowed:
                entry.followed = True
            task.unfollowed.clear()

    def _end_call(self, task: Task, event: ev.Ended) -> None:
        entry = task.journal[event.key]
        entry.open = False
        if event.usage:
            task.usage += event.usage
            self.usage += event.usage
        if event.final:
            entry.outcome = Outcome(event.value, event.error)
            task.deaths = 0
            if event.error:
                task.unfollowed.append(entry)
        cut_off = event.error is not None and event.error.cause is Cause.INTERRUPTED
        if entry.call.effect and (cut_off or event.error is None):
            if entry.unknown is None:
                entry.unknown = Effect(task.number, task.agent, entry.call.name, entry.arguments)
                self.effects.append(entry.unknown)
            entry.unknown.result, entry.unknown.known = event.value, not cut_off
            if cut_off:
                task.answers.pop(("unknown-outcome", event.key), None)  # that leave is used up
            else:
                entry.unknown = None

    def _answer(self, task: Task, event: ev.Answered) -> None:
        question, answer = self.questions.pop(event.question), event.answer
        del task.questions[question.kind, question.call]
        self.answer_ids.add(answer.id)
        if question.kind != "budget":
            task.answers[question.kind, question.call] = answer
        elif answer.action == "approve":
            self.extra_tokens += answer.value["tokens"]
            self.extra_cost += answer.value["cost"]
        if question.kind == "approval":
            task.approvals[question.call] = question

    def _reassign(self, task: Task, agent: str) -> None:
        task.order = replace(task.order, to=agent, redo=task.effects())
        task.children, task.journal, task.answers = {}, {}, {}
        task.deaths, task.fresh = 0, True
        self._withdraw_questions(task)
        self._move(task, TaskState.READY)

    def _reopen(self, task: Task) -> None:
        # An error that the task went on from is history that its replay must meet again.
        culprit = task.error and task.error.call
        for key, entry in task.journal.items():
            if entry.outcome and entry.outcome.error and (key == culprit or not entry.followed):
                entry.outcome = None
        task.answers = {at: a for at, a in task.answers.items() if a.action != "reject"}
        if task.expanded:
            task.children = {
                name: child
                for name, child in task.children.items()
                if child.state is TaskState.COMPLETED or child.started
            }
        self._move(task, TaskState.WAITING if task.expanded else TaskState.READY)
        task.error, task.finished, task.deaths = None, None, 0
        if task is self.root:
            self.elapsed = 0.0

    def _run_clock(self, event: ev.Moved) -> None:
        if self.running:
            # A move that changes nothing marks a restart, and the wait for it does not count.
            restart = event.running and event.state is self.state
            self.elapsed += (self.updated if restart else event.at) - self.running_since
        self.running_since = event.at
