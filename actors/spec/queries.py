"""What callers ask of the supervisor. `Query[T]` is answered by a T, once it is on disk."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pydantic_core import to_json

from shoal.actors.spec.events import Event
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.files import File
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Answer, CallKind, JobDetail, JobState, JobStatus, Request

T = TypeVar("T")

MAX_KEY_BYTES = 2600
"""A record's scope and key together. PostgreSQL can index little more."""


class Query(Generic[T]):
    pass


@dataclass
class Submit(Query[JobStatus]):
    """A job whose id is known already is not made again."""

    request: Request
    files: dict[str, File] = field(default_factory=dict)


@dataclass
class JobQuery(Query[T]):
    job: str
    owner: str | None
    """The caller whose job it must be, or None for an operator."""


@dataclass
class GetStatus(JobQuery[JobStatus]):
    pass


@dataclass
class GetDetail(JobQuery[JobDetail]):
    pass


@dataclass
class Cancel(JobQuery[JobStatus]):
    task: int = 0


@dataclass
class Pause(JobQuery[JobStatus]):
    paused: bool = True


@dataclass
class Amend(JobQuery[JobStatus]):
    text: str


@dataclass
class GetHistory(JobQuery[list[dict[str, Json]]]):
    """The `text` and `output` of the last completed jobs of this job's caller and context."""


@dataclass
class GiveAnswer(JobQuery[JobStatus]):
    question: str | None
    """May be left out while only one question is open."""
    answer: Answer


@dataclass
class Retry(JobQuery[JobStatus]):
    pass


@dataclass
class Fork(JobQuery[JobStatus]):
    step: str
    new_id: str


@dataclass(frozen=True)
class GetValue(Query[Json]):
    """In an envelope, it stands for a large value of a live job."""

    job: str
    digest: str


@dataclass
class JobPage:
    jobs: list[JobStatus]
    """Newest first, without their outputs."""
    next: int | None
    """The `before` of the next page."""
    total: int | None = None
    """The jobs on all pages together, if they were counted."""


@dataclass
class ListJobs(Query[JobPage]):
    owner: str | None = None
    state: JobState | None = None
    context_id: str | None = None
    before: int | None = None
    limit: int = 50
    confidence_below: float | None = None
    to: str | None = None
    updated_after: float | None = None
    """Jobs whose state or questions changed at this time or later."""
    by_update: bool = False
    """The latest change comes first, rather than the newest job, and the jobs are counted."""
    called: str | None = None
    """Jobs that made a call whose name is this, or starts with it."""
    counted: bool = False
    states: tuple[JobState, ...] | None = None
    """Jobs in any of these."""
    refused: bool | None = None
    """Whether the job failed because a grant, a guard or a person said no."""


@dataclass
class CallRecord:
    """One try of a call."""

    job: str
    task: int
    agent: str
    caller: str
    kind: CallKind
    name: str
    arguments: Json
    at: float
    ended: float | None = None
    """None while the call is in flight."""
    outcome: Json = None
    error: Failure | None = None


@dataclass
class CallPage:
    calls: list[CallRecord]
    """Newest first."""
    next: int | None
    """The `before` of the next page."""


@dataclass
class ListCalls(Query[CallPage]):
    """The audit log."""

    owner: str | None = None
    job: str | None = None
    agent: str | None = None
    name: str | None = None
    kind: CallKind | None = None
    before: int | None = None
    limit: int = 50


@dataclass
class Prune(Query[int]):
    """Deletes some of the jobs that finished before a time, and says how many."""

    before: float


@dataclass
class AgentLoad:
    replicas: int
    running: int
    backlog: int
    """Tasks that would start now if there were slots for them."""
    breaker_open: bool
    slots: int
    success_rate: float
    """Like `seconds`, a moving average of recent tasks since the supervisor started."""
    seconds: float


@dataclass
class GetLoad(Query[dict[str, AgentLoad]]):
    pass


@dataclass
class Record:
    key: str
    value: Json
    version: int


@dataclass
class GetRecords(Query[list[Record]]):
    """Reads from the small key-value store beside the jobs: one key, or all of a scope."""

    scope: str
    key: str | None = None
    values: bool = True
    prefix: str = ""
    """Without `key`, only the keys that start so."""


@dataclass
class PutRecord(Query[int]):
    """Writes a record, or deletes it if `value` is None, and gives its new version.

    A scope that is a job's id, or starts with `ID/`, is pruned with that job.
    """

    scope: str
    key: str
    value: Json
    expected: int | None = None
    """Refuse the write unless this is the present version; 0 means that there is none."""

    def __post_init__(self) -> None:
        if len(to_json(self.scope + self.key)) > MAX_KEY_BYTES:
            raise ShoalError(f"A record's name has at most {MAX_KEY_BYTES} bytes.", Cause.INVALID)


@dataclass
class Ask:
    """A query on the wire."""

    id: int
    query: Query[Json]


@dataclass
class Tell:
    id: int
    result: Json = None
    error: Failure | None = None


@dataclass
class Watch:
    """Asks for an `Update` now and at each change, until the job is over."""

    id: int
    job: str
    owner: str | None
    after: int | None = None
    """Also send the events after this one."""


@dataclass
class Unwatch:
    id: int
    job: str


@dataclass
class Update:
    id: int
    status: JobStatus | None
    """None, with no events, if there is no such job."""
    events: list[Event]
