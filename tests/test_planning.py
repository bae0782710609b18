import json

import pytest

from shoal.actors.spec.loading import load_team
from shoal.testing import call
from tests.harness import Served, copy_team, outcome, reaches, unique
from tests.studio import is_planner, plan

SUM_AND_POEM = plan(("sum", "clerk", "add 2 3"), ("poem", "writer", "Rhyme it.", "sum"))


def goal(words="Take 2 and 3"):
    """A request that no agent clearly matches, and for which no plan is kept."""
    return f"{words} {unique().translate(str.maketrans('0123456789', 'ghijklmnop'))}"


def answers_with(outline):
    return lambda request: outline if is_planner(request) else f"<{request.text}>"


async def test_a_rule_comes_first(studio, model):
    done = await outcome(studio, "sonnets and limericks", input={"urgent": True})
    assert done.output == "clerk" and model.requests == []


async def test_a_clear_match_needs_no_planner(studio, model):
    assert (await outcome(studio, "poems, sonnets, limericks please")).output == "ok"
    assert [request.system for request in model.requests] == ["You are the writer."]


async def test_a_goal_is_planned_run_and_combined(studio, model):
    model.script = [SUM_AND_POEM, "five alive", "The sum is 5: five alive"]
    tokens = model.tokens
    done = await outcome(studio, request := goal())
    assert done.output == "The sum is 5: five alive"
    planner, writer, combiner = model.requests
    assert "- writer: Composes poems" in planner.system and "Example request" in planner.system
    assert request in writer.text and "Result of sum:\n5" in writer.text
    assert "Result: 5" in combiner.text and "Result: five alive" in combiner.text
    assert done.usage.tokens == model.tokens - tokens


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (plan(("a", "ghost", "x")), "unknown agent 'ghost'"),
        (plan(("a", "clerk", "x", "b"), ("b", "clerk", "x", "a")), "cycle"),
        (plan(*((name, "clerk", "x") for name in "abcde")), "at most 4"),
        (plan(("a", "clerk", "x"), ("a", "writer", "x"), ("b", "clerk", "x", "a")), "named a"),
        ("Sure! Here is a plan.", "valid dictionary"),
    ],
)
async def test_a_wrong_plan_is_sent_back_with_the_reason(studio, model, wrong, reason):
    model.script = [wrong, plan(("a", "writer", "x")), "done"]
    assert (await outcome(studio, goal())).output == "done"
    assert reason in model.requests[1].messages[-1].text


async def test_steps_may_share_a_name_that_none_needs(studio, model):
    model.script = [plan(("a", "clerk", "add 2 3"), ("a", "clerk", "add 4 4")), "combined"]
    assert (await outcome(studio, goal())).output == "combined"
    assert "Result: 5" in model.requests[1].text and "Result: 8" in model.requests[1].text


async def test_a_planners_words_are_never_a_template(studio, model):
    task = "{{ 7 * 7 }} {% raw %} {# x"
    model.script = answers_with(plan(("a", "writer", task), ("b", "clerk", "add")))
    await outcome(studio, goal())
    assert model.requests[1].text.startswith(task)


async def test_only_the_failed_part_is_replanned(studio, model):
    poem = ("poem", "writer", "Rhyme.")
    first, second = plan(poem, ("sum", "clerk", "fail")), plan(poem, ("again", "clerk", "add 4"))
    model.script = [first, "a rhyme", second, "combined"]
    assert (await outcome(studio, goal())).output == "combined"
    assert "it cannot be done" in model.requests[2].text
    assert "a rhyme" in model.requests[3].text and "Result: 4" in model.requests[3].text


async def test_replanning_is_bounded(studio, model):
    model.script = answers_with(plan(("a", "clerk", "fail"), ("b", "clerk", "add")))
    assert "it cannot be done" in (await outcome(studio, goal())).error.message
    assert len(model.requests) == 2


async def test_a_replan_asks_before_it_may_redo_a_side_effect(studio, studio_server, model):
    other = ("b", "clerk", "add")
    model.script = [plan(("a", "clerk", "pay badly"), other), plan(("a", "clerk", "pay"), other)]
    job = await studio.submit(goal())
    [question] = (await job.wait()).questions
    assert question.kind == "redo"
    await job.reject()
    assert (await job.wait()).state == "failed"
    assert studio_server.lines(job.id) == ["paid"]


async def test_a_request_that_fits_nobody_goes_to_the_person(studio, model):
    model.script = [plan(), "done"]
    job = await studio.submit(goal("Launch a rocket"))
    assert "No agent seems to fit" in (await job.wait()).questions[0].text
    await job.answer("writer")
    assert await job.result() == "done"


async def test_a_plan_that_succeeded_is_reused_and_shown_as_an_example(studio, model):
    model.script = answers_with(SUM_AND_POEM)
    for text in (request := goal("Take 2 and 3 to the zanzibar bazaar"), request):
        await outcome(studio, text)
    assert sum(map(is_planner, model.requests)) == 1
    await outcome(studio, goal("Bring 2 and 3 from the zanzibar bazaar"))
    assert f"Example request: {request}" in [it for it in model.requests if is_planner(it)][1].text


