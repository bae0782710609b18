"""Cancels remote work that nobody here waits for any more.

The task that sent it cannot: when it is canceled it may be parked, or its worker may be dead.
"""

import asyncio
import logging
import time
from collections import defaultdict

from shoal.actors.agent.remote.directory import Directory
from shoal.actors.agent.remote.records import CHOICES, ERRANDS, Asker, Errand
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, ShoalError
from shoal.actors.spec.queries import GetDetail, GetRecords, GetStatus, PutRecord, Record
from shoal.actors.spec.work import FINISHED_TASK

SWEEP_S = 1.0
RETRY_S = 10.0
GIVE_UP_S = 86400.0

log = logging.getLogger(__name__)


class Recall:
    def __init__(self, directory: Directory, ask: Asker) -> None:
        self._directory = directory
        self._ask = ask
        self._known: dict[str, tuple[int, dict[int, str]]] = {}
        """For each job, its cursor and the agents of the tasks that were unfinished then."""
        self._canceling: set[str] = set()
        self._unreachable_since: dict[str, float] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                try:
                    for record in await self._orphans():
                        self._canceling.add(record.key)
                        group.create_task(self._cancel(record))
                except ShoalError as error:
                    log.info("Remote work was not reviewed: %s", error)
                await asyncio.sleep(SWEEP_S)

    async def _orphans(self) -> list[Record]:
        errands, choices = await asyncio.gather(
            self._ask(GetRecords(ERRANDS)), self._ask(GetRecords(CHOICES))
        )
        jobs = list({record.value["job"] for record in (*errands, *choices)})
        found = await asyncio.gather(*map(self._unfinished, jobs))
        self._known = {job: known for job, known in zip(jobs, found, strict=True) if known}
        unfinished = defaultdict(dict, {job: tasks for job, (_, tasks) in self._known.items()})
        stale = [it for it in choices if it.value["job"] not in self._known]
        await asyncio.gather(*(self._ask(PutRecord(CHOICES, it.key, None)) for it in stale))
        return [
            it
            for it in errands
            if unfinished[it.value["job"]].get(it.value["task"]) != it.value["to"]
            and it.key not in self._canceling
        ]

    async def _unfinished(self, job: str) -> tuple[int, dict[int, str]] | None:
        try:
            status = await self._ask(GetStatus(job, None))
        except ShoalError as error:
            if error.cause is Cause.NOT_FOUND:
                return None
            raise
        if status.state.finished:
            return None
        if (known := self._known.get(job)) and known[0] == status.cursor:
            return known
        detail = await self._ask(GetDetail(job, None))
        tasks = {it.number: it.agent for it in detail.tasks if it.state not in FINISHED_TASK}
        return detail.cursor, tasks

    async def _cancel(self, record: Record) -> None:
        errand = Errand(**record.value)
        try:
            if await self._is_settled(record.key, errand):
                self._unreachable_since.pop(record.key, None)
                # Not if a late id has been written meanwhile.
                await self._ask(PutRecord(ERRANDS, record.key, None, record.version))
            else:
                await asyncio.sleep(RETRY_S)
        except ShoalError as error:
            log.info("The errand to %s is kept: %s", errand.to, error)
        finally:
            self._canceling.remove(record.key)

    async def _is_settled(self, key: str, errand: Errand) -> bool:
        try:
            connection = self._directory.connection(errand.to, errand.registered_url)
            if errand.remote_task:
                await connection.cancel(errand.remote_task)
            elif errand.context:
                for task in await connection.tasks_in(errand.context):
                    await connection.cancel(task)
        except ShoalError as error:
            since = self._unreachable_since.setdefault(key, time.monotonic())
            if error.cause in INFRASTRUCTURE and time.monotonic() < since + GIVE_UP_S:
                return False
            log.info("A task of job %s was not canceled. %s", errand.job, error)
        return True
