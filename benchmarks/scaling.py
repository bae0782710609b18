"""Replicas against throughput, and how soon they come and go: `python -m benchmarks.scaling`."""

import asyncio
import json
import signal
import statistics
import tempfile
import time
from pathlib import Path

import click
import uvloop
import yaml

from benchmarks.measure import verify
from tests.harness import Served, send, until

SLOTS = 10
TASK_S = 0.5
IDLE_S = 5
STEPS = """
import asyncio, time

async def nap(task):
    began = time.time()
    await asyncio.sleep(task.input)
    return began
"""


def write_team(folder: Path) -> Path:
    sizes = {"one": {"min": 1}, "four": {"min": 4}, "elastic": {"min": 1, "max": 2, "idle": IDLE_S}}
    agents = {
        name: {"description": "Naps.", "run": "steps:nap", "replicas": {"slots": SLOTS, **size}}
        for name, size in sizes.items()
    }
    (folder / "team.yaml").write_text(yaml.safe_dump({"name": "scaling", "agents": agents}))
    (folder / "steps.py").write_text(STEPS)
    return folder


async def throughput(team, agent: str, replicas: int, rounds: int) -> float:
    """Jobs a second, from the first submission to the last result."""
    count, start = replicas * SLOTS * rounds, time.perf_counter()
    outputs = await team.map([TASK_S] * count, to=agent)
    elapsed = time.perf_counter() - start
    verify([type(it) for it in outputs], [float] * count)
    return count / elapsed


async def burst(team) -> tuple[float, float]:
    """Seconds until a task starts on a new replica, and from the burst's end until it is gone."""
    blockers = [await team.submit(to="elastic", input=3600) for _ in range(SLOTS)]
    start = time.time()
    reached = await (await team.submit(to="elastic", input=0)).result() - start
    start = time.time()
    await asyncio.gather(*(job.cancel() for job in blockers))

    async def shrunk():
        return json.loads(await team.wire.get("/api/load"))["elastic"]["replicas"] == 1

    await until(shrunk)
    return reached, time.time() - start


async def replacement(team, served: Served) -> float:
    """Seconds from killing an agent's only replica until a task starts on the next."""
    [replica] = served.processes("ServeReplica:scaling:one")
    start = time.time()
    send(replica, signal.SIGKILL)
    return await (await team.submit(to="one", input=0)).result() - start


async def measure(served: Served, rounds: int, repeats: int) -> dict[str, list[float]]:
    async with served.connect() as team:
        one = [await throughput(team, "one", 1, rounds) for _ in range(repeats)]
        four = [await throughput(team, "four", 4, rounds) for _ in range(repeats)]
        bursts = [await burst(team) for _ in range(repeats)]
        replaced = [await replacement(team, served) for _ in range(repeats)]
    return {
        "1 slot-bound replica, jobs/s": one,
        "4 slot-bound replicas, jobs/s": four,
        "4 replicas against 1 (target: at least 3.8)": [
            many / few for many, few in zip(four, one, strict=True)
        ],
        "A burst reaches a new replica, s (target: at most 5)": [it[0] for it in bursts],
        f"Back at `min` with `idle: {IDLE_S}s`, s": [it[1] for it in bursts],
        "A killed replica's replacement works, s (target: at most 5)": replaced,
    }


@click.command()
@click.option("--tiny", is_flag=True, help="Only show that it still runs.")
def main(tiny):
    with tempfile.TemporaryDirectory() as scratch, Served(write_team(Path(scratch))) as served:
        rows = uvloop.run(measure(served, rounds=1 if tiny else 20, repeats=1 if tiny else 3))
    click.echo("| Figure | Median | Range |\n|---|---|---|")
    for title, samples in rows.items():
        spread = f"{min(samples):.2f} to {max(samples):.2f}"
        click.echo(f"| {title} | {statistics.median(samples):.2f} | {spread} |")


if __name__ == "__main__":
    main()
