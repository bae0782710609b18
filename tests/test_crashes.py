"""Nothing lost and nothing repeated, with real processes killed."""

import asyncio
import contextlib
import resource
import signal
import sqlite3
import threading

import pytest

from shoal import ShoalError
from shoal.serve.state_folder import StateFolder
from shoal.testing import call
from tests.harness import Served, copy_team, outcome, reaches, send, unique, until

pytestmark = pytest.mark.full

LEASE_S = 4


@pytest.fixture(scope="module")
def depot(tmp_path_factory, model_urls):
    with Served(copy_team("depot", tmp_path_factory.mktemp("crashes")), env=model_urls) as served:
        yield served


@pytest.fixture
async def team(depot):
    async with depot.connect() as client:
        yield client


def supervisor(depot):
    [process] = depot.processes("ray::SupervisorActor")
    return process


def porter(depot):
    [process] = depot.replicas("porter")
    return process


def steps(depot, job):
    return [line.split()[0] for line in depot.lines(job.id)]


async def held_errand(team, depot, step, to="porter"):
    """A job in the middle of a step, and the gate that lets the step end."""
    job = await team.submit(f"errand {step} {(gate := unique())}", to=to)
    await until(lambda: step in steps(depot, job))
    return job, gate


def stored_bytes(depot):
    path = StateFolder.of(depot.folder).store
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as store:
        pages, free, size = (
            store.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


async def test_a_killed_replica_repeats_only_what_is_repeatable(team, depot, model):
    looking, look_gate = await held_errand(team, depot, "look")
    told, _ = await held_errand(team, depot, "pay")
    repeated, pay_gate = await held_errand(team, depot, "pay")
    porter(depot).kill()
    depot.open_gate(look_gate)
    depot.open_gate(pay_gate)
    assert await looking.result() == ["ok", "look"]
    assert steps(depot, looking) == ["first", "look", "look", "last"]

    for job in (told, repeated):
        [question] = (await job.wait()).questions
        assert question.kind == "unknown-outcome" and steps(depot, job) == ["first", "pay"]
    await told.answer("it was paid")
    assert await told.result() == ["ok", "it was paid"]
    assert steps(depot, told) == ["first", "pay", "last"]
    await repeated.approve()
    assert await repeated.result() == ["ok", "pay"]
    _, first_try, second_try, _ = depot.lines(repeated.id)
    assert first_try == second_try  # the idempotency key
    assert len(model.requests) == 3


async def test_a_model_agent_resumes_at_its_last_recorded_turn(team, depot, model):
    killed = threading.Event()

    async def script(request):
        while request.turn == 2 and not killed.is_set():
            await asyncio.sleep(0.02)
        return call("weigh", parcel=request.turn) if request.turn < 3 else "done"

    model.script, tokens = script, model.tokens
    job = await team.submit("Weigh them.", to="clerk")
    await until(lambda: len(model.requests) == 3)
    [clerk] = depot.replicas("clerk")
    clerk.kill()
    killed.set()
    assert await job.result() == "done"
    assert [request.turn for request in model.requests] == [0, 1, 2, 2, 3]
    assert (await job.status()).usage.tokens > model.tokens - tokens  # by the reservation


async def test_a_side_effect_in_flight_outlives_the_supervisor_and_the_ingress(team, depot, model):
    job, gate = await held_errand(team, depot, "pay")
    result = asyncio.ensure_future(job.result())
    supervisor(depot).kill()
    for ingress in depot.replicas("shoal.ingress"):
        ingress.kill()
    depot.open_gate(gate)
    assert await result == ["ok", "pay"]
    assert steps(depot, job) == ["first", "pay", "last"] and len(model.requests) == 1


async def test_a_restarted_supervisor_waits_out_no_dead_replicas_lease(tmp_path, model_urls):
    folder = copy_team("depot", tmp_path)
    file = folder / "team.yaml"
    file.write_text(file.read_text().replace(f"lease: {LEASE_S}s", "lease: 1h"))
    with Served(folder, env=model_urls) as depot:
        async with depot.connect() as team:
            job = await team.submit(f"linger {(gate := unique())}", to="porter")
            await until(lambda: depot.lines(job.id))
            for process in (supervisor(depot), porter(depot)):
                process.kill()
            await until(lambda: len(depot.lines(job.id)) == 2)
            depot.open_gate(gate)
            assert await job.result() == "alive"


async def test_every_process_dies_in_the_middle_of_a_workflow(team, depot, model):
    job, gate = await held_errand(team, depot, "look", to="route")
    asking = await team.submit("call call refunds 1 2 3", to="porter")
    questions = (await reaches(asking, running=False, state="input-required")).questions
    ids = {question.detail["arguments"]["amount"]: question.id for question in questions}
    await asking.reject("too much", question=ids[3])
    fresh = await asyncio.gather(*(team.submit(f"linger {gate}", to="porter") for _ in range(20)))

    depot.kill_all()
    depot.open_gate(gate)
    await asyncio.to_thread(depot.start)

    assert await job.result() == "after"
    assert steps(depot, job) == ["before", "first", "look", "look", "last", "after"]
    assert len(model.requests) == 1
    assert await asyncio.gather(*(it.result() for it in fresh)) == ["alive"] * 20
    with pytest.raises(ShoalError, match="which question"):
        await asking.approve()
    await asking.approve({"tag": asking.id, "amount": 20}, question=ids[2])
    with pytest.raises(ShoalError, match="not open"):
        await asking.approve(question=ids[2])
    await asking.approve(question=ids[1])
    refused = "A person rejected this: too much"
    assert await asking.result() == ["refunded 1", "refunded 20", refused]
    assert sorted(depot.lines(asking.id)) == ["before", "refunded 1", "refunded 20"]


async def test_a_frozen_worker_that_wakes_records_nothing_and_starts_nothing(team, depot, model):
    job, gate = await held_errand(team, depot, "pay")

    async def has_lost_its_lease():
        return (await job.detail()).tasks[0].state != "running"

    frozen = porter(depot)
    frozen.suspend()
    try:
        await until(has_lost_its_lease)
        depot.open_gate(gate)
    finally:
        send(frozen, signal.SIGCONT)
    [question] = (await job.wait()).questions
    assert "may yet land" in question.text and steps(depot, job) == ["first", "pay"]
    await job.answer("by hand")
    assert await job.result() == ["ok", "by hand"]
    assert steps(depot, job) == ["first", "pay", "last"]
    reasons = [it.reason async for it in job.events() if it.kind == "released"]
    assert reasons[0] == "lease-lost"  # silent, but not taken for dead


async def test_a_worker_that_blocks_for_five_leases_keeps_its_task(team, depot):
    job = await team.submit(f"stall {5 * LEASE_S}", to="porter")
    assert (await job.wait()).state == "completed"
    assert depot.lines(job.id) == ["stall"] and (await job.detail()).tasks[0].attempts == 1


async def test_a_task_that_kills_its_worker_fails_alone(team, depot):
    bystander = await team.submit(f"linger {(gate := unique())}", to="porter")
    await until(lambda: depot.lines(bystander.id))
    poison = await team.submit("poison", to="porter")

    async def runs_without_the_poison():
        guilty, innocent = [(await job.detail()).tasks[0] for job in (poison, bystander)]
        return guilty.state != "running" and innocent.state == "running" and innocent.attempts > 2

    await until(runs_without_the_poison)
    depot.open_gate(gate)
    assert (await poison.wait()).error.cause == "crashed"
    assert await bystander.result() == "alive"


async def test_a_full_disk_acknowledges_nothing_and_loses_nothing(team, depot, model):
    job, gate = await held_errand(team, depot, "pay")
    process, message = supervisor(depot), unique()
    limit = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (1, limit[1]))  # no file of its can be written
    try:
        depot.open_gate(gate)
        body = {"text": "stamp new", "to": "porter", "context_id": message}
        with pytest.raises(ShoalError, match="store") as refusal:
            await team.wire.request("POST", "/api/jobs", body)
        assert refusal.value.cause == "unavailable"
        assert steps(depot, job) == ["first", "pay"]
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, limit)
    assert await job.result() == ["ok", "pay"]
    assert steps(depot, job) == ["first", "pay", "last"]
    assert (await team.jobs(context_id=message)).jobs == []


