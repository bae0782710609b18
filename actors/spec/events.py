"""A job's log. Its state, its tasks' journals and what watchers see are all read from this."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Failure
from shoal.actors.spec.plan import Plan
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Answer, Call, JobState, Question, Request, TaskState


@dataclass(kw_only=True)
class _Event:
    seq: int = 0
    at: float = 0.0
    task: int = 0
    """The task's number in its job. The root is 0."""
    value: Json = None
    """The part that may be large, which the store keeps once."""


@dataclass(kw_only=True)
class Submitted(_Event):
    kind: Literal["submitted"] = "submitted"
    request: Request


@dataclass(kw_only=True)
class Moved(_Event):
    """The job's state changed."""

    kind: Literal["moved"] = "moved"
    state: JobState
    running: bool


@dataclass(kw_only=True)
class Paused(_Event):
    """`value` is false when the job is resumed."""

    kind: Literal["paused"] = "paused"


@dataclass(kw_only=True)
class Amended(_Event):
    """A changed requirement, in `value`, for all of the job's unfinished work."""

    kind: Literal["amended"] = "amended"


@dataclass(kw_only=True)
class Created(_Event):
    """A new task. It has its parent's text and input, unless `text` or `value` is set."""

    kind: Literal["created"] = "created"
    parent: int
    name: str
    agent: str
    text: str | None = None


@dataclass(kw_only=True)
class Expanded(_Event):
    """The task is done by children: the steps of `plan`, or one for each item of `value`."""

    kind: Literal["expanded"] = "expanded"
    plan: Plan | None = None


@dataclass(kw_only=True)
class Started(_Event):
    kind: Literal["started"] = "started"
    worker: str


@dataclass(kw_only=True)
class Released(_Event):
    """The task left its worker unfinished."""

    kind: Literal["released"] = "released"
    reason: Literal["parked", "handed-over", "lease-lost", "worker-died"]


@dataclass(kw_only=True)
class Woken(_Event):
    kind: Literal["woken"] = "woken"


@dataclass(kw_only=True)
class Began(_Event):
    """The intent to make a call, with its arguments in `value`."""

    kind: Literal["began"] = "began"
    call: Call


@dataclass(kw_only=True)
class Ended(_Event):
    kind: Literal["ended"] = "ended"
    key: str
    error: Failure | None = None
    usage: Usage | None = None
    final: bool = True
    """False for a try that leaves the call without an outcome."""


@dataclass(kw_only=True)
class Asked(_Event):
    kind: Literal["asked"] = "asked"
    question: Question


@dataclass(kw_only=True)
class Answered(_Event):
    kind: Literal["answered"] = "answered"
    question: str
    answer: Answer


@dataclass(kw_only=True)
class Reassigned(_Event):
    """The task starts over with its agent's fallback."""

    kind: Literal["reassigned"] = "reassigned"
    agent: str
    was: str


@dataclass(kw_only=True)
class Finished(_Event):
    kind: Literal["finished"] = "finished"
    state: TaskState
    error: Failure | None = None
    confidence: float | None = None


@dataclass(kw_only=True)
class Reopened(_Event):
    """A task that did not complete goes on from its journal."""

    kind: Literal["reopened"] = "reopened"


@dataclass(kw_only=True)
class Noted(_Event):
    """Something for watchers, in `value`. It is never stored, and its `seq` is 0."""

    kind: Literal["noted"] = "noted"
    topic: Literal["delta", "progress"]


Event = Annotated[
    Submitted
    | Moved
    | Paused
    | Amended
    | Created
    | Expanded
    | Started
    | Released
    | Woken
    | Began
    | Ended
    | Asked
    | Answered
    | Reassigned
    | Finished
    | Reopened
    | Noted,
    Field(discriminator="kind"),
]
EVENT: TypeAdapter[Event] = TypeAdapter(Event)
