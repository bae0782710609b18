import pytest

from shoal import ShoalError
from tests.harness import outcome, reaches, task_states, unique, until


async def test_tools_models_and_other_agents(team, model):
    model.script = lambda request: request.text.upper()
    assert (await outcome(team, "tool till.total", to="script", input={"week": 3})).output == 300
    assert (await outcome(team, "tool cases:convert", to="script", input={"amount": 2})).output == 4
    assert (await outcome(team, "think hard", to="script")).output == "HARD"
    called = await outcome(team, "call diamond", to="script", input={"word": "w"})
    assert called.output["needs"]["right"] == "right"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tool till.total", "deputy has no tool 'till.total'"),
        ("call assistant hi", "deputy may not call 'assistant'"),
        ("unstorable", "cannot be stored as JSON"),
        ("fail on purpose", "ValueError: on purpose"),
    ],
)
async def test_failures_name_their_cause(team, text, said):
    assert said in (await outcome(team, text, to="deputy", input={})).error.message


@pytest.mark.parametrize(
    ("request_", "said"),
    [({"to": "nobody"}, "no agent or workflow"), ({"to": "blocking", "input": {}}, "gate")],
)
async def test_a_wrong_request_is_refused_at_once(team, request_, said):
    with pytest.raises(ShoalError, match=said):
        await team.submit(**request_)


async def test_values_arrive_unchanged(team):
    value = {"big": 2**70, "text": "行\u2028\x00\n", "nested": [None, 1.5, {"a": None}]}
    assert (await outcome(team, "echo", to="script", input=value)).output == value


async def test_questions_hold_no_worker_and_repeat_nothing(team, shop):
    job = await team.submit("call deputy interview", to="script")
    [question] = (await reaches(job, state="input-required", running=False)).questions
    assert question.text == "Which week?"
    assert (await outcome(team, "say free", to="deputy")).output == "free"
    await job.answer("W01")
    assert (await job.wait()).questions[0].text == "Which shop?"
    await job.answer({"id": 7})
    assert await job.result() == ["W01", {"id": 7}]
    assert shop.lines(job.id) == ["before"]


async def test_approvals_each_land_on_their_own_call(team, shop):
    job = await team.submit("call script refunds", to="script", input=[1, 2, 3])
    asked = await reaches(job, state="input-required", running=False)
    ids = {question.detail["arguments"]["amount"]: question.id for question in asked.questions}
    assert len(set(ids.values())) == 3 and shop.lines(job.id) == []
    with pytest.raises(ShoalError, match="which question"):
        await job.approve()
    await job.reject("too much", question=ids[3])
    await job.approve({"tag": job.id, "amount": 20}, question=ids[2])
    with pytest.raises(ShoalError, match="not open"):
        await job.approve(question=ids[2])
    await job.approve(question=ids[1])
    assert await job.result() == ["refunded 1", "refunded 20", "A person rejected this: too much"]
    assert sorted(shop.lines(job.id)) == ["1", "20"]


async def test_a_replay_that_diverges_fails_before_any_new_call(team, shop):
    job = await team.submit("diverge", to="script")
    await reaches(job, state="input-required", running=False)
    await job.answer("yes")
    assert (await job.wait()).error.cause == "diverged"
    assert len(shop.lines(job.id)) == 1


async def test_only_infrastructure_errors_are_tried_again(team, shop):
    job = await team.submit("unsteady", to="script")
    assert await job.result() == "seen"
    assert shop.lines(job.id) == ["look"] * 3


async def test_a_server_that_dies_in_a_side_effect_leaves_it_to_a_person(team, shop):
    tag = unique()
    job = await team.submit("tool till.charge", to="script", input={"tag": tag, "then_die": True})
    [question] = (await job.wait()).questions
    assert question.kind == "unknown-outcome" and "may yet land" in question.text
    assert len(shop.lines(tag)) == 1
    await job.approve()
    assert await job.result() == "charged"
    first, second = shop.lines(tag)
    assert first == second  # the idempotency key


async def test_a_tree_three_deep_needs_one_slot(team):
    done = await outcome(team, "call deputy call deputy call deputy say deep", to="deputy")
    assert done.output == "deep"


async def test_a_wait_cycle_is_refused_and_named(team):
    done = await outcome(team, "call deputy call script say never", to="script")
    assert "wait cycle: script -> deputy -> script" in done.error.message


async def test_fresh_copies_are_capped(team):
    assert "limits.depth" in (await outcome(team, "recurse", to="script")).error.message


async def test_one_failed_child_spares_the_others_and_is_all_that_a_retry_runs(team, shop):
    bad, slow = unique(), unique()
    job = await team.submit(
        "fan script", to="script", input=[f"flaky {bad}", f"linger {slow}", "charge c"]
    )

    async def one_failed():
        return "failed" in [task.state for task in (await job.detail()).tasks]

    await until(one_failed)
    shop.open_gate(slow)
    assert (await job.wait()).state == "failed"
    assert [it.state for it in (await job.detail()).tasks[1:]] == [
        "failed",
        "completed",
        "completed",
    ]
    shop.open_gate(bad)
    await job.retry()
    assert await job.result() == ["mended", "alive", "c"]
    assert shop.lines(job.id).count("c") == 1


async def test_pause_stops_between_calls_and_resume_goes_on(team, shop, model):
    job = await team.submit(f"errand pay {(gate := unique())}", to="script")
    await until(lambda: len(shop.lines(job.id)) == 2)
    await job.pause()
    shop.open_gate(gate)
    await reaches(job, state="paused", running=False)
    assert "last" not in shop.lines(job.id) and (await task_states(job))["script"] == "ready"
    await job.resume()
    assert await job.result() == ["ok", "pay"]
    assert len(shop.lines(job.id)) == 3


async def test_the_same_message_gives_the_same_job(team):
    id = unique()
    first = await team.submit("say a", to="script", message_id=id)
    await first.result()
    assert (await team.submit("say a", to="script", message_id=id)).id == first.id
    assert (await team.submit("say b", to="script", message_id=id)).id != first.id


async def test_map_keeps_order_and_failures(team):
    results = await team.map(["say a", "fail b", "say c"], to="script")
    assert (results[0], results[2]) == ("a", "c") and isinstance(results[1], ShoalError)


async def test_events_come_once_and_in_order_from_any_point(team):
    job = await team.submit(to="diamond", input={"word": "w"})
    events = [event async for event in job.events()]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event async for event in job.events(after=5)] == events[5:]
    assert events[-1].state == "completed"
