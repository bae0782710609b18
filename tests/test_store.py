"""What a store keeps and finds, the same in both databases."""

import os
import random
import subprocess
import sys
from contextlib import closing

import pytest

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.work import JobState, Outcome
from shoal.actors.supervisor import listing
from shoal.actors.supervisor.copying import back_up
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.schema import contents
from tests.harness import cli
from tests.stores import Desk, submission

ODD = "nul\0 'quote\" \\u0000 %s ? _ 鱼 🐟 \u2028"
BROKE = Failure(Cause.FAILED, "It broke.")


@pytest.fixture
def desk(location):
    with Desk(location) as desk:
        yield desk


def test_unfinished_jobs_resume_and_finished_ones_keep_their_output(location):
    large = "x" * 100_000
    with Desk(location) as desk:
        desk.run("done", large)
        desk.start("open")
        desk.call("open", "orders.list", large, Outcome(large))
        log = desk.store.events("open")
    with Desk(location) as desk:
        assert list(desk.supervisor.scheduler.jobs) == ["open"]
        assert desk.store.events("open")[: len(log)] == log
        assert desk.store.events("open", after=2, limit=2) == log[2:4]
        assert desk.ask(q.GetStatus("done", None)).output == large
        assert desk.database.query("SELECT COUNT(*) FROM blobs") == [(2,)]  # one for each job


def test_odd_characters_come_back_as_they_were(desk):
    desk.start(ODD, caller=ODD, context=ODD, text=ODD)
    long_name = ODD + random.Random(1).randbytes(5000).hex()
    desk.call(ODD, long_name, {ODD: ODD}, Outcome(ODD))
    desk.ask(q.PutRecord(ODD, ODD, ODD))
    desk.finish(ODD, ODD)
    assert desk.ids(owner=ODD, context_id=ODD, called=ODD) == [ODD]
    assert desk.start(ODD).output == ODD
    [call] = desk.ask(q.ListCalls(ODD, ODD, name=long_name)).calls
    assert (call.job, call.caller, call.name, call.arguments) == (ODD, ODD, long_name, {ODD: ODD})
    assert desk.ask(q.GetRecords(ODD)) == [q.Record(ODD, ODD, 1)]


@pytest.mark.parametrize("few", [0, 5000])
def test_pages_agree_with_a_plain_filter(desk, monkeypatch, few):
    monkeypatch.setattr(listing, "FEW_JOBS", few)
    pick = random.Random(7).choice
    ids = [f"job-{n}" for n in range(24)]
    for id in ids:
        desk.start(id, to=pick(["clerk", "porter"]), caller=pick("ab"), context=pick("xyz"))
    for id in random.Random(8).sample(ids, 18):
        desk.finish(id, error=pick([None, BROKE, Failure(Cause.REFUSED, "No.")]))
    desk.ask(q.Retry(desk.ids(state=JobState.FAILED)[0], None))
    jobs = [desk.store.status(id) for id in reversed(ids)]
    tests = {
        "owner": (["a", "nobody"], lambda job, it: job.caller == it),
        "to": (["clerk", "porter"], lambda job, it: job.to == it),
        "context_id": (["x"], lambda job, it: job.context_id == it),
        "state": (list(JobState), lambda job, it: job.state is it),
        "states": ([(JobState.WORKING, JobState.FAILED)], lambda job, it: job.state in it),
        "refused": ([True, False], lambda job, it: it == (job.error not in (None, BROKE))),
        "updated_after": ([job.updated for job in jobs], lambda job, it: job.updated >= it),
    }
    for _ in range(60):
        given = {name: pick(tests[name][0]) for name in {pick(list(tests)) for _ in range(2)}}
        expected = [job for job in jobs if all(tests[n][1](job, it) for n, it in given.items())]
        if by_update := pick([True, False]):
            expected.sort(key=lambda job: -job.updated)
        found, before = [], None
        while not found or before:
            page = desk.ask(q.ListJobs(**given, by_update=by_update, before=before, limit=5))
            assert page.total == (len(expected) if by_update else None)
            found, before = [*found, page.jobs], page.next
        assert [job.id for page in found for job in page] == [job.id for job in expected], given


def test_any_time_can_be_asked_about(desk):
    desk.start("job")
    assert (desk.ids(updated_after=-1e308), desk.ids(updated_after=1e308)) == (["job"], [])


def test_a_cursor_holds_among_jobs_that_changed_together(desk):
    desk.send("door", *(q.Ask(n, submission(f"job-{n}")) for n in range(6)))
    first = desk.ask(q.ListJobs(by_update=True, limit=3))
    desk.finish(first.jobs[1].id)
    desk.start("later")
    rest = desk.ids(by_update=True, before=first.next)
    assert sorted([job.id for job in first.jobs] + rest) == [f"job-{n}" for n in range(6)]


def test_calls_are_found_by_job_agent_name_kind_and_caller(desk):
    desk.start("one")
    desk.start("two", to="porter", caller="bob")
    desk.call("one", "skill:a_b/c@1", kind="step", outcome=Outcome("loaded"))
    desk.call("two", "orders.list", {"limit": 1}, Outcome(error=BROKE))
    desk.call("one", "orders.list", {"limit": 2})

    def found(**filters):
        return [(it.job, it.name) for it in desk.ask(q.ListCalls(**filters)).calls]

    in_flight, failed, loaded = desk.ask(q.ListCalls()).calls
    assert (in_flight.arguments, in_flight.ended) == ({"limit": 2}, None)
    assert (failed.agent, failed.caller, failed.error) == ("porter", "bob", BROKE)
    assert (loaded.outcome, loaded.ended) == ("loaded", loaded.at + 1)
    assert found(agent="porter") == found(owner="bob") == [("two", "orders.list")]
    assert found(job="one", name="orders.list") == [("one", "orders.list")]
    assert found(job="one", owner="bob") == []
    older = desk.ask(q.ListCalls(limit=2)).next
    assert found(kind="step") == found(before=older) == [("one", "skill:a_b/c@1")]
    assert desk.ids(called="skill:a_b/c@") == ["one"]
    assert desk.ids(called="orders.list") == ["two", "one"]
    assert desk.ids(called="skill:%") == desk.ids(called="Orders") == []


