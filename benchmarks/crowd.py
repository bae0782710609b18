"""Thousands of agent tasks in flight, each waiting on a slow model."""

import asyncio

from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import ANSWER, Cluster, Stage

IDEAL, ALLOWED = "the ideal", "the allowance"
TIME = Row("Tasks in flight, two slow model calls each", "s", [Target(1 / 1.25, (IDEAL,))])
MEMORY = Row("Memory for a task in flight", "KB", [Target(1, (ALLOWED,))])
ROWS = [TIME, MEMORY]
MODEL_CALLS = 2


async def shoal(stage: Stage, cluster: Cluster) -> None:
    count, call_s = stage.size.crowd, stage.size.crowd_call_s
    seen = []

    async def work():
        texts = [f"{MODEL_CALLS - 1} {call_s}"] * count
        running = asyncio.ensure_future(cluster.client.map(texts, to="looper"))
        while not running.done():
            await asyncio.wait([running], timeout=call_s / 4)
            seen.append(cluster.resident_bytes())
        verify(running.result(), [ANSWER] * count)

    async with stage.attempt("tasks in flight"):
        verify(await cluster.client.map(["1 0"], to="looper"), [ANSWER])
        before = cluster.resident_bytes()
        took = await seconds(work, stage.size.peer_repeats)
        TIME.samples = {SHOAL: took, IDEAL: [MODEL_CALLS * call_s]}
        if cluster.served:  # one figure, since later samples reuse the memory of the first
            MEMORY.samples = {SHOAL: [max(max(seen) - before, 1) / count / 1000], ALLOWED: [100]}
