"""A long queue and a long history, against an empty store.

Jobs that never end hold the team's places while a queue is built, listed and restarted. Throughput
is the pace at which the queue's head drains once they are cancelled. A second team, on an empty
store, takes turns with the first, since a machine's speed drifts over minutes.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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


class History:
    def __init__(self, stage: Stage, cluster: Cluster) -> None:
        self.size = stage.size
        self.cluster = cluster
        self.finished_jobs = 0
        # A whole number of turns of the places, since jobs that start together end together.
        self.window = 2 * stage.size.diamonds
        self.timed_jobs = (stage.size.repeats + 2) * self.window
        self._holders: list[Job] = []
        self._queue: list[Job] = []

    async def hold(self, queued: int) -> None:
        self._holders = await self._submit("stuck", self.size.diamonds + SPARE_HOLDERS)
        self._queue = await self._submit("diamond", max(0, queued - SPARE_HOLDERS))

    async def listing(self) -> list[float]:
        return [1000 * it for it in await seconds(self._list, LISTINGS)]

    async def restart(self) -> list[float]:
        await asyncio.to_thread(self.cluster.served.stop)
        start = time.perf_counter()
        await asyncio.to_thread(self.cluster.served.start)
        await self._list()
        return [time.perf_counter() - start]

    async def throughput(self) -> list[float]:
        """Lets the queue go."""
        self._queue += await self._submit("diamond", max(0, self.timed_jobs - len(self._queue)))
        waiting = await self.cluster.client.jobs(state="queued", to="diamond", counted=True)
        verify(waiting.total, len(self._queue))
        timed, self._queue = self._queue[: self.timed_jobs], self._queue[self.timed_jobs :]
        return await self._drain(self._holders, timed)

    async def fill(self, tasks: int) -> None:
        await self._collect(self._queue)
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
    # Each part builds on the one before.
    async with _history(stage, "history") as full, asyncio.timeout(5 * LIMIT_S):
        async with _history(stage, "empty") as empty:
            await _compare(QUEUED, full, empty, size.queued)
        await full.fill(size.finished)
        async with _history(stage, "empty-again") as empty:
            await _compare(FINISHED, full, empty, queued=0)


@asynccontextmanager
async def _history(stage: Stage, name: str) -> AsyncIterator[History]:
    async with cluster_of(team_in(stage, name, {"JOBS": str(stage.size.diamonds)})) as cluster:
        yield History(stage, cluster)


async def _compare(rows: dict[str, Row], full: History, empty: History, queued: int) -> None:
    await full.hold(queued)
    await empty.hold(0)
    # The full one drains last, since it may go on for minutes.
    for measure in [*["restart", "listing"] * full.size.peer_repeats, "throughput"]:
        for name, history in ((EMPTY, empty), (SHOAL, full)):
            rows[measure].samples.setdefault(name, []).extend(await getattr(history, measure)())
