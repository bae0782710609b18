"""Replicas against throughput, and how soon they come and go."""

import asyncio
import json
import shutil
import signal
import time
from pathlib import Path

from benchmarks.measure import SHOAL, Row, Target, verify
from benchmarks.stage import Stage, cluster_of
from tests.harness import Served, send, until

ONE, ALLOWED = "one replica", "the allowance"
FOUR = Row("Four slot-bound replicas", "jobs/s", [Target(3.8, (ONE,))])
BURST = Row("A burst reaches a new replica", "s", [Target(1, (ALLOWED,))])
SHRINK = Row("Back at `min`, with `idle: 5s`", "s")
REPLACE = Row("A killed replica's replacement works", "s", [Target(1, (ALLOWED,))])
ROWS = [FOUR, BURST, SHRINK, REPLACE]
TEAM = Path(__file__).with_name("scaling_team")
SLOTS = 10
TASK_S = 0.5
ALLOWED_S = 5


async def has_replicas(team, agent: str, count: int) -> None:
    async def is_there():
        return json.loads(await team.wire.get("/api/load"))[agent]["replicas"] == count

    await until(is_there)


async def throughput(team, agent: str, replicas: int, rounds: int) -> float:
    """Jobs a second, from the first submission to the last result."""
    await has_replicas(team, agent, replicas)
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
    await has_replicas(team, "elastic", 1)
    return reached, time.time() - start


async def replacement(team, served: Served) -> float:
    """Seconds from killing an agent's only replica until a task starts on the next."""
    [replica] = served.replicas("one")
    start = time.time()
    send(replica, signal.SIGKILL)
    return await (await team.submit(to="one", input=0)).result() - start


async def alone(stage: Stage) -> None:
    rounds, samples = stage.size.scaling_rounds, range(stage.size.peer_repeats)
    served = Served(shutil.copytree(TEAM, stage.scratch / "scaling"), env={"SLOTS": str(SLOTS)})
    async with cluster_of(served) as cluster:
        team = cluster.client
        async with stage.attempt("replicas against throughput"):
            FOUR.samples[ONE] = [await throughput(team, "one", 1, rounds) for _ in samples]
            FOUR.samples[SHOAL] = [await throughput(team, "four", 4, rounds) for _ in samples]
        async with stage.attempt("bursts"):
            bursts = [await burst(team) for _ in samples]
            BURST.samples = {SHOAL: [it[0] for it in bursts], ALLOWED: [ALLOWED_S]}
            SHRINK.samples = {SHOAL: [it[1] for it in bursts]}
        async with stage.attempt("replacements"):
            took = [await replacement(team, served) for _ in samples]
            REPLACE.samples = {SHOAL: took, ALLOWED: [ALLOWED_S]}
