"""Remote agents, the registry and federation, on two served teams that are each other's peer."""

import asyncio
import json
import signal
from contextlib import ExitStack

import httpx
import pytest

from shoal.testing import call
from tests.harness import Served, copy_team, outcome, reaches, send, task_states, unique, until
from tests.outsider import Outsider
from tests.studio import is_planner, plan

pytestmark = pytest.mark.full
SECRET = "outsider-secret"


@pytest.fixture(scope="module")
def outsider():
    with Outsider() as server:
        yield server


@pytest.fixture(scope="module")
def clusters(tmp_path_factory, model_urls, outsider):
    env = model_urls | {"OUTSIDER_URL": outsider.url, "OUTSIDER_TOKEN": SECRET}
    pair = [Served(copy_team("federation", tmp_path_factory.mktemp(it)), env=env) for it in "ab"]
    with ExitStack() as stack:
        for served, peer in zip(pair, reversed(pair), strict=True):
            served.env["PEER_URL"] = peer.url
            stack.enter_context(served)
        yield pair


@pytest.fixture
async def north(clusters):
    async with clusters[0].connect() as client:
        yield client


@pytest.fixture
async def register(clusters):
    """Starts an outsider and registers it for one test. `register.api` is the REST API."""
    served, names = clusters[0], []
    options = {"base_url": served.url, "headers": served.headers, "timeout": 180}
    with ExitStack() as stack:
        async with httpx.AsyncClient(**options, trust_env=False) as api:

            async def register(name, description, **more):
                server = stack.enter_context(Outsider(description, streaming=False))
                reply = await api.put(f"/api/registry/{name}", json={"url": server.url} | more)
                assert reply.status_code == 200, reply.text
                names.append(name)
                return server

            register.api = api
            yield register
            for name in names:
                await api.delete(f"/api/registry/{name}")


async def question(job, kind="question"):
    async def asked():
        status = await job.status()
        assert not status.state.finished, status
        return next((it for it in status.questions if it.kind == kind), None)

    return await until(asked)


async def is_sent(job):
    return (await job.detail()).effects


async def test_a_url_agent_gets_the_task_with_its_token_deadline_trace_and_hops(north, outsider):
    tag = unique()
    status = await outcome(north, f"say {tag}", to="legal", input={"n": 7}, timeout=500)
    assert repr(status.output) == "{'n': 7}"
    [request] = outsider.got(tag)
    headers = request.call_context.state["headers"]
    assert headers["authorization"] == f"Bearer {SECRET}"
    assert headers["traceparent"].startswith(f"00-{status.id}-")
    assert request.metadata["shoal/hops"] == 1 and 0 < request.metadata["shoal/timeout"] <= 500
    assert (await outcome(north, "via legal bare hello", to="script")).output == "hello"


async def test_its_question_is_ours_and_parking_cancels_nothing(north, outsider):
    tag = unique()
    job = await north.submit(f"ask Which {tag}?", to="legal")
    assert (await question(job)).text == f"legal asks: Which {tag}?"
    await reaches(job, running=False)
    await job.answer("this one")
    assert await job.result() == "you said this one"
    [request] = outsider.got(tag)
    assert request.task_id not in outsider.canceled


async def test_a_crash_rejoins_the_remote_task(clusters, north, outsider):
    gate = unique()
    job = await north.submit(f"wait {gate}", to="legal")
    await until(lambda: is_sent(job))
    for replica in clusters[0].replicas("legal"):
        send(replica, signal.SIGKILL)
    outsider.gates.add(gate)
    assert await job.result() == f"read {gate}"
    assert len(outsider.got(gate)) == 1 and (await job.detail()).tasks[0].attempts > 1


async def test_a_send_that_may_have_landed_waits_for_a_person(north, outsider):
    tag = unique()
    outsider.statuses += [(503, {"Retry-After": "0"}), 503]  # the first is tried again unasked
    job = await north.submit(f"say {tag}", to="legal")
    await question(job, "unknown-outcome")
    assert outsider.statuses == [] and outsider.got(tag) == []
    await job.approve()
    assert await job.result() == f"read {tag}"


