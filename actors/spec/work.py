"""Jobs, tasks, calls and questions."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from shoal.actors.spec.chat import NO_USAGE, Usage
from shoal.actors.spec.failure import Failure
from shoal.actors.spec.plan import Plan, Step
from shoal.actors.spec.values import Json


class JobState(StrEnum):
    QUEUED = "queued"
    WORKING = "working"
    INPUT_REQUIRED = "input-required"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def finished(self) -> bool:
        return self in _FINISHED_JOB


class TaskState(StrEnum):
    READY = "ready"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELED = "canceled"


_FINISHED_JOB = frozenset({JobState.COMPLETED, JobState.FAILED, JobState.CANCELED})
FINISHED_TASK = frozenset(TaskState) - {TaskState.READY, TaskState.RUNNING, TaskState.WAITING}


@dataclass
class Effect:
    """A call that changed the world, or may have."""

    task: int
    agent: str
    name: str
    arguments: Json = None
    result: Json = None
    known: bool = True
    """False if the call was cut off, and nobody has said what came of it."""


@dataclass
class Order:
    """What one agent or workflow is asked to do."""

    to: str
    text: str = ""
    input: Json = None
    plan: Plan | None = None
    """Steps to run, in place of a workflow of the team's."""
    output: dict[str, Json] | None = None
    """A JSON Schema for the output."""
    rival: bool = False
    """It answers its parent's task in competition, and may change nothing."""
    reuse: dict[str, Json] | None = None
    """Outputs for steps of the workflow, which then do not run."""
    redo: list[Effect] | None = None
    """Side effects of earlier work that this may repeat. A person confirms before it starts."""


@dataclass
class Request:
    """A job, as it was submitted."""

    id: str
    order: Order
    caller: str
    message_id: str
    context_id: str
    allowed: list[str] | None = None
    """The agents and workflows that the caller may use; None for all."""
    priority: int = 0
    tokens: int | None = None
    cost: float | None = None
    timeout: float | None = None
    """Like `tokens` and `cost`, it can only tighten the team's limit."""
    hops: int = 0
    """How many clusters it has passed through."""
    traceparent: str | None = None
    """The caller's W3C trace context."""
    read_only: bool = False
    """Calls with side effects are refused, in every task of the job."""
    most_jobs: int | None = None
    """How many unfinished jobs its caller may have, this one included."""


CallKind = Literal["model", "tool", "step", "agent", "ask"]
QuestionKind = Literal["question", "approval", "unknown-outcome", "budget", "redo"]


@dataclass
class Call:
    """Something that a task does through its journal."""

    key: str
    """Names the call within its task, the same at every replay."""
    kind: CallKind
    name: str
    effect: bool = False
    """It is not safe to make twice."""
    approve: bool = False
    server: str | None = None
    """The MCP server or remote agent that it goes to."""
    reserve: Usage | None = None
    """The most that a model call can use."""
    deduplicated: bool = False
    """The other side knows a repeat of this effect, so one that was cut off is just sent again."""
    relays: QuestionKind | None = None
    """It asks a remote agent's question of this kind, and its value is the whole answer."""
    caution: str | None = None
    """What the person who approves it should know."""


@dataclass
class Outcome:
    value: Json = None
    error: Failure | None = None


@dataclass
class Envelope:
    """All that a task is told."""

    to: str
    text: str
    input: Json
    needs: dict[str, Json]
    item: Json
    caller: str
    message_id: str
    context_id: str
    deadline: float
    """When the job times out unless it waits for a person first, in Unix time."""
    tokens_left: int
    output: dict[str, Json] | None = None
    step: Step | None = None
    """The task's step, if it has patterns."""
    read_only: bool = False
    allowed: list[str] | None = None
    continues: bool = False
    """It answers the caller directly, in a conversation that may have earlier jobs."""
    amendments: Sequence[str] = ()
    hops: int = 0
    traceparent: str | None = None
    """The job's caller's, if it sent one."""


@dataclass
class Question:
    id: str
    kind: QuestionKind
    task: int
    call: str
    """The key of the call that waits for the answer."""
    text: str
    detail: Json = None


@dataclass
class Answer:
    action: Literal["reply", "approve", "reject"] = "reply"
    """`approve` lets the call run, or run again, and `reply` gives a value in its place."""
    value: Json = None
    """The reply; with `approve`, edited arguments or a top-up; with `reject`, the reason."""
    by: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    """An answer that is sent again after a restart must not land on the next question."""


@dataclass
class JobStatus:
    id: str
    to: str
    state: JobState
    running: bool
    """It holds a place and its clock runs. It can do so while a question is open."""
    caller: str
    context_id: str
    title: str
    created: float
    updated: float
    cursor: int
    """The number of the last event that this status takes in."""
    usage: Usage = NO_USAGE
    questions: list[Question] = field(default_factory=list)
    """The oldest 50 that are open. A `JobDetail` has them all."""
    output: Json = None
    error: Failure | None = None
    confidence: float | None = None
    """The lowest, from 0 to 1, with which any of its competitions was decided."""

    @property
    def settled(self) -> bool:
        """It is over, or it wants a person."""
        return self.state not in (JobState.QUEUED, JobState.WORKING)


@dataclass
class TaskStatus:
    number: int
    parent: int | None
    name: str
    agent: str
    state: TaskState
    needs: list[str]
    attempts: int
    worker: str | None
    started: float | None
    finished: float | None
    usage: Usage
    output: Json
    error: Failure | None


@dataclass
class JobDetail(JobStatus):
    text: str = ""
    input: Json = None
    tasks: list[TaskStatus] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
