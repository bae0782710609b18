"""Routing and planning with a model that is too small to choose among many."""

import asyncio

import pytest

from shoal.actors.agent.lead.memory import MAX_KEPT_PLANS
from tests.harness import Served, copy_team, outcome
from tests.studio import is_planner, plan

pytestmark = pytest.mark.full
PLUMBER, BAKER = "Plumber: fixes taps, pipes and drains.", "Baker: bakes bread, rolls and cakes."


@pytest.fixture(scope="module")
def bazaar_server(tmp_path_factory, studio_env):
    with Served(copy_team("bazaar", tmp_path_factory.mktemp("bazaar")), env=studio_env) as served:
        yield served


@pytest.fixture
async def bazaar(bazaar_server):
    async with bazaar_server.connect() as client:
        yield client


def steps_allowed(request):
    return request.body["response_format"]["json_schema"]["schema"]["properties"]["steps"]


def choices(request):
    return set(steps_allowed(request)["items"]["properties"]["agent"]["enum"])


async def test_a_trade_that_fits_one_agent_needs_no_plan(bazaar, model):
    model.script = [PLUMBER]
    assert (await outcome(bazaar, "My kitchen is under water")).output == "plumber"
    assert model.requests[0].messages[-1].text == "My kitchen is under water"


async def test_two_trades_are_planned_between_their_agents_alone(bazaar, model):
    both = plan(("a", "plumber", "Dry it."), ("b", "baker", "Feed us."))
    model.script = [f"{PLUMBER}\n{BAKER}", both, "Dry and fed."]
    assert (await outcome(bazaar, "We are wet and hungry")).output == "Dry and fed."
    assert choices(model.requests[1]) == {"plumber", "baker"}


async def test_a_trade_that_nobody_has_is_not_forced_on_anyone(bazaar, model):
    model.script = [
        "Astronomer: studies stars.",
        "Vintner: sells wine.",
        plan(("a", "nobody", "x")),
    ]
    for request in ("How far is Vega?", "Is this Merlot any good?"):
        [question] = (await outcome(bazaar, request)).questions
        assert "No agent seems to fit" in question.text
    assert choices(model.requests[2]) == {"nobody", "florist"}
    assert steps_allowed(model.requests[2])["maxItems"] == 1


@pytest.mark.parametrize(("verdict", "state"), [("yes", "completed"), ("no", "input-required")])
async def test_a_doubtful_choice_is_checked(bazaar, model, verdict, state):
    model.script = ["Vintner: sells wine.", plan(("a", "florist", "x")), f"Wine. Job: {verdict}"]
    assert (await outcome(bazaar, f"Is this Merlot any good, {verdict}?")).state == state
    assert "Job: Sells tulips and roses." in model.requests[2].messages[-1].text


async def test_a_request_with_no_text_is_routed_by_its_input(bazaar, model):
    wishes = {"cobbler": "mend my shoes, boots and heels", "baker": "bake bread, rolls and cakes"}
    for agent, wish in wishes.items():
        assert (await outcome(bazaar, input={"ticket": wish})).output == agent
    assert model.requests == []


async def test_much_routing_crowds_out_no_real_plan(bazaar, model):
    both = plan(("a", "plumber", "Dry it."), ("b", "baker", "Feed us."))

    def script(request):
        if is_planner(request):
            return both
        return f"{PLUMBER}\n{BAKER}" if "damp" in request.messages[-1].text else PLUMBER

    model.script = script
    await outcome(bazaar, "We are damp and peckish")
    await asyncio.gather(*(outcome(bazaar, f"Leak {n}") for n in range(MAX_KEPT_PLANS + 5)))
    kept = [it.request for it in await bazaar.plans()]
    assert len(kept) == MAX_KEPT_PLANS and "We are damp and peckish" in kept
