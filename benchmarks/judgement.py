"""How well a real model routes and plans: `python -m benchmarks.judgement routing|goals`."""

import asyncio
import json
import tempfile
from collections import Counter
from pathlib import Path

import click
import yaml

from tests.harness import Served

ROUTING = Path(__file__).parents[1] / "tests" / "data" / "routing.json"
DESK = '''
STOCK = {"kettle": 42, "toaster": 17, "blender": 8, "grinder": 63, "mixer": 29}
PRICES = {"kettle": 35, "toaster": 54, "blender": 89, "grinder": 71, "mixer": 120}

async def name(task):
    return task.text

def stock(product: str) -> str:
    """Counts a product in the warehouse."""
    return f"We have {STOCK[_key(product)]} units of {product} in stock."

def price(product: str) -> str:
    """Gives a product's price."""
    return f"One {product} costs {PRICES[_key(product)]} euros."

def _key(product):
    return product.lower().rstrip("s")
'''
INSTRUCTIONS = "Call your tool first. Then give its figure in one sentence."
TWO_AGENTS = {
    "warehouse": {
        "description": "Knows how many units of a product are in stock.",
        "instructions": INSTRUCTIONS,
        "tools": ["desk:stock"],
    },
    "pricing": {
        "description": "Knows the price of a product.",
        "instructions": INSTRUCTIONS,
        "tools": ["desk:price"],
    },
}
GOALS = {
    "How many kettles do we have, and what does a kettle cost?": (42, 35),
    "Tell me the price of a toaster and how many toasters are in stock.": (54, 17),
    "A customer asks whether blenders are available and what one costs.": (8, 89),
    "Give me the stock level and the price for the grinder.": (63, 71),
    "What does a mixer cost, and how many kettles are left?": (120, 42),
    "Check how many toasters remain, then find the price of a blender.": (17, 89),
    "I need the price of a grinder and the number of mixers in the warehouse.": (71, 29),
    "Write one line on the mixer: units on hand and price.": (29, 120),
    "Report the blender stock together with the kettle price.": (8, 35),
    "Before I order: what is a toaster's price, and how many grinders do you hold?": (54, 63),
}


async def routing(client) -> None:
    cases, tally = json.loads(ROUTING.read_text()), Counter()
    unfit = [{"text": text, "agent": None, "language": "unfit"} for text in cases["unfit"]]
    for case in cases["requests"] + unfit:
        job = await client.submit(case["text"])
        status = await job.wait()
        chosen = {it.agent for it in (await job.detail()).tasks} & cases["agents"].keys()
        right = chosen == {case["agent"]} if case["agent"] else bool(status.questions)
        tally[case["language"], right] += 1
        click.echo(
            f"{right} {case['agent']} {sorted(chosen)} {status.error or status.state}", err=True
        )
    for group in dict.fromkeys(group for group, _ in tally):
        click.echo(f"{group}: {tally[group, True]} of {tally[group, True] + tally[group, False]}")


async def goals(client) -> None:
    successes = 0
    for goal, figures in GOALS.items():
        job = await client.submit(goal)
        status = await job.wait()
        agents = {it.agent for it in (await job.detail()).tasks}
        words = "".join(it if it.isdigit() else " " for it in str(status.output)).split()
        right = agents >= TWO_AGENTS.keys() and all(str(it) in words for it in figures)
        successes += right
        click.echo(f"{right} {goal} {status.output or status.error or status.state}", err=True)
    click.echo(f"{successes} of {len(GOALS)} were planned across both agents and answered right")


def thirty_agents() -> dict:
    """As workflows over one function, so that a laptop need not start thirty processes."""
    workflows = {
        name: {"description": description, "steps": {"only": {"agent": "name"}}}
        for name, description in json.loads(ROUTING.read_text())["agents"].items()
    }
    function = {"description": "Internal.", "run": "desk:name"}
    return {"agents": {"name": function}, "workflows": workflows}


@click.command()
@click.argument("what", type=click.Choice(["routing", "goals"]))
@click.option("--model", default="local")
def main(what, model):
    team = thirty_agents() if what == "routing" else {"agents": TWO_AGENTS}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "desk.py").write_text(DESK)
        Path(scratch, "team.yaml").write_text(
            yaml.safe_dump({"name": what, **team}, sort_keys=False)
        )

        async def measure(served):
            async with served.connect() as client:
                await {"routing": routing, "goals": goals}[what](client)

        with Served(scratch, "--model", model) as served:
            asyncio.run(measure(served))


if __name__ == "__main__":
    main()
