"""Jobs, their logs and records on disk."""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TypeVar

from pydantic_core import from_json, to_json

from shoal.actors.spec.events import Event, Paused
from shoal.actors.spec.queries import (
    CallPage,
    GetRecords,
    JobPage,
    ListCalls,
    ListJobs,
    PutRecord,
    Record,
)
from shoal.actors.spec.work import JobState, JobStatus, TaskState
from shoal.actors.supervisor import listing
from shoal.actors.supervisor.database import RETRY_AFTER_S, Database, Row, StoreDown, open_database
from shoal.actors.supervisor.ownership import Ownership, Superseded
from shoal.actors.supervisor.rows import (
    LIVE,
    RUNS,
    STAMPS_PER_S,
    STATUS,
    decode,
    encode,
    escape,
    indexed,
    job_row,
    job_state,
    marks,
    starting_with,
    unescape,
)
from shoal.actors.supervisor.state import Job

T = TypeVar("T")

JOBS_AT_ONCE = 500

_CHANGES_LISTING = frozenset({"submitted", "moved", "asked", "answered"})


class Store:
    def __init__(self, database: Database) -> None:
        self._db = database
        self.ownership = Ownership(database)
        self._live: dict[str, tuple[int, str]] = {}
        """Each live job's number and stored state. Numbers keep appends close together."""
        self._last_job = self._last_call = self._last_stamp = 0

    def claim(self, team: str | None = None, tenure: str | None = None) -> None:
        self.ownership.claim(team, tenure)

    def load_live(self) -> list[Job]:
        """Comes before the first commit, and again after one that failed."""
        self.ownership.resume()
        self._last_job, self._last_call = (
            self._db.query(f"SELECT MAX(number) FROM {table}")[0][0] or 0
            for table in ("jobs", "calls")
        )
        jobs = self.read_live()
        self._live = {job.id: (number, job.state.value) for number, job in jobs.items()}
        if self._db.query("SELECT is_backup FROM shoal")[0][0]:
            self._pause(jobs.values())
        return list(jobs.values())

    def read_live(self) -> dict[int, Job]:
        """The unfinished jobs, by number."""
        live = f"SELECT number FROM jobs WHERE state IN ({LIVE})"
        return {number: Job.replay(log) for number, log in self._logs(live)}

    def commit(
        self, logs: Mapping[Job, Sequence[Event]], puts: Sequence[PutRecord] = (), now: float = 0
    ) -> list[int | None]:
        """Appends to jobs' logs and writes records, in one transaction.

        Gives each record's new version, or None where it was not at the expected one.
        """
        jobs: list[Row] = []
        runs: list[Row] = []
        blobs: list[Row] = []
        calls: list[Row] = []
        tallies: Counter[Row] = Counter()
        for job, log in logs.items():
            number, stored_state = self._find(job, is_new=log[0].seq == 1)
            encode(number, log, runs, blobs)
            listed = False
            for event in log:
                if event.kind == "began":
                    self._last_call += 1
                    agent, call = indexed(job.tasks[event.task].agent), event.call
                    calls.append(
                        (self._last_call, number, event.seq, agent, call.kind, indexed(call.name))
                    )
                elif event.kind in _CHANGES_LISTING:
                    listed = True
            if listed:
                jobs.append(row := job_row(number, self._stamp(job.updated), job))
                caller, target, state = row[2], row[3], row[5]
                tallies[caller, target, state] += 1
                if stored_state:
                    tallies[caller, target, stored_state] -= 1
                self._live[job.id] = number, state
            if job.state.finished:
                self._live.pop(job.id, None)
        with self.ownership.writing():
            self._db.write(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number)"
                " DO UPDATE SET state = excluded.state, stamp = excluded.stamp,"
                " updated = excluded.updated, confidence = excluded.confidence,"
                " status = excluded.status",
                jobs,
            )
            self._add_to_tallies(tallies)
            self._db.write("INSERT INTO events VALUES (?, ?, ?, ?)", runs)
            self._db.write("INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT DO NOTHING", blobs)
            self._db.write("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)", calls)
            return [self._put(put, now) for put in puts]

    def known(self, ids: Sequence[str]) -> set[str]:
        return {
            unescape(id)
            for some in _batches([escape(id) for id in ids])
            for (id,) in self._db.query(f"SELECT id FROM jobs WHERE id IN ({marks(some)})", *some)
        }

    def status(self, id: str) -> JobStatus | None:
        """As of the job's last change of state or questions."""
        if not (rows := self._db.query("SELECT number, status FROM jobs WHERE id = ?", escape(id))):
            return None
        status = STATUS.validate_json(rows[0][1])
        if status.state is JobState.COMPLETED:
            status.output = next(
                event.value
                for event in self._backwards(rows[0][0], status.cursor)
                if event.kind == "finished" and event.task == 0
                if event.state is TaskState.COMPLETED
            )
        return status

    def events(self, id: str, after: int = 0, limit: int = 2**62) -> list[Event]:
        rows = self._db.query(
            f"{RUNS} WHERE events.job = (SELECT number FROM jobs WHERE id = ?) AND seq > ?"
            " ORDER BY seq LIMIT ?",
            *(escape(id), after, limit),
        )
        return list(itertools.islice((it for it in decode(rows) if it.seq > after), limit))

    def calls_since(self, then: float) -> Iterator[tuple[int, Event]]:
        """The calls of jobs that may have run since then, each with its job's number."""
        running = "SELECT number FROM jobs WHERE state IN ('working', 'input-required', 'paused')"
        recent = f"SELECT number FROM jobs WHERE stamp >= ? UNION ALL {running}"
        for number, log in self._logs(recent, int(then * STAMPS_PER_S)):
            yield from ((number, event) for event in log if event.kind in ("began", "ended"))

    def list_jobs(self, query: ListJobs) -> JobPage:
        return listing.list_jobs(self._db, query)

    def count_jobs(self) -> dict[JobState, int]:
        counts: Counter[JobState] = Counter()
        for state, jobs in self._db.query("SELECT state, jobs FROM tallies WHERE jobs > 0"):
            counts[job_state(state)] += jobs
        return dict(counts)

    def list_calls(self, query: ListCalls) -> CallPage:
        return listing.list_calls(self._db, query)

    def prune(self, before: float) -> int:
        with self.ownership.writing():
            rows = self._db.query(
                "SELECT number, id, caller, target, state FROM jobs"
                f" WHERE stamp < ? AND state NOT IN ({LIVE}) ORDER BY stamp LIMIT {JOBS_AT_ONCE}",
                listing.stamp_of(before),
            )
            numbers = [row[:1] for row in rows]
            self._db.write("DELETE FROM jobs WHERE number = ?", numbers)
            for table in ("events", "blobs", "calls"):
                self._db.write(f"DELETE FROM {table} WHERE job = ?", numbers)
            self._db.write(
                "DELETE FROM records WHERE scope = ? OR (scope >= ? AND scope < ?)",
                [(id, f"{id}/", f"{id}0") for _, id, *_ in rows],  # 0 comes right after /
            )
            self._add_to_tallies({key: -n for key, n in Counter(r[2:] for r in rows).items()})
            if len(rows) < JOBS_AT_ONCE:
                self._db.query("DELETE FROM tallies WHERE jobs = 0")
                self._db.query(
                    "DELETE FROM records WHERE scope >= 'cache:' AND scope < 'cache;'"
                    " AND updated < ?",
                    before,
                )
        return len(rows)

    def records(self, query: GetRecords) -> list[Record]:
        value = "value" if query.values else "'null'"
        select = f"SELECT key, {value}, version FROM records WHERE scope = ?"
        scope = escape(query.scope)
        if query.key is not None:
            rows = self._db.query(f"{select} AND key = ?", scope, escape(query.key))
        elif query.prefix:
            span = starting_with(escape(query.prefix))
            rows = self._db.query(f"{select} AND key >= ? AND key < ? ORDER BY key", scope, *span)
        else:
            rows = self._db.query(f"{select} ORDER BY key", scope)
        return [Record(unescape(key), from_json(value), version) for key, value, version in rows]

    def close(self) -> None:
        self.ownership.release()
        self._db.close()

    def _pause(self, jobs: Iterable[Job]) -> None:
        """A backup's jobs may have gone on after it was made, and must not repeat that unasked."""
        # At the time of its last event, so that no time is put on the job's clock.
        logs = {job: [Paused(seq=job.seq + 1, at=job.updated, value=True)] for job in jobs}
        for job, [paused] in logs.items():
            job.apply(paused)
        self.commit(logs)
        with self.ownership.writing():
            self._db.query("UPDATE shoal SET is_backup = 0")
        if logs:
            message = "The store is a backup, so its %d unfinished job(s) wait for `shoal resume`."
            logging.getLogger(__name__).warning(message, len(logs))

    def _logs(self, numbers: str, *parameters: object) -> Iterator[tuple[int, Iterator[Event]]]:
        """Some jobs at a time, so that the rows of all are never held at once."""
        found = self._db.query(numbers, *parameters)
        for some in _batches(sorted({number for (number,) in found})):
            rows = self._db.query(
                f"{RUNS} WHERE events.job IN ({marks(some)}) ORDER BY events.job, seq", *some
            )
            for number, log in itertools.groupby(rows, key=lambda row: row[0]):
                yield number, decode(log)

    def _backwards(self, number: int, seq: int) -> Iterator[Event]:
        sql = f"{RUNS} WHERE events.job = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
        while run := list(decode(self._db.query(sql, number, seq))):
            yield from reversed(run)
            seq = run[0].seq - 1

    def _find(self, job: Job, *, is_new: bool) -> Row:
        """The job's number, and its state in the store if it is there yet."""
        if is_new:
            self._last_job += 1
            return self._last_job, None
        sql = "SELECT number, state FROM jobs WHERE id = ?"
        return self._live.get(job.id) or self._db.query(sql, escape(job.id))[0]

    def _stamp(self, at: float) -> int:
        """The time in microseconds, made unique so that it can be a page's cursor."""
        self._last_stamp = max(self._last_stamp + 1, int(at * STAMPS_PER_S))
        return self._last_stamp

    def _add_to_tallies(self, changes: Mapping[Row, int]) -> None:
        self._db.write(
            "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (caller, target, state)"
            " DO UPDATE SET jobs = tallies.jobs + excluded.jobs",
            [(*key, change) for key, change in changes.items() if change],
        )

    def _put(self, put: PutRecord, now: float) -> int | None:
        key = escape(put.scope), escape(put.key)
        value = to_json(put.value).decode()
        found = self._db.query("SELECT version, value FROM records WHERE scope=? AND key=?", *key)
        version: int = found[0][0] if found else 0
        if found and found[0][1] == value:
            return version  # so a write that is sent twice is no conflict
        if put.expected not in (None, version):
            return None
        if put.value is None:
            self._db.query("DELETE FROM records WHERE scope = ? AND key = ?", *key)
            return 0
        self._db.query(
            "INSERT INTO records VALUES (?, ?, ?, ?, ?) ON CONFLICT (scope, key) DO UPDATE"
            " SET version = excluded.version, value = excluded.value, updated = excluded.updated",
            *(*key, version + 1, value, now),
        )
        return version + 1


def claim_store(location: str, team: str, tenure: str) -> Store:
    """Waits for a database that is down, since a supervisor that fails to start stays dead."""
    waiting = False
    while True:
        try:
            with ExitStack() as undo:
                store = undo.enter_context(closing(Store(open_database(location))))
                store.claim(team, tenure)
                undo.pop_all()
                return store
        except Superseded:
            raise
        except StoreDown as error:
            if not waiting:
                logging.getLogger(__name__).warning("%s Waiting for it.", error)
            waiting = True
            time.sleep(RETRY_AFTER_S)


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """A statement takes a limited number of parameters."""
    return (items[start : start + JOBS_AT_ONCE] for start in range(0, len(items), JOBS_AT_ONCE))