async def test_a_retry_starts_a_failed_remote_task_again_once_confirmed(north, outsider):
    gate = unique()
    job = await north.submit(f"flaky {gate}", to="legal")
    assert (await job.wait()).error.message == f"The task at legal failed: {gate}"
    outsider.gates.add(gate)
    await job.retry()
    await question(job, "approval")
    assert len(outsider.got(gate)) == 1
    await job.approve()
    assert await job.result() == f"read {gate}"


@pytest.mark.parametrize("verb", ["wait", "late", "ask"])
async def test_a_root_cancel_reaches_a_remote_child_that_works_is_late_or_asks(
    north, outsider, verb
):
    gate = unique()
    job = await north.submit(f"via legal {verb} {gate}", to="script")
    [request] = await until(lambda: outsider.got(gate))
    if verb == "ask":
        await reaches(job, running=False)
    await job.cancel()
    await reaches(job, state="canceled")
    if verb == "late":
        outsider.gates.add(gate)
    await until(lambda: request.task_id in outsider.canceled)


async def test_canceling_one_remote_child_spares_the_other(north, outsider):
    one, two = unique(), unique()
    job = await north.submit(to="pair", input={"one": one, "two": two})
    await until(lambda: outsider.got(one) and outsider.got(two))
    await job.cancel(next(it.number for it in (await job.detail()).tasks if it.name == "one"))
    await until(lambda: outsider.got(one)[0].task_id in outsider.canceled)
    outsider.gates.add(two)
    await job.wait()
    assert (await task_states(job))["two"] == "completed"


async def test_the_registry_lists_searches_and_expires(north, register):
    api = register.api
    server = await register("tax", "Files quarterly tax returns.")
    listed = {it["name"]: it for it in (await api.get("/api/registry")).json()}
    kinds = {name: listed[name]["kind"] for name in ("pair", "legal", "other/script")}
    assert kinds == {"pair": "workflow", "legal": "remote", "other/script": "peer"}
    assert listed["legal"]["description"] == "Reads contracts."
    assert (await outcome(north, "say it", to="registry/tax")).output == "read it"

    server.card.description = "Audits ledgers."
    await api.post("/api/registry/tax/heartbeat", json={"load": 0.5})
    [found] = (await api.get("/api/registry", params={"q": "audit ledger"})).json()
    assert (found["name"], found["healthy"], found["reported_load"]) == ("registry/tax", True, 0.5)

    await register("brief", "Is soon gone.", ttl="1ms")
    [gone] = (await api.get("/api/registry", params={"healthy": False})).json()
    assert gone["problem"] == "registry/brief has stopped sending heartbeats."
    await api.delete("/api/registry/tax")
    status = await outcome(north, "say it", to="registry/tax")
    assert "registry/tax is not registered" in status.error.message
    refused = await api.put("/api/registry/odd", json={"url": f"{server.url}nothing/here"})
    assert refused.status_code == 422 and "card cannot be read" in refused.text


async def test_a_rejection_routes_to_the_next_able_agent(north, register, model):
    about = "Translates Icelandic sagas into Portuguese."
    first, second = await register("a", about), await register("b", about)
    first.rejects = True
    status = await outcome(north, "Translate Icelandic sagas into Portuguese")
    assert status.output == "read Icelandic sagas into Portuguese"
    assert (len(first.received), len(second.received), model.requests) == (1, 1, [])


async def test_a_rejected_step_goes_to_an_equal_without_a_new_plan(north, register, model):
    first, second = await register("a", "Bakes bread."), await register("b", "Bakes bread.")
    first.rejects = True
    steps = plan(("one", "script", "echo"), ("two", "registry/a", "say loaf", "one"))
    model.script = [steps, "combined"]
    assert (await outcome(north, "Feed the guests")).output == "combined"
    assert (len(first.received), len(second.received)) == (1, 1)


