"""Routing and planning with a model that is too small to choose among many."""

import asyncio

import pytest

from shoal.actors.agent.lead.coaching import CHECK_THE_FIT
from shoal.actors.agent.lead.memory import MAX_KEPT_PLANS
from tests.harness import Served, copy_team, outcome
from tests.studio import is_planner, plan

pytestmark = pytest.mark.full
PLUMBER, BAKER = "Plumber: fixes taps, pipes and drains.", "Baker: bakes bread, rolls and cakes."
FAIR = "Stallholder: has bread and rolls, tulips and roses, cats and dogs."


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
    model.script = [PLUMBER, "Yes."]
    assert (await outcome(bazaar, "My kitchen is under water")).output == "plumber"
    assert model.requests[0].messages[-1].text == "My kitchen is under water"
    assert "job: Fixes taps, pipes and drains." in model.requests[1].messages[-1].text


async def test_two_trades_are_planned_between_their_agents_alone(bazaar, model):
    both = plan(("a", "plumber", "Dry it."), ("b", "baker", "Feed us."))
    model.script = [f"{PLUMBER}\n{BAKER}", "no", "yes", both, "Dry and fed."]
    assert (await outcome(bazaar, "We are wet and hungry")).output == "Dry and fed."
    assert choices(model.requests[3]) == {"plumber", "baker"}


@pytest.mark.parametrize(
    "script",
    [
        ["Nobody: it asks for no work."],
        ["Astronomer: studies stars."],
        [PLUMBER, "no"],
        [f"{PLUMBER}\n{BAKER}", "no", "no"],
    ],
)
async def test_a_request_that_fits_nobody_is_forced_on_nobody(bazaar, model, script):
    model.script = list(script)
    [question] = (await outcome(bazaar, "How far is Vega?")).questions
    assert "No agent seems to fit" in question.text
    assert len(model.requests) == len(script)


async def test_the_model_chooses_among_those_that_it_finds_fit(bazaar, model):
    def script(request):
        if request.system == CHECK_THE_FIT:
            return "no" if "job: Bakes" in request.messages[-1].text else "yes"
        return plan(("a", "vet", "x")) if is_planner(request) else FAIR

    model.script = script
    assert (await outcome(bazaar, "Something for the fair")).output == "vet"
    assert choices(model.requests[-1]) == {"florist", "vet"}
    assert steps_allowed(model.requests[-1])["maxItems"] == 1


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
        if request.system == CHECK_THE_FIT:
            return "yes"
        return f"{PLUMBER}\n{BAKER}" if "damp" in request.messages[-1].text else PLUMBER

    model.script = script
    await outcome(bazaar, "We are damp and peckish")
    await asyncio.gather(*(outcome(bazaar, f"Leak {n}") for n in range(MAX_KEPT_PLANS + 5)))
    kept = [it.request for it in await bazaar.plans()]
    assert len(kept) == MAX_KEPT_PLANS and "We are damp and peckish" in kept
