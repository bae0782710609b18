"""Steady mixed work for ten minutes: the last tenth of it against the second."""

import asyncio
import time

from benchmarks.crowd import resident
from benchmarks.graphs import PAYLOAD
from benchmarks.measure import SHOAL, Row, Target, verify
from benchmarks.messages import send_messages
from benchmarks.stage import ANSWER, Stage, cluster_of, team_in

EARLY = "its second tenth"
FLAT = [Target(1 / 1.05, (EARLY,))]
MEMORY, DESCRIPTORS = Row("Soak: memory", "MB", FLAT), Row("Soak: descriptors", "open", FLAT)
ROWS = [MEMORY, DESCRIPTORS]
TENTHS = 10


async def alone(stage: Stage) -> None:
    count, memory, descriptors = stage.size.at_once, [], []
    async with cluster_of(team_in(stage, "soak")) as cluster:
        for _ in range(TENTHS):
            memory.append([])
            descriptors.append([])
            end = time.monotonic() + stage.size.soak_s / TENTHS
            while not memory[-1] or time.monotonic() < end:
                steps, turns, _ = await asyncio.gather(
                    cluster.client.map([PAYLOAD] * count, to="diamond"),
                    cluster.client.map(["3 0"] * count, to="looper"),
                    send_messages(f"{cluster.url}/agents/step/", cluster.token, count, count),
                )
                verify((steps, turns), ([PAYLOAD] * count, [ANSWER] * count))
                memory[-1].append(resident(cluster) / 1e6)
                descriptors[-1].append(sum(it.num_fds() for it in cluster.processes))
    MEMORY.samples = {SHOAL: memory[-1], EARLY: memory[1]}
    DESCRIPTORS.samples = {SHOAL: descriptors[-1], EARLY: descriptors[1]}
