"""Pages of jobs and of calls.

Each query is steered to the index that narrows it most: written as `column || ''` or
`column + 0`, the other columns are out of the planner's reach.
"""

import itertools
from collections.abc import Iterator, Sequence

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import CallPage, CallRecord, JobPage, ListCalls, ListJobs
from shoal.actors.spec.work import JobState
from shoal.actors.supervisor.database import Database, Row
from shoal.actors.supervisor.rows import (
    REFUSED,
    RUNS,
    STAMPS_PER_S,
    STATUS,
    decode,
    escape,
    indexed,
    job_state,
    marks,
    starting_with,
    unescape,
)

MAX_PAGE = 10_000
FEW_JOBS = 5000
"""So few are quicker to sort than to look for among all the others."""
RUNS_AT_ONCE = 8

Filters = dict[str, tuple[object, ...]]
"""Conditions, with their parameters."""


def list_jobs(database: Database, query: ListJobs) -> JobPage:
    _check_limit(query.limit)
    rows: list[Row] = []
    total = 0
    # One state at a time, since an index gives each one's jobs in order.
    for state in _states(query):
        columns = _given(caller=query.owner, target=query.to, state=state)
        if tally := _tally(database, columns):
            filters, order = _plan(database, query, columns)
            if (query.counted or query.by_update) and _other_filters(query):
                tally = _select(database, "SELECT COUNT(*) FROM jobs", filters)[0][0]
            total += tally
            if query.before is not None:
                filters[f"{order} < ?"] = (query.before,)
            tail = f"ORDER BY {order} DESC LIMIT {query.limit + 1:d}"
            rows += _select(database, f"SELECT {order}, status FROM jobs", filters, tail)
    page = sorted(rows, key=lambda row: -row[0])[: query.limit]
    jobs = [STATUS.validate_json(status) for _, status in page]
    return JobPage(jobs, _next(rows, page), total if query.counted or query.by_update else None)


def stamp_of(time: float) -> int:
    """Within what a column can hold, whatever time a caller names."""
    return int(max(-(2**62), min(time * STAMPS_PER_S, 2**62)))


def _states(query: ListJobs) -> Sequence[str | None]:
    if query.state is None and query.states is None and query.refused is None:
        return [None]
    return [
        state
        for state in (*(it.value for it in JobState), REFUSED)
        if query.state in (None, job_state(state))
        if query.states is None or job_state(state) in query.states
        if query.refused in (None, state == REFUSED)
    ]


def _plan(database: Database, query: ListJobs, columns: dict[str, str]) -> tuple[Filters, str]:
    """The conditions, and what to order by."""
    sizes = {column: _tally(database, {column: value}) for column, value in columns.items()}
    lead = min(sizes, key=sizes.__getitem__, default=None)
    few = lead is not None and sizes[lead] <= FEW_JOBS
    if query.context_id is not None or query.called is not None:
        lead, few = None, True
    elif not few and (query.by_update or query.updated_after or query.confidence_below is not None):
        lead = None
    if query.by_update:
        order = "stamp + 0" if few else "stamp"
    else:
        order = "number + 0" if query.updated_after and not few else "number"
    return _equal(columns, lead) | _other_filters(query), order


