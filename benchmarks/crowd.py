"""Thousands of agent tasks in flight, each waiting on a slow model."""

import asyncio

from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import ANSWER, Cluster, Stage

IDEAL, ALLOWED = "the ideal", "the allowance"
TIME = Row("Tasks in flight, two slow model calls each", "s", [Target(1 / 1.25, (IDEAL,))])
MEMORY = Row("Memory for a task in flight", "KB", [Target(1, (ALLOWED,))])
ROWS = [TIME, MEMORY]
MODEL_CALLS = 2


def resident(cluster: Cluster) -> int:
    return sum(process.memory_info().rss for process in cluster.processes)


async def shoal(stage: Stage, cluster: Cluster) -> None:
    count, call_s = stage.size.crowd, stage.size.crowd_call_s
    await cluster.client.map(["1 0"], to="looper")
    before, seen = resident(cluster), []

    async def work():
        texts = [f"{MODEL_CALLS - 1} {call_s}"] * count
        running = asyncio.ensure_future(cluster.client.map(texts, to="looper"))
        while not running.done():
            await asyncio.wait([running], timeout=call_s / 4)
            seen.append(resident(cluster))
        verify(running.result(), [ANSWER] * count)

    TIME.samples = {SHOAL: await seconds(work, 1), IDEAL: [MODEL_CALLS * call_s]}
    if cluster.served:
        MEMORY.samples = {SHOAL: [max(max(seen) - before, 1) / count / 1000], ALLOWED: [100]}
