"""Jobs, their logs and records on disk."""

import hashlib
import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from shoal.actors.spec.events import EVENT, Event
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetRecords, JobPage, ListJobs, PutRecord, Record
from shoal.actors.spec.work import JobState, JobStatus
from shoal.actors.supervisor.database import Database, Row
from shoal.actors.supervisor.state import Job
from shoal.actors.supervisor.views import status_of

BLOB_BYTES = 4096
"""A value at least this large is stored once for its job, however often it is passed on."""
PRUNE_JOBS = 500

_STATUS = TypeAdapter(JobStatus)
_SERIALIZERS = {kind: TypeAdapter(kind).serializer for kind in get_args(get_args(Event)[0])}
_SHOWN_IN_STATUS = frozenset({"submitted", "moved", "asked", "answered", "ended"})
_LIVE = ", ".join(f"'{state}'" for state in JobState if not state.finished)
_EVENTS = """
    SELECT events.job, events.data, blobs.data FROM events
    LEFT JOIN blobs ON blobs.job = events.job AND blobs.digest = events.blob"""


class Superseded(ShoalError):
    """Another supervisor has taken the store."""


class Store:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._owner = uuid.uuid4().hex
        self._numbers: dict[str, int] = {}
        """Of live jobs. Events are keyed by number, so that appends stay close together."""
        self._last_number = 0

    def claim(self) -> None:
        """From now on, an earlier owner's commits are refused."""
        with self._db.transaction():
            self._db.query("UPDATE meta SET owner = ?", self._owner)

    def load_live(self) -> list[Job]:
        self._last_number = self._db.query("SELECT COALESCE(MAX(number), 0) FROM jobs")[0][0]
        rows = self._db.query(
            f"{_EVENTS} WHERE events.job IN (SELECT number FROM jobs WHERE state IN ({_LIVE}))"
            " ORDER BY events.job, events.seq"
        )
        jobs = {
            number: Job.replay(map(_decode, log))
            for number, log in itertools.groupby(rows, key=lambda row: row[0])
        }
        self._numbers = {job.id: number for number, job in jobs.items()}
        return list(jobs.values())

    def commit(
        self, logs: Mapping[Job, Sequence[Event]], puts: Sequence[PutRecord] = (), now: float = 0
    ) -> list[int | None]:
        """Appends to jobs' logs and writes records, in one transaction.

        Gives each record's new version, or None where it was not at the expected one.
        """
        jobs: list[Row] = []
        events: list[Row] = []
        blobs: list[Row] = []
        for job, log in logs.items():
            number = self._number(job, is_new=log[0].seq == 1)
            events += [_encode(number, event, blobs) for event in log]
            if any(event.kind in _SHOWN_IN_STATUS for event in log):
                jobs.append(_job_row(number, job))
        with self._writing():
            self._db.write(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE"
                " SET state = excluded.state, updated = excluded.updated,"
                " confidence = excluded.confidence, status = excluded.status",
                jobs,
            )
            self._db.write("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", events)
            self._db.write("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", blobs)
            versions = [self._put(put, now) for put in puts]
        for job in logs:
            if job.state.finished:
                del self._numbers[job.id]
        return versions

    def known(self, ids: Sequence[str]) -> set[str]:
        marks = ", ".join("?" * len(ids))
        return {
            row[0] for row in self._db.query(f"SELECT id FROM jobs WHERE id IN ({marks})", *ids)
        }

    def status(self, id: str) -> JobStatus | None:
        if not (rows := self._db.query("SELECT number, status FROM jobs WHERE id = ?", id)):
            return None
        status = _STATUS.validate_json(rows[0][1])
        if status.state is JobState.COMPLETED:
            ending = self._db.query(
                f"{_EVENTS} WHERE events.job = ? AND task = 0 AND kind = 'finished'"
                " ORDER BY seq DESC LIMIT 1",
                rows[0][0],
            )
            status.output = _decode(ending[0]).value
        return status

    def events(self, id: str, after: int = 0, limit: int = 2**62) -> list[Event]:
        rows = self._db.query(
            f"{_EVENTS} WHERE events.job = (SELECT number FROM jobs WHERE id = ?) AND seq > ?"
            " ORDER BY seq LIMIT ?",
            id,
            after,
            limit,
        )
        return [_decode(row) for row in rows]

    def calls_since(self, time: float) -> Iterator[tuple[int, Event]]:
        """The calls of jobs that changed since then, each with its job's number."""
        rows = self._db.query(
            f"{_EVENTS} WHERE events.job IN (SELECT number FROM jobs WHERE updated >= ?)"
            " AND kind IN ('began', 'ended') ORDER BY events.job, seq",
            time,
        )
        return ((row[0], _decode(row)) for row in rows)

    def list_jobs(self, query: ListJobs) -> JobPage:
        filters = {
            "caller = ?": query.owner,
            "state = ?": query.state and query.state.value,
            "context_id = ?": query.context_id,
            "number < ?": query.before,
            "confidence < ?": query.confidence_below,
        }
        given = {clause: value for clause, value in filters.items() if value is not None}
        rows = self._db.query(
            f"SELECT number, status FROM jobs WHERE {' AND '.join(given) or 'TRUE'}"
            " ORDER BY number DESC LIMIT ?",
            *given.values(),
            query.limit + 1,
        )
        page = rows[: query.limit]
        jobs = [_STATUS.validate_json(status) for _, status in page]
        return JobPage(jobs, page[-1][0] if len(rows) > len(page) else None)

    def prune(self, before: float) -> int:
        with self._writing():
            rows = self._db.query(
                f"SELECT number, id FROM jobs WHERE updated < ? AND state NOT IN ({_LIVE}) LIMIT ?",
                before,
                PRUNE_JOBS,
            )
            for table, column in (("jobs", "number"), ("events", "job"), ("blobs", "job")):
                self._db.write(f"DELETE FROM {table} WHERE {column} = ?", [r[:1] for r in rows])
            self._db.write("DELETE FROM records WHERE scope = ?", [row[1:] for row in rows])
            self._db.query(
                "DELETE FROM records WHERE scope LIKE ? AND updated < ?", "cache:%", before
            )
        return len(rows)

    def records(self, query: GetRecords) -> list[Record]:
        value = "value" if query.values else "'null'"
        select = f"SELECT key, {value}, version FROM records WHERE scope = ?"
        if query.key is None:
            rows = self._db.query(f"{select} ORDER BY key", query.scope)
        else:
            rows = self._db.query(f"{select} AND key = ?", query.scope, query.key)
        return [Record(key, from_json(value), version) for key, value, version in rows]

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db.transaction():
            if self._db.query("SELECT owner FROM meta")[0][0] != self._owner:
                raise Superseded("Another supervisor has taken over the store.", Cause.UNAVAILABLE)
            yield

    def _put(self, put: PutRecord, now: float) -> int | None:
        found = self.records(GetRecords(put.scope, put.key))
        version = found[0].version if found else 0
        if found and found[0].value == put.value:
            return version  # so a write that is sent twice is no conflict
        if put.expected not in (None, version):
            return None
        self._db.query("DELETE FROM records WHERE scope = ? AND key = ?", put.scope, put.key)
        if put.value is None:
            return 0
        row = put.scope, put.key, version + 1, to_json(put.value).decode(), now
        self._db.query("INSERT INTO records VALUES (?, ?, ?, ?, ?)", *row)
        return version + 1

    def _number(self, job: Job, *, is_new: bool) -> int:
        if job.id not in self._numbers:
            if is_new:
                self._last_number = self._numbers[job.id] = self._last_number + 1
            else:
                rows = self._db.query("SELECT number FROM jobs WHERE id = ?", job.id)
                self._numbers[job.id] = rows[0][0]
        return self._numbers[job.id]


def _encode(number: int, event: Event, blobs: list[Row]) -> Row:
    serializer = _SERIALIZERS[type(event)]
    data, digest = serializer.to_json(event, exclude_none=True), None
    if len(data) >= BLOB_BYTES and event.value is not None:
        value = to_json(event.value)
        digest = hashlib.sha256(value).hexdigest()
        blobs.append((number, digest, value.decode()))
        data = serializer.to_json(replace(event, value=None), exclude_none=True)
    return number, event.seq, event.task, event.kind, data.decode(), digest


def _job_row(number: int, job: Job) -> Row:
    status = status_of(job)
    status.output = None  # it is in the log
    data = _STATUS.dump_json(status).decode()
    keys = number, job.id, status.caller, status.context_id
    return *keys, job.state.value, job.updated, job.confidence, data


def _decode(row: Row) -> Event:
    event = EVENT.validate_json(row[1])
    if row[2] is not None:
        event.value = from_json(row[2])
    return event