def test_a_record_is_written_only_at_the_expected_version(desk):
    assert desk.ask(q.PutRecord("notes", "a", 1, expected=0)) == 1
    assert desk.ask(q.PutRecord("notes", "a", 1, expected=0)) == 1
    with pytest.raises(ShoalError, match="changed by someone else"):
        desk.ask(q.PutRecord("notes", "a", True, expected=0))
    assert desk.ask(q.PutRecord("notes", "a", None)) == 0
    assert desk.ask(q.GetRecords("notes")) == []
    longest = random.Random(1).randbytes(1295).hex()
    assert desk.ask(q.PutRecord("notes", longest, 1)) == 1
    with pytest.raises(ShoalError, match="at most 2600 bytes"):
        q.PutRecord("notes", longest * 2, 1)


def test_records_are_listed_whole_or_by_prefix(desk):
    keys = ["a", "a/b", "a0", "\U0010ffff"]
    for key in keys:
        desk.ask(q.PutRecord("notes", key, 1))
    assert [it.key for it in desk.ask(q.GetRecords("notes"))] == keys
    assert [it.key for it in desk.ask(q.GetRecords("notes", prefix="a/"))] == ["a/b"]


def test_pruning_leaves_nothing_of_a_finished_job_and_all_of_a_live_one(desk):
    def sizes():
        tables = contents(desk.database)
        return [desk.database.query(f"SELECT COUNT(*) FROM {table}") for table in tables]

    desk.start("job-10")
    desk.ask(q.PutRecord("job-10", "file", 1))
    before = sizes()
    desk.start("job-1")
    desk.call("job-1", "orders.list", "x" * 5000, Outcome())
    for scope in ("job-1", "job-1/skills", "cache:step"):
        desk.ask(q.PutRecord(scope, "key", 1))
    desk.finish("job-1")
    assert desk.ask(q.Prune(desk.now)) == 0
    assert desk.ask(q.Prune(float("inf"))) == 1
    assert sizes() == before
    assert desk.store.count_jobs() == {JobState.WORKING: 1}


def test_any_number_of_ids_can_be_looked_up(desk):
    desk.start("69999")
    assert desk.store.known([str(n) for n in range(70_000)]) == {"69999"}


def test_a_backup_of_a_live_store_has_its_unfinished_jobs_paused(desk, tmp_path, location):
    desk.run("done", ODD * 1000)
    desk.start("open")
    file = tmp_path / "backups" / "monday.db"
    file.parent.mkdir()
    with closing(open_database(location)) as source:
        assert back_up(source, file) == 2
        with pytest.raises(ShoalError, match="exists already"):
            back_up(source, file)
    desk.finish("open")
    assert list(file.parent.iterdir()) == [file]
    assert file.stat().st_mode & 0o777 == 0o600
    with Desk(str(file)) as restored:
        assert restored.ask(q.GetStatus("done", None)).output == ODD * 1000
        assert restored.store.count_jobs() == {JobState.COMPLETED: 1, JobState.PAUSED: 1}
        assert restored.leases == {}
        restored.ask(q.Pause("open", None, False))
        restored.load()
        restored.finish("open")
        assert restored.store.count_jobs() == {JobState.COMPLETED: 2}


@pytest.mark.full
def test_a_read_only_file_is_reported(tmp_path):
    Desk(str(tmp_path / "shoal.db")).store.close()
    (tmp_path / "shoal.db").chmod(0o444)
    tmp_path.chmod(0o755)
    code = "from shoal.actors.supervisor.ownership import *; check_vacant('shoal.db', 'depot')"
    plain_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*plain_user, sys.executable, "-c", code]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "shoal.db cannot be used: it, or its folder, is read-only." in result.stderr


@pytest.mark.full
def test_the_command_line_moves_a_store_and_restores_a_backup(tmp_path, postgres):
    def store(*arguments):
        result = cli("store", *arguments, cwd=tmp_path)
        return result.stdout + result.stderr

    first, second, file = postgres.new_database(), postgres.new_database(), ".shoal/shoal.db"
    assert "There is no store" in store("backup", "none.db")
    (tmp_path / ".shoal").mkdir()
    with Desk(str(tmp_path / file)) as desk:
        desk.run("done", ODD * 1000)
        desk.start("open")
        desk.call("open", "orders.list", outcome=Outcome(1))
    assert "Copied and verified 2 jobs" in store("move", first)
    with pytest.raises(ShoalError, match="was moved"):
        Desk(str(tmp_path / file))
    assert "was moved" in store("backup", "stale.db")
    assert "was moved" in store("restore", file, second)
    assert "Backed up 2 jobs" in store("backup", "monday.db", "--store", first)
    assert "used already" in store("restore", "monday.db", first)
    assert "Copied and verified 2 jobs" in store("restore", "monday.db", second)
    with Desk(first) as desk:
        assert desk.ids(state=JobState.WORKING) == ["open"]
    with Desk(second) as desk:
        assert desk.ids(state=JobState.PAUSED) == ["open"]
        desk.ask(q.Pause("open", None, False))
        desk.finish("open")
        assert desk.ask(q.GetStatus("done", None)).output == ODD * 1000
        assert desk.ids(called="orders.") == ["open"]
