"""Every release's store opens and resumes, with no recorded call made again.

If a change fails here, it needs a migration. `python -m tests.releases` is only for a new release.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import shoal
from shoal.actors.supervisor.copying import copy_store
from shoal.actors.supervisor.database import is_postgres, open_database
from shoal.actors.supervisor.schema import migrate, version_of
from shoal.testing import ScriptedModel
from tests.harness import PATIENCE_S, Served, outcome
from tests.releases.jobs import GOAL, JOBS, TOKEN, script, submit
from tests.studio import is_planner

RELEASES = sorted(it.parent for it in (Path(__file__).parent / "releases").glob("*/store.sql"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.name)


def load(release, file):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript((release / "store.sql").read_text(encoding="utf-8"))
    return closing(open_database(str(file)))


@each_release
def test_released_migrations_have_not_changed(release, tmp_path):
    tables = "SELECT sql FROM sqlite_master ORDER BY name"
    with (
        load(release, tmp_path / "old.db") as old,
        closing(open_database(str(tmp_path / "new.db"))) as new,
    ):
        migrate(new, version_of(old))
        assert new.query(tables) == old.query(tables)


@each_release
@pytest.mark.full
async def test_a_released_store_resumes(release, location, tmp_path):
    folder = shutil.copytree(release / "team", tmp_path / "team")
    with load(release, tmp_path / "shoal.db") as file:
        if is_postgres(location):
            with closing(open_database(location)) as database:
                copy_store(file, database)
    (gate := folder / "later.open").touch()
    with (
        ScriptedModel(script(gate)) as model,
        Served(folder, env={"MODEL_URL": model.url, "SHOAL_STORE": location}) as served,
    ):
        async with (
            shoal.connect(served.url, TOKEN, patience=PATIENCE_S) as ann,
            served.connect() as operator,
        ):
            stored = {it.id for it in (await ann.jobs()).jobs}
            jobs = {name: await submit(ann, name) for name in JOBS}
            assert {job.id for job in jobs.values()} == stored
            await check_finished(jobs)
            await check_running(jobs)
            await check_waiting({name: operator.job(job.id) for name, job in jobs.items()})
            assert sorted(served.lines("calls")) == [
                *("looked at errand", "looked at two", "paid twice", "refunded 7", "stamped after")
            ]
            assert [request.turn for request in model.requests] == [2]

            assert (await outcome(ann, "recall", to="porter")).output == {"customer": "Prefers 鱼."}
            assert [it.request for it in await ann.plans()] == [GOAL]
            assert (await outcome(ann, GOAL)).output == "ok"
            assert not any(map(is_planner, model.requests))


async def check_finished(jobs):
    assert await jobs["finished"].result() == "long " * 900
    assert await jobs["finished"].files() == {"report.txt": b"Sent: One fish."}
    assert await jobs["planned"].result() == "ok"
    assert "not yet" in (await jobs["failed"].status()).error.message
    await jobs["failed"].retry()
    assert await output(jobs["failed"]) == "stamped flaky"


async def check_running(jobs):
    assert await output(jobs["model agent"]) == "weighed 1 / Wrote kg.txt."
    assert await output(jobs["python agent"]) == [
        *("stamped errand", "plain step", "ok", "weighed 2", "stamped child"),
        *("Wrote draft.txt.", "looked at errand", "Half done."),
    ]
    assert await output(jobs["workflow"]) == ["stamped one", "looked at two", "stamped three"]


async def check_waiting(jobs):
    async def asking(name, kind):
        assert [it.kind for it in (await jobs[name].wait()).questions] == [kind]
        return jobs[name]

    await (job := await asking("question", "question")).answer("The second.")
    assert await output(job) == ["The first.", "stamped week", "The second."]
    await (job := await asking("approval", "approval")).approve()
    assert await output(job) == ["stamped repay", "refunded 7"]
    await (job := await asking("unknown outcome", "unknown-outcome")).answer("by hand")
    assert await output(job) == ["stamped once", "by hand"]
    await (job := await asking("cut off", "unknown-outcome")).approve()
    assert await output(job) == ["stamped twice", "paid twice"]


async def output(job):
    """Unlike `result`, it does not wait for the answer to a question that should not be there."""
    status = await job.wait()
    assert status.state == "completed", status
    return status.output
