"""Nothing overspent, as counted by the model servers themselves."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import httpx
import pytest

from shoal.testing import Answer, Fault, ScriptedModel, call
from tests.harness import Served, copy_team, outcome, reaches, unique, until

pytestmark = pytest.mark.full

LIMITS = {
    "default": {},
    "by_request": {"requests_per_minute": 200, "tokens_per_minute": 100_000},
    "by_token": {"requests_per_minute": 1000, "tokens_per_minute": 40_000},
    "shaky": {},
    "brittle": {},
}
WHOLE_REPLY = Answer("ok", output_tokens=100, latency=0.05)


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(ScriptedModel(**it)) for name, it in LIMITS.items()}


@pytest.fixture
def models(servers):
    for server in servers.values():
        server.script = lambda request: "ok"
        server.requests.clear()
        server.tokens = server.peak_concurrency = 0
    return SimpleNamespace(**servers)


@pytest.fixture(scope="module")
def mill(tmp_path_factory, servers):
    urls = {f"{name.upper()}_URL": server.url for name, server in servers.items()}
    with Served(copy_team("mill", tmp_path_factory.mktemp("quotas")), env=urls) as served:
        yield served


@pytest.fixture
async def team(mill):
    async with mill.connect() as client:
        yield client


async def workers_of(job):
    return {task.worker for task in (await job.detail()).tasks[1:]}


async def test_the_team_runs_so_many_jobs_queues_so_many_and_refuses_the_rest(team, mill):
    gate = unique()
    running = [await team.submit(f"linger {gate}", to="spinner") for _ in range(5)]
    await until(lambda: len(mill.lines(gate)) == 5)
    queued = [await team.submit("think", to="spinner") for _ in range(2)]
    async with httpx.AsyncClient(headers=mill.headers, trust_env=False, timeout=None) as http:
        refused = await http.post(f"{mill.url}/api/jobs", json={"text": "think", "to": "spinner"})
    states = [(await job.status()).state for job in queued]
    for job in queued:
        await job.cancel()
    mill.open_gate(gate)
    assert refused.status_code == 429 and int(refused.headers["retry-after"]) > 0
    assert states == ["queued", "queued"]
    await asyncio.gather(*(job.result() for job in running))


async def test_an_agent_keeps_to_its_tokens_its_concurrency_and_its_rate(team, mill, models):
    models.default.script = lambda request: WHOLE_REPLY
    assert "tokens_per_task" in (await outcome(team, "think 20", to="apprentice")).error.message
    assert 500 < models.default.tokens <= 1000

    gate = unique()
    jobs = [await team.submit(f"linger {gate}", to="apprentice") for _ in range(5)]
    await until(lambda: len(mill.lines(gate)) >= 2)
    assert [(await job.detail()).tasks[0].attempts for job in jobs] == [1, 1, 0, 0, 0]
    mill.open_gate(gate)
    await asyncio.gather(*(job.result() for job in jobs[:4]))
    assert (await jobs[4].detail()).tasks[0].attempts == 0  # the sixth of this minute
    await jobs[4].cancel()


async def test_a_deadline_ends_the_whole_tree(team):
    job = await team.submit(f"fan 3 linger {unique()}", to="spinner", timeout=5)
    assert (await job.wait()).error.cause == "timeout"
    assert [task.state for task in (await job.detail()).tasks[1:]] == ["canceled"] * 3


async def test_fifty_tasks_on_two_replicas_never_pass_the_budget(team, models):
    model = models.default
    model.script = lambda request: WHOLE_REPLY
    job = await team.submit("fan 50 think 3", to="spinner", tokens=8000)
    [question] = (await reaches(job, state="input-required", running=False)).questions
    assert question.kind == "budget" and 7500 < model.tokens <= 8000
    await job.approve({"tokens": 100_000})
    assert await job.result() == [["ok"] * 3] * 50
    assert (await job.status()).usage.tokens == model.tokens and len(model.requests) == 150
    assert len(await workers_of(job)) == 2 and 1 < model.peak_concurrency <= 20


async def test_a_cost_cap_holds_and_a_refused_top_up_ends_the_job(team, models):
    model = models.default
    model.script = lambda request: WHOLE_REPLY
    job = await team.submit("fan 20 think 3", to="spinner", cost=0.05)
    asked = await reaches(job, state="input-required", running=False)
    output_tokens = 100 * len(model.requests)
    billed = ((model.tokens - output_tokens) * 10 + output_tokens * 30) / 1e6
    assert 0.04 < billed <= 0.05 and asked.usage.cost == pytest.approx(billed)
    await job.reject()
    assert "budget" in (await job.wait()).error.message


async def test_one_retry_after_holds_back_every_replica(team, models):
    arrivals = []

    def script(request):
        arrivals.append(time.monotonic())
        return Fault(429, retry_after=5) if len(arrivals) == 1 else "ok"

    models.default.script = script
    first = await team.submit("think", to="spinner")
    async with contextlib.aclosing(first.events()) as events:
        await anext(event async for event in events if event.kind == "ended")
    others = await team.submit("fan 10 think", to="spinner")
    await asyncio.gather(first.result(), others.result())
    assert len(arrivals) == 12 and arrivals[1] - arrivals[0] >= 5
    assert len(await workers_of(others)) == 2


async def test_a_fallback_model_takes_over_and_the_breaker_stops_the_hammering(team, models):
    models.shaky.script = lambda request: Fault(503)
    models.default.script = lambda request: "spare"
    assert (await outcome(team, "think 50", to="carder")).output == ["spare"] * 50
    assert 5 <= len(models.shaky.requests) < 20

    models.shaky.script = lambda request: "mended"

    async def is_used_again():
        return (await outcome(team, "think", to="carder")).output == ["mended"]

    await until(is_used_again)


async def test_a_fallback_agent_asks_before_it_redoes_a_side_effect(team, mill, models):
    models.brittle.script = lambda request: Fault(503)
    job = await team.submit("pay", to="fuller")
    [question] = (await job.wait()).questions
    assert question.kind == "redo" and "pay(" in question.text
    assert mill.lines(job.id) == ["paid"] and models.default.requests == []
    await job.approve()
    assert await job.result() == ["ok"] and mill.lines(job.id) == ["paid"] * 2


async def test_an_agent_that_is_down_is_passed_over(team, models):
    models.brittle.script = lambda request: Fault(503)

    async def goes_straight_to_the_fallback():
        job = await team.submit("think", to="fuller")
        assert await job.result() == ["ok"]
        [task] = (await job.detail()).tasks
        return task.agent == "spinner" and task.attempts == 1

    await until(goes_straight_to_the_fallback)


async def test_a_hundred_agents_use_the_allowed_rate_and_no_more(team, models):
    def follow(model, spent):
        arrivals = []

        def script(request):
            arrivals.append((time.monotonic(), spent()))
            return call("measure", bolt=request.turn) if request.turn < 2 else "done " * 50

        model.script = script
        return arrivals

    def per_minute(arrivals):
        start, before = arrivals[0]
        end, after = next(it for it in arrivals if it[0] - start >= 60)
        return (after - before) / (end - start) * 60

    requests = follow(models.by_request, lambda: models.by_request.request_count)
    tokens = follow(models.by_token, lambda: models.by_token.tokens)
    done = await outcome(team, "Measure two bolts.", to="crowd", input=list(range(100)))
    assert done.state == "completed" and len(requests) == len(tokens) == 300
    assert models.by_request.rate_limited < 3 and models.by_token.rate_limited < 3
    assert per_minute(requests) >= 0.85 * 200 and per_minute(tokens) >= 0.85 * 40_000