async def test_a_step_that_reports_a_cancellation_is_not_run_again(team, depot):
    job = await team.submit("jilted", to="porter")
    assert "supplier canceled" in (await job.wait()).error.message
    assert depot.lines(job.id) == ["order"]


async def test_storage_grows_in_line_with_turns(team, depot, model):
    async def bytes_for(turns):
        model.script = lambda it: call("weigh", parcel=it.turn) if it.turn < turns else "done"
        before = stored_bytes(depot)
        assert (await outcome(team, "Weigh them.", to="clerk")).output == "done"
        return stored_bytes(depot) - before

    assert await bytes_for(400) <= 2.2 * await bytes_for(200)


async def test_a_large_result_is_stored_once(team, depot):
    before = stored_bytes(depot)
    assert len((await outcome(team, "call call bulk 10", to="porter")).output) == 10**7
    assert 10**7 < stored_bytes(depot) - before < 1.1 * 10**7


async def test_outputs_too_large_to_gather_fail_their_job_by_name(team):
    done = await outcome(team, to="haul", input=["bulk 17", "bulk 17"])
    assert "cannot be gathered" in done.error.message and "32 MB" in done.error.message


async def test_hundreds_of_questions_each_get_their_own_answer(team):
    job = await team.submit("survey 250", to="porter")
    assert len((await reaches(job, state="input-required", running=False)).questions) == 50
    for question in reversed((await job.detail()).questions):
        await job.answer(int(question.text), question=question.id)
    assert await job.result() == list(range(250))


async def test_a_deadline_does_not_run_while_the_first_replica_starts(team):
    job = await team.submit("stamp late", to="reserve", timeout=0.5)
    events = [event.kind async for event in job.events()]
    assert "started" in events


async def test_prune_removes_finished_jobs_and_no_others(team, depot):
    done = await outcome(team, "bulk 1", to="porter")
    waiting = await team.submit("refunds 1", to="porter")
    await waiting.wait()
    assert await team.prune("1h") == 0
    before = stored_bytes(depot)
    await until(lambda: team.prune("1ms"))
    await team.prune("1ms")
    assert stored_bytes(depot) < before - 0.9 * 10**6
    with pytest.raises(ShoalError, match="no job"):
        await team.job(done.id).status()
    await waiting.approve()
    assert await waiting.result() == ["refunded 1"]
