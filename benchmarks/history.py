"""A long queue and a long history, against an empty store.

Jobs that never end hold the team's places while a queue is built, listed and restarted. Throughput
is the pace at which the queue's head drains once they are cancelled.
"""

import asyncio
import math
import time
from itertools import pairwise

from benchmarks.doors import session
from benchmarks.graphs import DIAMOND, PAYLOAD
from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import LIMIT_S, Cluster, Stage, cluster_of, team_in
from shoal.client import Job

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
PAGE = 50
CHUNK = 5000
SPARE_HOLDERS = PAGE
"""A holder does end each minute and at each restart, and one of these takes its place."""
TASKS_A_JOB = len(DIAMOND) + 1

Figures = dict[str, list[float]]


class History:
    def __init__(self, stage: Stage, cluster: Cluster) -> None:
        self.size = stage.size
        self.cluster = cluster
        self.finished_jobs = 0
        # A whole number of turns of the places, since jobs that start together end together.
        self.window = 2 * stage.size.diamonds
        self.timed_jobs = (stage.size.repeats + 2) * self.window

    async def figures(self, queued: int = 0) -> Figures:
        """With this many jobs in the queue. They have all finished afterwards."""
        holders = await self._submit("stuck", self.size.diamonds + SPARE_HOLDERS)
        jobs = await self._submit("diamond", max(0, queued - SPARE_HOLDERS))
        listing = [1000 * it for it in await seconds(self._list, LISTINGS)]
        restart = [await self._restart() for _ in range(self.size.peer_repeats)]
        jobs += await self._submit("diamond", max(0, self.timed_jobs - len(jobs)))
        waiting = await self.cluster.client.jobs(state="queued", to="diamond", counted=True)
        verify(waiting.total, len(jobs))
        throughput = await self._drain(holders, jobs[: self.timed_jobs])
        await self._collect(jobs[self.timed_jobs :])
        return {"throughput": throughput, "listing": listing, "restart": restart}

    async def fill(self, tasks: int) -> None:
        while (left := math.ceil(tasks / TASKS_A_JOB) - self.finished_jobs) > 0:
            await self._collect(await self._submit("diamond", min(left, CHUNK)))

    async def _submit(self, to: str, count: int) -> list[Job]:
        jobs = []
        for start in range(0, count, CHUNK):
            chunk = range(start, min(start + CHUNK, count))
            jobs += await asyncio.gather(
                *(self.cluster.client.submit(PAYLOAD, to=to) for _ in chunk)
            )
        return jobs

    async def _collect(self, jobs: list[Job]) -> float:
        """Gives the time at which the last one ended."""
        verify(await asyncio.gather(*(job.result() for job in jobs)), [PAYLOAD] * len(jobs))
        self.finished_jobs += len(jobs)
        return time.perf_counter()

    async def _list(self) -> None:
        verify(len((await self.cluster.client.jobs(limit=PAGE)).jobs), PAGE)

    async def _restart(self) -> float:
        await asyncio.to_thread(self.cluster.served.stop)
        start = time.perf_counter()
        await asyncio.to_thread(self.cluster.served.start)
        await self._list()
        return time.perf_counter() - start

    async def _drain(self, holders: list[Job], jobs: list[Job]) -> list[float]:
        """Steps a second in each window but the first and the last."""
        starts = range(0, len(jobs), self.window)
        ends = asyncio.gather(*(self._collect(jobs[at : at + self.window]) for at in starts))
        async with session(self.cluster.token) as http:

            async def cancel(job: Job) -> None:
                url = f"{self.cluster.url}/api/jobs/{job.id}/cancel"
                async with http.post(url) as response:
                    await response.read()

            await asyncio.gather(*map(cancel, holders))
        steps = self.window * len(DIAMOND)
        return [steps / (end - start) for start, end in pairwise(sorted(await ends)[:-1])]


async def alone(stage: Stage) -> None:
    size = stage.size
    async with cluster_of(team_in(stage, "history", {"JOBS": str(size.diamonds)})) as cluster:
        history = History(stage, cluster)
        async with asyncio.timeout(5 * LIMIT_S):  # each part builds on the one before
            empty = await history.figures()
            _record(QUEUED, await history.figures(size.queued), empty)
            await history.fill(size.finished)
            _record(FINISHED, await history.figures(), empty)


def _record(rows: dict[str, Row], figures: Figures, empty: Figures) -> None:
    for name, row in rows.items():
        row.samples = {SHOAL: figures[name], EMPTY: empty[name]}
