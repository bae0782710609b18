import json

import pytest

from shoal.testing import Answer, Call, Drop, Fault, call
from tests.harness import outcome, unique


@pytest.mark.parametrize("agent", ["assistant", "claude"])
async def test_the_tool_loop_runs_calls_in_parallel_and_journals_them(team, model, agent):
    model.script = [[call("till_total", week=1), call("till_total", week=2)], "300 in all"]
    tokens = model.tokens
    job = await team.submit("How many?", to=agent, input={"weeks": 2})
    assert await job.result() == "300 in all"
    assert model.requests[0].text == 'How many?\n\nInput: {"weeks":2}'
    assert model.requests[1].results == ["100", "200"]
    assert (await job.status()).usage.tokens == model.tokens - tokens
    calls = [event async for event in job.events() if event.kind in ("began", "ended")]
    assert [event.kind for event in calls[2:6]] == ["began", "began", "ended", "ended"]
    assert calls[-1].value["text"] == "300 in all"


async def test_only_listed_tools_are_offered_or_run(team, model):
    model.script = [call("till_charge", tag="never"), "done"]
    await outcome(team, "Charge me", to="claude")
    assert sorted(model.requests[0].tools) == ["till_count", "till_total"]
    assert "There is no tool till_charge" in model.requests[1].results[0]


async def test_a_function_is_described_by_its_signature(team, model):
    model.script = [call("convert", amount=4, rate=3), "done"]
    await outcome(team, "Convert", to="assistant")
    tools = {it["function"]["name"]: it["function"] for it in model.requests[0].body["tools"]}
    assert tools["convert"]["description"] == "Converts an amount to another currency."
    assert tools["convert"]["parameters"]["required"] == ["amount"]
    assert model.requests[1].results == ["12.0"]


async def test_a_stdio_server_runs_once_for_the_team(team, model):
    model.script = lambda request: request.results[0] if request.results else call("till_count")
    seen = [
        json.loads((await outcome(team, "Count", to=it)).output) for it in ("assistant", "claude")
    ]
    assert seen[0]["pid"] == seen[1]["pid"] and seen[1]["count"] == seen[0]["count"] + 1


async def test_a_skill_is_described_at_first_and_loaded_when_needed(team, model):
    model.script = [call("load_skill", name="pricing"), "5 euros"]
    await outcome(team, "Quote", to="assistant")
    first, second = model.requests
    assert "pricing: How to quote a price." in first.system and "euros" not in first.system
    assert "Always quote in euros." in second.results[0]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (lambda tag: Call("till_charge", f'{{"tag": "{tag}"'), "not valid JSON"),
        (lambda tag: Call("till_charge", "[1]"), "JSON object"),
        (lambda tag: call("till_charge", tag=tag, then_die="maybe"), "do not fit"),
        (lambda tag: Answer(calls=[call("till_charge", tag=tag)], stop="length"), "cut off"),
    ],
)
async def test_a_broken_call_runs_nothing_and_the_model_is_told_why(team, shop, model, bad, said):
    model.script = [bad(tag := unique()), "sorry"]
    assert (await outcome(team, "Charge", to="assistant")).output == "sorry"
    assert said in model.requests[1].results[0]
    assert shop.lines(tag) == []


async def test_the_turn_limit(team, model):
    model.script = lambda request: call("till_total", week=request.turn)
    assert "max_turns (12)" in (await outcome(team, "Go on", to="assistant")).error.message
    assert len(model.requests) == 12


async def test_a_grandchild_in_a_loop_is_warned_then_stopped_and_its_parent_told(team, model):
    def script(request):
        if request.text == "loop":
            return call("till_total", week=1)
        task = {"top": "middle", "middle": "loop"}[request.text]
        return (
            request.results[0] if request.results else call("delegate", to="assistant", task=task)
        )

    model.script = script
    tokens = model.tokens
    done = await outcome(team, "top", to="assistant")
    looping = [request for request in model.requests if request.text == "loop"]
    assert len(looping) < 10 and "Do something else" in looping[-1].messages[-1].text
    assert "Stopped in a loop" in done.output
    assert done.usage.tokens == model.tokens - tokens


async def test_two_agents_that_bounce_one_task_are_stopped(team, model):
    model.script = lambda request: call("delegate", to="script", task="say not mine")
    assert "Stopped in a loop" in (await outcome(team, "Do it", to="assistant")).error.message


async def test_an_outage_is_ridden_out_and_a_cut_off_call_is_charged_its_reservation(team, model):
    model.script = [Fault(503), Drop(), "at last"]
    tokens = model.tokens
    done = await outcome(team, "Hello", to="claude")
    assert done.output == "at last"
    assert done.usage.tokens > model.tokens - tokens + 200


async def test_a_rejected_request_is_not_sent_again(team, model):
    model.script = [Fault(400, message="no such model")]
    assert "no such model" in (await outcome(team, "Hello", to="claude")).error.message


async def test_an_answer_that_is_cut_off_is_not_passed_on(team, model):
    model.script = ["word " * 1000]
    assert "max_tokens" in (await outcome(team, "Talk", to="claude")).error.message


async def test_deltas_stream_to_a_watcher(team, model):
    model.script = [call("till_refund", tag=unique(), amount=1), "one two three"]
    job = await team.submit("Refund", to="assistant")
    deltas = []
    async for event in job.events():
        if event.kind == "asked":
            await job.approve()
        elif event.kind == "noted":
            deltas.append(event.value)
    assert "".join(deltas) == "one two three"


async def test_an_exhausted_job_pauses_and_goes_on_when_topped_up(team, model):
    job = await team.submit("Hello", to="claude", tokens=100)
    [question] = (await job.wait()).questions
    assert question.kind == "budget" and model.requests == []
    await job.approve({"tokens": 10_000})
    assert await job.result() == "ok"


async def test_an_empty_reply_is_asked_for_again_once(team, model):
    model.script = [" ", "here it is", "", ""]
    assert (await outcome(team, "Say it", to="assistant")).output == "here it is"
    assert (await outcome(team, "Say it", to="claude")).output == ""
