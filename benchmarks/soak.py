"""Steady mixed work for ten minutes: the last tenth of it against the second."""

import asyncio
import time
from statistics import median

import psutil

from benchmarks.doors import CLI, Door, doors_of, each
from benchmarks.graphs import PAYLOAD
from benchmarks.measure import SHOAL, Row, Target, verify
from benchmarks.stage import ANSWER, LIMIT_S, Stage, cluster_of, team_in

EARLY = "its second tenth"
FLAT = [Target(1 / 1.05, (EARLY,))]
MEMORY, DESCRIPTORS = Row("Soak: memory", "MB", FLAT), Row("Soak: descriptors", "open", FLAT)
ROWS = [MEMORY, DESCRIPTORS]
TENTHS = 10


async def _work(door: Door, count: int) -> None:
    steps, turns, streamed = await asyncio.gather(
        door.run_all("diamond", [PAYLOAD] * count),
        door.run_all("looper", ["3 0"] * count),
        each(lambda text: door.follow("looper", text, lambda: 0), ["1 0"] * (count // 10 + 1)),
    )
    verify((steps, {*turns, *streamed}), ([PAYLOAD] * count, {ANSWER}))


async def alone(stage: Stage) -> None:
    memory, descriptors = [], []
    async with cluster_of(team_in(stage, "soak")) as cluster, doors_of(cluster) as doors:
        del doors[CLI]  # it is the client, in a process that ends
        start = time.monotonic()
        for tenth in range(1, TENTHS + 1):
            memory.append([])
            descriptors.append([])
            while not memory[-1] or time.monotonic() < start + stage.size.soak_s * tenth / TENTHS:
                async with asyncio.timeout(LIMIT_S):
                    await asyncio.gather(*(_work(it, stage.size.at_once) for it in doors.values()))
                memory[-1].append(cluster.resident_bytes() / 1e6)
                descriptors[-1].append(cluster.total(psutil.Process.num_fds))
        jobs = (await cluster.client.jobs(counted=True)).total
    for row, tenths in ((MEMORY, memory), (DESCRIPTORS, descriptors)):
        row.samples = {SHOAL: tenths[-1], EARLY: tenths[1]}
        row.note = f"{jobs:,} jobs; by tenth: {', '.join(f'{median(it):.0f}' for it in tenths)}"