async def test_a_changed_card_replans_the_work_not_yet_sent(north, outsider, register, model):
    gate = unique()
    drafter = await register("drafter", "Drafts wills.")
    plans = [
        plan(("one", "legal", f"wait {gate}"), ("two", "registry/drafter", "say will", "one")),
        plan(("one", "legal", f"wait {gate}"), ("two", "other/script", "echo", "one")),
    ]
    model.script = lambda request: plans.pop(0) if is_planner(request) else "combined"
    job = await north.submit("Sort out the estate")
    await until(lambda: outsider.got(gate))
    drafter.card.description = drafter.card.skills[0].description = "Sells fish."
    outsider.gates.add(gate)
    assert (await job.wait()).output == "combined"
    assert drafter.received == [] and len(outsider.got(gate)) == 1
    assert "registry/drafter: Sells fish." in model.requests[1].system


async def test_values_reach_a_peer_and_come_back_exactly(north):
    value = {"z": 2**70, "a": [1.0, 3, 1e17]}
    assert repr((await outcome(north, "echo", to="other/script", input=value)).output) == repr(
        value
    )
    missing = await outcome(north, "echo", to="other/nobody")
    assert "There is no agent other/nobody" in missing.error.message


async def test_a_model_agent_delegates_to_a_peer(north, model):
    order = call("delegate", to="other/script", task="echo", input=[1])
    model.script = [call("describe_colleagues"), order, "done"]
    assert (await outcome(north, "Go", to="assistant")).output == "done"
    described, echoed = model.requests[-1].results
    assert json.loads(described)["other/script"]["description"] == "Runs a function of cases.py."
    assert echoed == "[1]"


async def test_a_peers_question_and_approval_keep_their_kinds(clusters, north):
    tag = unique()
    job = await north.submit(f"ask_twice {tag}", to="other/script")
    answered = set()
    while len(answered) < 2:

        async def fresh():
            return [it for it in (await job.status()).questions if it.kind not in answered]

        asked = (await until(fresh))[-1]
        answered.add(asked.kind)
        if asked.kind == "approval":
            assert clusters[1].lines(tag) == []
            await job.approve({"tag": tag, "amount": 3}, question=asked.id)
        else:
            await job.answer("W01", question=asked.id)
    assert await job.result() == ["W01", "refunded 3"]


async def test_a_cancel_reaches_the_peers_job(clusters, north):
    tag = unique()
    job = await north.submit(f"slow_charge {tag}", to="other/script")
    await until(lambda: clusters[1].lines(tag))
    await job.cancel()
    async with clusters[1].connect() as south:
        [theirs] = [it for it in (await south.jobs()).jobs if tag in it.title]
        await reaches(south.job(theirs.id), state="canceled")


async def test_the_hop_limit_cuts_a_loop(clusters, north):
    tag = unique()
    status = await outcome(north, f"bounce {tag}", to="script")
    assert status.state == "failed" and "limits.hops (2)" in status.error.message
    assert [len(served.lines(tag)) for served in clusters] == [2, 1]


async def test_a_model_call_with_a_schema_gives_the_value(north, model):
    model.script = ['{"n": "many"}', '```json\n{"n": 3}\n```']
    assert (await outcome(north, "count", to="script")).output == {"n": 3}
    assert "does not fit" in model.requests[1].messages[-1].text


async def test_the_openai_client_is_held_to_the_budget(north, model):
    job = await north.submit("stream", to="script", tokens=10)
    await question(job, "budget")
    assert model.requests == []
    await job.approve({"tokens": 5000})
    assert await job.result() == "ok"
    assert model.requests[0].system == "Be brief." and (await job.status()).usage.tokens > 0


async def test_two_clusters_finish_a_shared_job_while_each_is_killed(clusters, north):
    tag, (here, there) = unique(), clusters
    job = await north.submit(to="shared", input={"tag": tag})

    async def is_charged():
        async with there.connect() as south:
            jobs = [it for it in (await south.jobs()).jobs if tag in it.title]
            return jobs and (await south.job(jobs[0].id).detail()).effects

    await until(is_charged)
    for served in (there, here):
        served.kill_all()
        await asyncio.to_thread(served.start)
    there.open_gate(tag)
    assert await job.result() == "back"
    assert (here.lines(tag), there.lines(tag)) == (["here", "back"], ["first", "second"])
    stored = b"".join(it.read_bytes() for it in (here.folder / ".shoal").glob("*.db*"))
    assert tag.encode() in stored and SECRET.encode() not in stored