async def test_a_plan_with_a_date_baked_in_is_not_kept(studio, model):
    model.script = answers_with(plan(("a", "writer", "About 2027-01-02"), ("b", "clerk", "add")))
    await outcome(studio, request := goal("About today"))
    assert request not in [kept.request for kept in await studio.plans()]


async def test_a_kept_plan_becomes_a_workflow(studio, studio_server, model, tmp_path, monkeypatch):
    model.script = answers_with(SUM_AND_POEM)
    await outcome(studio, request := goal("Take ${HOME}, 2 and 3"))
    kept = json.loads(studio_server.cli("plans", "list", "--json").stdout)
    [id] = [it["id"] for it in kept if it["request"] == request]
    copy = copy_team("studio", tmp_path)
    arguments = "promote", id, "rhymed", "--team", copy, "--url", studio_server.url
    assert studio_server.cli("plans", *arguments).returncode == 0
    assert "unchanged" in studio_server.cli("plans", *arguments).stderr
    for name, value in studio_server.env.items():
        monkeypatch.setenv(name, value)
    workflow = load_team(copy).workflows["rhymed"]
    assert workflow.description == request and workflow.steps["poem"].needs == ["sum"]


async def test_of_equally_able_agents_the_free_one_is_chosen(studio, studio_server, model):
    gate = unique()
    busy = [await studio.submit(f"wait {gate}", to="clerk") for _ in range(40)]
    model.script = answers_with(plan(("a", "clerk", "x")))
    assert (await outcome(studio, goal())).output == "spare"
    studio_server.open_gate(gate)
    for job in busy:
        await job.result()


async def test_one_context_continues_a_conversation(studio, model):
    context = unique()
    model.script = ["Paris", "Rome", "Oslo"]
    await outcome(studio, "Capital of France?", to="writer", context_id=context)
    await outcome(studio, "And of Italy?", to="writer", context_id=context)
    await outcome(studio, "And of Norway?", to="writer", context_id=unique())
    assert "Capital of France?\nIts answer: Paris" in model.requests[1].text
    assert "Paris" not in model.requests[2].text


async def test_a_changed_requirement_reaches_unfinished_work(studio, studio_server, small):
    small.script = [call("ask", question="Which?"), "in French"]
    job = await studio.submit("Write", to="deep")
    await job.wait()
    await job.amend("Use French.")
    await job.answer("this one")
    assert await job.result() == "in French"
    assert small.requests[1].results == ["this one"]
    assert small.requests[1].messages[-1].text.endswith("Use French.")

    job = await studio.submit(f"wait {(gate := unique())}", to="clerk")
    await job.amend("Hurry.")
    await job.status()
    studio_server.open_gate(gate)
    assert await job.result() == [["Hurry."], []]


@pytest.mark.full
async def test_whatever_waits_survives_the_loss_of_every_process(
    tmp_path, studio_env, model, small
):
    def writer_and_planner(request):
        if is_planner(request):
            return plan() if "rocket" in request.text else SUM_AND_POEM
        return f"draft {request.turn}"

    def deep(request):
        if request.text.startswith("Review"):
            return '{"approved": false, "feedback": "Again."}'
        first = call("publish", tag=tag) if "Publish" in request.text else call("ask", question="?")
        return request.messages[-1].text if request.results else first

    model.script, small.script, tag = writer_and_planner, deep, unique()
    with Served(copy_team("studio", tmp_path), env=studio_env | {"CONFIRM": "true"}) as served:
        async with served.connect() as team:
            confirmed, unfit = await team.submit(goal()), await team.submit("Launch a rocket")
            approval = await team.submit("Publish", to="deep")
            question = await team.submit("Ask", to="deep")
            review = await team.submit("Write", to="reviewed")
            for job in (confirmed, unfit, approval, question, review):
                await reaches(job, state="input-required", running=False)
            await question.amend("Be brief.")
            await question.pause()
            made = len(model.requests), len(small.requests)

            served.kill_all()
            served.start()

            [asked] = (await confirmed.status()).questions
            assert asked.kind == "approval" and asked.detail["arguments"] == json.loads(
                SUM_AND_POEM
            )
            await confirmed.approve(json.loads(plan(("a", "clerk", "add 20 22"))))
            assert await confirmed.result() == 42
            await unfit.answer("spare")
            assert await unfit.result() == "spare"
            await review.answer("accept")
            assert await review.result() == "draft 2"
            assert (len(model.requests), len(small.requests)) == made
            await approval.approve()
            assert await approval.result() == "published" and served.lines(tag) == ["published"]
            await question.answer("this")
            await reaches(question, state="paused")
            await question.resume()
            assert (await question.result()).endswith("Be brief.")
