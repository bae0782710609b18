import asyncio

import pytest

from shoal import ShoalError
from tests.harness import outcome, task_states, unique, until


async def test_steps_get_the_input_and_what_they_need(team):
    done = await outcome(team, to="diamond", input={"word": "home"})
    needs = {"left": "left of home", "right": "right"}
    assert done.output == {"input": {"word": "home"}, "needs": needs, "item": None}


async def test_a_value_is_never_read_as_a_template(team):
    done = await outcome(team, to="diamond", input={"word": "{{7*7}}"})
    assert done.output["needs"]["left"] == "left of {{7*7}}"


async def test_an_undefined_name_fails_the_step(team):
    done = await outcome(team, to="diamond", input={})
    assert done.state == "failed"
    assert "step left" in done.error.message and "word" in done.error.message


async def test_each_yields_in_order_and_several_final_steps_give_a_mapping(team):
    items = [f"say {n}" for n in range(300)]
    done = await outcome(team, to="spread", input={"items": items})
    assert done.output["gather"]["needs"] == {"items": [str(n) for n in range(300)]}
    assert done.output["aside"] == "aside"


async def test_each_of_nothing_is_an_empty_list(team):
    done = await outcome(team, to="spread", input={"items": []})
    assert done.output["gather"]["needs"] == {"items": []}


@pytest.mark.parametrize(("items", "said"), [("text", "needs a list"), ([1] * 10_001, "fan_out")])
async def test_each_refuses_what_it_cannot_run(team, items, said):
    assert said in (await outcome(team, to="spread", input={"items": items})).error.message


async def test_tasks_do_not_share_their_input(team):
    done = await outcome(team, to="spread", input={"items": ["spoil", "echo"]})
    assert done.output["gather"]["needs"]["items"] == [None, {"items": ["spoil", "echo"]}]


@pytest.mark.parametrize(("extra", "output"), [(True, "extra"), (False, None)])
async def test_nested_workflows_and_if(team, extra, output):
    done = await outcome(team, to="nested", input={"word": "w", "extra": extra})
    assert done.output["needs"]["inner"]["needs"]["left"] == "left of w"
    assert done.output["needs"]["extra"] == output


async def test_a_step_starts_when_its_own_needs_are_met(team, shop):
    job = await team.submit(to="uneven", input={"gate": (gate := unique())})

    async def chain_is_done():
        return (await task_states(job)).get("after") == "completed"

    await until(chain_is_done)
    assert (await task_states(job))["slow"] == "running"
    shop.open_gate(gate)
    assert await job.result() == {"slow": "through", "after": "after"}


async def test_a_blocking_function_does_not_stall_its_neighbours(team, shop):
    stuck = [
        await team.submit(to="blocking", input={"gate": "never-" + unique()}) for _ in range(50)
    ]
    shop.open_gate(gate := unique())
    assert (await outcome(team, to="blocking", input={"gate": gate})).output == "through"
    for job in stuck:
        shop.open_gate((await job.detail()).input["gate"])


async def test_a_failure_skips_dependants_spares_siblings_and_is_all_that_a_retry_runs(team, shop):
    gate = unique()
    items = ["charge a", "charge b", f"flaky {gate}", "charge c", "charge d"]
    job = await team.submit(to="spread", input={"items": items})
    with pytest.raises(ShoalError, match="step items: item 2: ValueError: not yet"):
        await job.result()
    states = await task_states(job)
    assert (states["gather"], states["aside"], states["4"]) == ("skipped", "completed", "completed")
    assert sorted(it.result for it in (await job.detail()).effects) == ["a", "aside", "b", "c", "d"]
    assert job.id in [it.id for it in (await team.jobs(state="failed")).jobs]

    shop.open_gate(gate)
    await job.retry()
    assert (await job.result())["gather"]["needs"]["items"] == ["a", "b", "mended", "c", "d"]
    assert sorted(shop.lines(job.id)) == ["a", "aside", "b", "c", "d", *[f"flaky {gate}"] * 2]


async def test_on_failure_undoes_side_effects_in_reverse(team, shop):
    job = await team.submit("fail no seats", to="saga")
    assert "no seats" in (await job.wait()).error.message
    assert shop.lines(job.id) == ["flight", "hotel", "undo hotel", "undo flight"]
    with pytest.raises(ShoalError, match="were undone"):
        await job.retry()


async def test_a_fork_keeps_earlier_steps_and_asks_before_redoing_a_side_effect(team, shop):
    job = await team.submit(to="twice")
    await job.result()
    fork = await job.fork("second")
    [question] = (await fork.wait()).questions
    assert question.kind == "redo" and "second" in question.text and "first" not in question.text
    assert shop.lines(fork.id) == []
    await fork.approve()
    assert await fork.result() == "second"
    assert shop.lines(fork.id) == ["second"]


async def test_cancel_reaches_every_descendant(team, shop):
    job = await team.submit(to="spread", input={"items": ["call script call script hang", "hang"]})

    async def all_started():
        return sum(task.attempts > 0 for task in (await job.detail()).tasks) == 5

    await until(all_started)
    assert (await job.cancel()).state == "canceled"
    await until(lambda: shop.lines(job.id).count("stopped") == 2)
    assert set((await task_states(job)).values()) <= {"canceled", "completed"}
    assert (await job.cancel()).state == "canceled"


async def test_canceling_one_child_spares_the_rest(team, shop):
    job = await team.submit(to="spread", input={"items": ["hang", f"linger {(gate := unique())}"]})
    await job.cancel(next(it.number for it in (await job.detail()).tasks if it.name == "0"))
    shop.open_gate(gate)
    await job.wait()
    states = await task_states(job)
    assert (states["0"], states["1"]) == ("canceled", "completed")


async def test_a_deadline_stops_the_whole_tree(team, shop):
    job = await team.submit("call script hang", to="script", timeout=1)
    assert (await job.wait()).error.cause == "timeout"
    await until(lambda: shop.lines(job.id) == ["stopped"])


async def test_a_big_job_does_not_starve_a_small_one(team):
    big = await team.submit("fan deputy", to="script", input=["say x"] * 10_000)

    async def under_way():
        return (await big.status()).cursor > 20_000

    await until(under_way)
    assert (await outcome(team, "say hi", to="deputy")).output == "hi"
    assert (await big.cancel()).state == "canceled"


async def test_higher_priority_goes_first(team, shop):
    await team.submit(f"linger {(gate := unique())}", to="deputy")
    jobs = [await team.submit("say x", to="deputy", priority=p) for p in (-1, 0, 5)]
    shop.open_gate(gate)
    await asyncio.gather(*(job.result() for job in jobs))
    started = [(await job.detail()).tasks[0].started for job in jobs]
    assert started == sorted(started, reverse=True)