def list_calls(database: Database, query: ListCalls) -> CallPage:
    _check_limit(query.limit)
    given = _given(name=query.name, agent=query.agent)
    if query.name is not None:
        given["name"] = indexed(query.name)
    filters = _equal(given, next(iter(given), None) if query.job is None else None)
    filters |= _equal(_given(kind=query.kind, caller=query.owner), None)
    order = "calls.number"
    if query.job is not None:
        filters["job = (SELECT number FROM jobs WHERE id = ?)"] = (escape(query.job),)
    elif query.owner is not None and _tally(database, _given(caller=query.owner)) <= FEW_JOBS:
        owned = database.query("SELECT number FROM jobs WHERE caller = ?", escape(query.owner))
        if not owned:
            return CallPage([], None)
        filters = _equal(given | _given(kind=query.kind), None)
        filters[f"job IN ({marks(owned)})"] = tuple(number for (number,) in owned)
        order = "calls.number + 0"
    if query.before is not None:
        filters[f"{order} < ?"] = (query.before,)
    rows = _select(
        database,
        "SELECT calls.number, job, seq, id, agent, caller"
        " FROM calls CROSS JOIN jobs",  # in SQLite, CROSS keeps the tables in this order
        {"jobs.number = job + 0": (), **filters},
        f"ORDER BY {order} DESC LIMIT {query.limit + 1:d}",
    )
    page = rows[: query.limit]
    calls: dict[int, CallRecord] = {}
    for job, wanted in itertools.groupby(sorted(page, key=lambda row: row[1]), lambda row: row[1]):
        calls.update(_read_calls(database, job, {row[2]: row for row in wanted}))
    return CallPage([calls[row[0]] for row in page], _next(rows, page))


def _read_calls(
    database: Database, job: int, wanted: dict[int, Row]
) -> Iterator[tuple[int, CallRecord]]:
    """Reads the job's log from the first of these calls to the last of their ends."""
    in_flight: dict[tuple[int, str], CallRecord] = {}
    for event in _log_from(database, job, min(wanted)):
        if isinstance(event, ev.Began):
            call = event.call
            in_flight.pop((event.task, call.key), None)
            if row := wanted.pop(event.seq, None):
                id, agent, caller = map(unescape, row[3:])
                record = in_flight[event.task, call.key] = CallRecord(
                    id, event.task, agent, caller, call.kind, call.name, event.value, event.at
                )
                yield row[0], record
        elif isinstance(event, ev.Ended) and (it := in_flight.pop((event.task, event.key), None)):
            it.ended, it.outcome, it.error = event.at, event.value, event.error
        if not wanted and not in_flight:
            return


def _log_from(database: Database, job: int, seq: int) -> Iterator[ev.Event]:
    sql = f"{RUNS} WHERE events.job = ? AND seq >= ? ORDER BY seq LIMIT {RUNS_AT_ONCE}"
    while rows := database.query(sql, job, seq):
        for event in decode(rows):
            seq = event.seq + 1
            yield event


def _other_filters(query: ListJobs) -> Filters:
    filters: Filters = {}
    if query.context_id is not None:
        filters["context_id = ?"] = (escape(query.context_id),)
    if query.confidence_below is not None:
        filters["confidence < ?"] = (query.confidence_below,)
    if (since := query.updated_after) is not None:
        stamp = "stamp" if query.context_id is None else "stamp + 0"
        filters[f"{stamp} >= ? AND updated >= ?"] = stamp_of(since), since
    if query.called is not None:
        callers = "SELECT job FROM calls WHERE name >= ? AND name < ?"
        filters[f"number IN ({callers})"] = starting_with(indexed(query.called))
    return filters


def _given(**columns: str | None) -> dict[str, str]:
    return {column: escape(value) for column, value in columns.items() if value is not None}


def _equal(columns: dict[str, str], lead: str | None) -> Filters:
    return {
        f"{column} = ?" if column == lead else f"{column} || '' = ?": (value,)
        for column, value in columns.items()
    }


def _tally(database: Database, columns: dict[str, str]) -> int:
    filters: Filters = {f"{column} = ?": (value,) for column, value in columns.items()}
    return int(_select(database, "SELECT SUM(jobs) FROM tallies", filters)[0][0] or 0)


def _select(database: Database, head: str, filters: Filters, tail: str = "") -> list[Row]:
    where = " AND ".join(filters) or "TRUE"
    return database.query(f"{head} WHERE {where} {tail}", *itertools.chain(*filters.values()))


def _next(rows: list[Row], page: list[Row]) -> int | None:
    return page[-1][0] if len(rows) > len(page) else None


def _check_limit(limit: int) -> None:
    if not 1 <= limit <= MAX_PAGE:
        raise ShoalError(f"A page holds from 1 to {MAX_PAGE} entries.", Cause.INVALID)
