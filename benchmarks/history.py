"""A long queue and a long history, against an empty store."""

import asyncio
import time

from benchmarks.dags import diamonds, workflow
from benchmarks.graphs import DIAMOND, PAYLOAD
from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import Cluster, Stage, cluster_of, team_in

EMPTY = "an empty store"
MEASURES = {"throughput": "steps/s", "listing": "ms", "restart": "s"}
QUEUED, FINISHED = (
    {
        name: Row(f"{case}: {name}", unit, [Target(1 / 1.25, (EMPTY,))])
        for name, unit in MEASURES.items()
    }
    for case in ("A long queue", "A long history")
)
ROWS = [*QUEUED.values(), *FINISHED.values()]
LISTINGS = 21
CHUNK = 5000


async def _figures(stage: Stage, cluster: Cluster) -> dict[str, list[float]]:
    async def run(text):
        return await (await cluster.client.submit(text, to="diamond", priority=1)).result()

    throughput = await diamonds(run, stage.size.diamonds, stage.size.repeats)
    listing = [1000 * it for it in await seconds(cluster.client.jobs, LISTINGS)]
    cluster.served.stop()
    start = time.perf_counter()
    await asyncio.to_thread(cluster.served.start)
    verify(await run(PAYLOAD), PAYLOAD)
    return {"throughput": throughput, "listing": listing, "restart": [time.perf_counter() - start]}


async def alone(stage: Stage) -> None:
    size = stage.size
    # Room for every waiting job, so that they wait for their agent and the measured ones run.
    limits = {"JOBS": str(size.queued + size.diamonds)}
    async with cluster_of(team_in(stage, "history", limits)) as cluster:
        empty = await _figures(stage, cluster)
        tasks = 0
        while tasks < size.finished:
            jobs = min(CHUNK, size.finished // len(DIAMOND)) // 2
            await cluster.client.map([PAYLOAD] * jobs, to="diamond")
            await asyncio.gather(
                *(workflow(cluster, "fan-out")("", ["x"] * jobs) for _ in range(10))
            )
            tasks += jobs * (len(DIAMOND) + 1 + 10)
        finished = await _figures(stage, cluster)
        for start in range(0, size.queued, CHUNK):
            count = min(CHUNK, size.queued - start)
            await asyncio.gather(
                *(cluster.client.submit(PAYLOAD, to="stuck") for _ in range(count))
            )
        queued = await _figures(stage, cluster)
    for rows, figures in ((FINISHED, finished), (QUEUED, queued)):
        for name, row in rows.items():
            row.samples = {SHOAL: figures[name], EMPTY: empty[name]}
