"""What travels together, and what travels once: followers' events, and large values."""

import asyncio
import gc
import pickle
import weakref
from contextlib import aclosing

import pytest

import shoal
from shoal.actors.spec import messages as m
from shoal.actors.spec import queries as q
from shoal.actors.spec.plan import Plan, Step
from shoal.testing import call
from tests.harness import outcome, unique
from tests.stores import Desk, submission


async def numbers(events):
    return [event.seq async for event in events if event.seq]


async def test_each_follower_of_a_job_gets_its_own_part_of_the_log(team, model):
    model.script = [call("till_refund", tag=unique(), amount=1), "refunded"]
    job = await team.submit("Refund", to="assistant")
    seen = (await job.wait()).cursor
    followers = asyncio.gather(*(numbers(job.events(it)) for it in (3, 0, seen)), job.result())
    await job.approve()
    from_three, whole, the_rest, output = await followers
    assert whole == list(range(1, (await job.status()).cursor + 1))
    assert (from_three, the_rest, output) == (whole[3:], whole[seen:], "refunded")


async def test_a_follower_that_leaves_or_errs_spoils_no_other(team, model):
    model.script = [call("till_refund", tag=unique(), amount=1), "refunded"]
    job = await team.submit("Refund", to="assistant")

    async def approve_and_leave():
        async with aclosing(job.events()) as events:
            while (await anext(events)).kind != "asked":
                pass
        await job.approve()

    _, stranger, output = await asyncio.gather(
        approve_and_leave(),
        numbers(team.job("nobody").events()),
        job.result(),
        return_exceptions=True,
    )
    assert output == "refunded"
    assert isinstance(stranger, shoal.ShoalError) and stranger.cause == "not-found"


async def test_large_values_reach_every_task_whole(team):
    given = {"items": ["envelope"] * 3, "filler": "é" * 40_000}
    done = await outcome(team, to="spread", input=given)
    assert done.output["gather"]["input"] == given
    assert [it["input"] for it in done.output["gather"]["needs"]["items"]] == [given] * 3


@pytest.mark.parametrize("restarts", [False, True])
def test_a_large_value_is_not_sent_with_each_task(tmp_path, restarts):
    large = {"rows": ["x" * 100] * 10_000}
    submit = submission("wide")
    submit.request.order.input = large
    submit.request.order.plan = Plan(steps={"all": Step(agent="clerk", each=list(range(50)))})
    with Desk(str(tmp_path / "shoal.db")) as desk:
        mail = desk.supervisor.process(desk.now, [("door", q.Ask(0, submit))])["clerk"]
        assert [type(it) for it in mail] == [m.Assign] * 50
        assert len(pickle.dumps(mail)) < 20_000
        if restarts:
            desk.load()
        assert desk.ask(mail[0].envelope.input) == large


def test_a_finished_job_leaves_memory_without_a_collection(tmp_path):
    class Large(dict):
        """Unlike a plain dict, it can be watched by a weak reference."""

    submit = submission("large")
    submit.request.order.input = Large(rows="x" * 100_000)
    watched = weakref.ref(submit.request.order.input)
    gc.disable()
    try:
        with Desk(str(tmp_path / "shoal.db")) as desk:
            desk.ask(submit)
            del submit
            assert watched()
            desk.finish("large")
            assert watched() is None
    finally:
        gc.enable()
