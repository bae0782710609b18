"""Reads and restarts do not look through finished jobs. Work is counted, not timed."""

import pytest

from shoal.actors.spec import queries as q
from shoal.actors.spec.work import JobState, Outcome
from tests.stores import Desk

HISTORY = 20_000
MOST_ROWS = 500
STEPS_PER_ROW = 10
"""Of SQLite's virtual machine."""


def repeat_job(database, times):
    """Copies the store's only job, so that the copies are the newest."""
    series = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {times})"
    copies = {
        "jobs": "100 + i, 'copy-' || i, caller, target, 'copy-' || i, state, stamp + 1000000000"
        " + i, updated + 1000, confidence, status FROM n, jobs WHERE number = 1",
        "events": "100 + i, seq, data, blob FROM n, events WHERE job = 1",
        "calls": "100 + i, 100 + i, seq, agent, kind, name FROM n, calls WHERE job = 1",
    }
    with database.transaction():
        for table, rows in copies.items():
            database.query(f"{series} INSERT INTO {table} SELECT {rows}")
        database.query(
            "UPDATE tallies SET jobs = jobs + ? WHERE caller = 'ann' AND state = 'completed'", times
        )


def rows_read(database, sql, parameters):
    if database.shared:
        [([plan],)] = database.query(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", *parameters)
        return rows_in(plan["Plan"])
    steps = []
    database._connection.set_progress_handler(lambda: steps.append(1), STEPS_PER_ROW)
    database.query(sql, *parameters)
    database._connection.set_progress_handler(None, 0)
    return len(steps)


def rows_in(node):
    rows = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * node["Actual Loops"]
    return max([rows, *map(rows_in, node.get("Plans", []))])


@pytest.mark.parametrize("analyzed", [False, True])
def test_no_query_reads_the_history(location, monkeypatch, analyzed):
    with Desk(location) as desk:
        desk.start("common")
        desk.call("common", "orders.list", outcome=Outcome())
        desk.finish("common")
        desk.start("rare", to="porter", caller="bob")
        desk.call("rare", "skill:rare@1", outcome=Outcome())
        desk.finish("rare")
        desk.start("live")
        repeat_job(desk.database, HISTORY)
        if analyzed:
            desk.database.query("ANALYZE")

        asked, query = [], desk.database.query
        with monkeypatch.context() as patch:
            patch.setattr(desk.database, "query", lambda *it: asked.append(it) or query(*it))
            desk.load()
            list(desk.store.calls_since(9000))
            desk.store.count_jobs()
            desk.store.known(["rare", "new"])
            for filters in (
                {},
                {"owner": "ann"},
                {"owner": "bob"},
                {"owner": "nobody"},
                {"to": "porter"},
                {"owner": "ann", "to": "porter"},
                {"state": JobState.COMPLETED},
                {"owner": "ann", "state": JobState.WORKING},
                {"owner": "ann", "state": JobState.COMPLETED, "context_id": "common"},
                {"states": (JobState.FAILED, JobState.COMPLETED)},
                {"owner": "ann", "updated_after": 9000},
                {"confidence_below": 0.5},
                {"called": "skill:rare@"},
            ):
                desk.ask(q.ListJobs(**filters, limit=10))
                desk.ask(q.ListJobs(**filters, limit=10, by_update=True))
            desk.ask(q.ListJobs(before=HISTORY // 2))
            for filters in ({}, {"job": "common"}, {"agent": "porter"}, {"name": "skill:rare@1"}):
                desk.ask(q.ListCalls(**filters, limit=10))
            for owner in ("ann", "bob", "nobody"):
                desk.ask(q.ListCalls(owner, limit=10))
            desk.ask(q.ListCalls("ann", "common", "clerk", "orders.list"))
            desk.ask(q.ListCalls(name="orders.list", before=HISTORY // 2, limit=10))
            for kind in (q.GetStatus, q.GetDetail, q.GetHistory):
                desk.ask(kind("common", None))
            desk.ask(q.Prune(0))

        selects = {it for it in asked if it[0].lstrip().startswith("SELECT") and "pg_" not in it[0]}
        work = {it: rows_read(desk.database, it[0], it[1:]) for it in selects}
        assert {it: rows for it, rows in work.items() if rows > MOST_ROWS} == {}
        assert rows_read(desk.database, "SELECT MAX(updated) FROM jobs", ()) > MOST_ROWS
