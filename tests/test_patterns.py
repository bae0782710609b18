import json

import pytest

from shoal.actors.agent.patterns.standards import within_schema
from shoal.testing import call
from tests.harness import outcome, unique


def verdict(approved, feedback=""):
    return json.dumps({"approved": approved, "feedback": feedback})


async def test_a_miss_goes_back_with_the_reason_and_other_fields_are_dropped(studio, model):
    model.script = ["four stars", '{"stars": 9}', '```json\n{"stars": 4, "secret": "x"}\n```']
    assert (await outcome(studio, "Rate it", to="shaped")).output == {"stars": 4}
    assert "is not of type 'object'" in model.requests[1].messages[-1].text
    assert "output.stars <= 5" in model.requests[2].messages[-1].text


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"properties": {}, "additionalProperties": {}}, {"a": 1}),
        ({"properties": {"a": {}}, "dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 2}),
        ({"prefixItems": [{"required": ["a"]}], "items": {"properties": {}}}, [{"a": 1}]),
    ],
)
def test_no_field_that_a_schema_provides_for_is_dropped(schema, value):
    assert within_schema(value, schema) == value


async def test_no_model_talks_its_way_past_a_check(studio, model):
    model.script = lambda request: json.dumps({"stars": -13, "note": f"checked {request.turn}"})
    assert "that is unlucky" in (await outcome(studio, "Rate it", to="shaped")).error.message


async def test_a_python_agent_gets_feedback_and_repeats_no_call(studio, studio_server):
    job = await studio.submit(to="mended")
    assert await job.result() == "mended"
    assert studio_server.lines(job.id) == ["paid"]


async def test_a_review_loops_until_it_approves(studio, model, small):
    model.script, small.script = ["first", "second"], [verdict(False, "Shorter."), verdict(True)]
    assert (await outcome(studio, "Write", to="reviewed")).output == "second"
    assert "Shorter." in model.requests[1].messages[-1].text
    assert '"work":"second"' in small.requests[1].text


async def test_a_reviewer_sees_all_that_the_author_was_told(studio, model, small):
    model.script, small.script = ["page"], [verdict(True)]
    assert (await outcome(studio, "Write", to="proofread")).output == ["page"]
    assert '"needs":{"sum":3},"item":"preface"' in small.requests[0].text


async def test_after_three_reviews_a_person_decides(studio, model, small):
    model.script, small.script = ["a", "b", "c", "d"], [verdict(False, "No.")] * 3
    job = await studio.submit("Write", to="reviewed")
    assert (await job.wait()).questions[0].detail == {"work": "c"}
    await job.answer("Make it rhyme.")
    assert (await job.wait()).questions[0].detail == {"work": "d"}
    await job.answer("accept")
    assert await job.result() == "d"


async def test_a_review_stops_early_when_nothing_changed(studio, model, small):
    model.script, small.script = ["same", "same"], [verdict(False, "No.")]
    job = await studio.submit("Write", to="reviewed")
    assert "did not pass review" in (await job.wait()).questions[0].text
    await job.cancel()


async def test_a_vote_picks_and_its_confidence_can_be_listed(studio, model):
    model.script = ["Spare "]
    done = await outcome(studio, "Who?", to="voted")
    assert (done.output, round(done.confidence, 2)) == ("spare", 0.67)
    assert done.id in [job.id for job in (await studio.jobs(confidence_below=0.7)).jobs]
    assert done.id not in [job.id for job in (await studio.jobs(confidence_below=0.6)).jobs]


async def test_stated_confidence_picks(studio, model, small):
    model.script = ['{"answer": "maybe", "confidence": 0.3}']
    small.script = ['{"answer": "surely", "confidence": 0.9}']
    done = await outcome(studio, "Well?", to="surest")
    assert (done.output, done.confidence) == ("surely", 0.9)


async def test_a_judge_picks_and_competitors_may_only_read(studio, studio_server, model, small):
    model.script = ['{"best": 1, "confidence": 0.5}']
    small.script = [call("publish", tag=(tag := unique())), "I could not"]
    job = await studio.submit("pay", to="judged")
    assert await job.result() == "I could not"
    assert not {"publish", "files_write"} & set(small.requests[0].tools)
    assert "files_read" in small.requests[0].tools
    assert studio_server.lines(job.id) == studio_server.lines(tag) == []


async def test_a_cache_serves_only_the_same_task(studio, model):
    model.script, text = ["one", "two", "three", "four"], unique()
    requests = [{}, {}, {"input": 1}, {"files": {"a.txt": b"a"}}, {"read_only": True}]
    outputs = [(await outcome(studio, text, to="cached", **it)).output for it in requests]
    assert outputs == ["one", "one", "two", "three", "four"]


async def test_a_task_that_wrote_files_is_not_cached(studio):
    calls = [["files.write", {"path": "reports/a", "text": "a"}]]
    for _ in range(2):
        job = await studio.submit("tools", to="filed", input=calls)
        await job.result()
        assert await job.files() == {"reports/a": b"a"}
