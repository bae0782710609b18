"""What callers send over HTTP."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, StringConstraints

from shoal.actors.spec.base import Seconds, Section
from shoal.actors.spec.events import Event
from shoal.actors.spec.failure import Failure
from shoal.actors.spec.files import File, JobPath
from shoal.actors.spec.http import Count
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import JobStatus

MAX_BATCH_JOBS = 1000
MAX_ROWS_IN_FLIGHT = 20_000
MAX_FILES = 10_000
Label = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$", max_length=256)]
Cursor = Annotated[int, Field(ge=0, lt=2**63)]
Until = Literal["finished", "settled"]
"""A job has also settled when it wants a person."""


class Submission(Section):
    text: str = ""
    to: Label | None = None
    """An agent or workflow. Without it, the team routes or plans the request."""
    input: Json = None
    files: dict[JobPath, File] | None = Field(default=None, max_length=MAX_FILES)
    message_id: Label | None = None
    """Sending the same id with the same content again gives the same job."""
    context_id: Label | None = None
    priority: int = Field(default=0, ge=-100, le=100)
    tokens: Count | None = None
    """Like `cost` and `timeout`, it can only tighten the team's limit."""
    cost: PositiveFloat | None = Field(default=None, allow_inf_nan=False)
    timeout: Annotated[Seconds, Field(allow_inf_nan=False)] | None = None
    hops: int = Field(default=0, ge=0, le=1000)
    traceparent: Label | None = None
    """Without it, the request's header of that name."""
    read_only: bool = False
    """Calls with side effects are refused, in every task of the job."""


class Batch(Section):
    jobs: list[Submission] = Field(max_length=MAX_BATCH_JOBS)


@dataclass
class Receipt:
    """One of the two is set."""

    job: JobStatus | None = None
    error: Failure | None = None


class Wait(Section):
    jobs: list[Label] = Field(max_length=MAX_BATCH_JOBS)
    until: Until = "finished"
    after: dict[Label, Cursor] = Field(default={}, max_length=MAX_BATCH_JOBS)
    """Those of the jobs whose events are wanted on the way, each with the last one seen."""


@dataclass
class News(Receipt):
    """Of a job that is waited for. The last has `job` or `error`."""

    events: list[Event] = field(default_factory=list)


class Reply(Section):
    question: Label | None = None
    """May be left out while only one question is open."""
    action: Literal["reply", "approve", "reject"] = "reply"
    value: Json = None
