"""Jobs and events as rows, and back.

A row of `events` holds a run of a job's events as a JSON array, under the last one's number.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from shoal.actors.spec.events import Event
from shoal.actors.spec.failure import Cause
from shoal.actors.spec.work import JobState, JobStatus
from shoal.actors.supervisor.database import Row
from shoal.actors.supervisor.state import Job
from shoal.actors.supervisor.views import status_of

BLOB_BYTES = 4096
"""A value at least this large is stored once for its job, however often it is passed on."""
RUN_EVENTS = 64
INDEXED_CHARS = 600
"""Of a call's name. PostgreSQL cannot index more than about 2,700 bytes."""
STAMPS_PER_S = 1_000_000
REFUSED = "refused"
"""In the `state` column, a job that failed because someone said no."""

STATUS = TypeAdapter(JobStatus)
LIVE = ", ".join(f"'{state}'" for state in JobState if not state.finished)
RUNS = """
    SELECT events.job, events.data, blobs.data FROM events
    LEFT JOIN blobs ON blobs.job = events.job AND blobs.digest = events.blob"""

_RUN = TypeAdapter(list[Event])
_SERIALIZERS = {kind: TypeAdapter(kind).serializer for kind in get_args(get_args(Event)[0])}


def escape(text: str) -> str:
    """Text for a column of its own. PostgreSQL holds no NUL, so it is spelled as in JSON."""
    return to_json(text)[1:-1].decode()


def unescape(text: str) -> str:
    plain: str = from_json(f'"{text}"')
    return plain


def indexed(name: str) -> str:
    return escape(name)[:INDEXED_CHARS]


def starting_with(prefix: str) -> tuple[str, str]:
    """The least such text, and one past them all: a range that an index can find."""
    return prefix, prefix + "\U0010ffff"


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def stored_state(job: Job) -> str:
    error = job.root.error if job.state is JobState.FAILED else None
    return REFUSED if error and error.cause is Cause.REFUSED else job.state.value


def job_state(stored: str) -> JobState:
    return JobState.FAILED if stored == REFUSED else JobState(stored)


def job_row(number: int, stamp: int, job: Job) -> Row:
    status = status_of(job)
    status.output = None  # it is in the log
    names = map(escape, (job.id, status.caller, status.to, status.context_id))
    data = STATUS.serializer.to_json(status).decode()
    return number, *names, stored_state(job), stamp, job.updated, job.confidence, data


def encode(number: int, log: Sequence[Event], runs: list[Row], blobs: list[Row]) -> None:
    """Adds to `runs` and `blobs`. An event with a large value ends a run, which names the blob."""
    run: list[bytes] = []
    for event in log:
        serializer = _SERIALIZERS[type(event)]
        data, digest = serializer.to_json(event, exclude_none=True), None
        if len(data) >= BLOB_BYTES and event.value is not None:
            value = to_json(event.value)
            digest = hashlib.sha256(value).hexdigest()
            blobs.append((number, digest, value.decode()))
            data = serializer.to_json(replace(event, value=None), exclude_none=True)
        run.append(data)
        if digest or event is log[-1] or len(run) == RUN_EVENTS:
            runs.append((number, event.seq, f"[{b','.join(run).decode()}]", digest))
            run = []


def decode(rows: Iterable[Row]) -> Iterator[Event]:
    """The events in rows of `RUNS`."""
    for _, data, blob in rows:
        events = _RUN.validate_json(data)
        if blob is not None:
            events[-1].value = from_json(blob)
        yield from events
