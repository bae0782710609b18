"""Statistics, spans and alerts, all read from events that are already committed."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from shoal.actors.spec import events as ev
from shoal.actors.spec.queries import ListJobs, PutRecord
from shoal.actors.spec.stats import Stats
from shoal.actors.spec.team import Team
from shoal.actors.spec.tracing import working_on
from shoal.actors.spec.work import JobState
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.state import Job, Task
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.telemetry.alerts import Alerter
from shoal.actors.supervisor.telemetry.report import stats_of
from shoal.actors.supervisor.telemetry.tally import Tally, Try

if TYPE_CHECKING:
    from shoal.actors.supervisor.telemetry.spans import Spans

RECALLED_JOBS = 1000
FLUSH_S = 5

log = logging.getLogger(__name__)


class Telemetry:
    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        self._scheduler = scheduler
        self._store = store
        self._since = scheduler.ledger.now
        self._tally = Tally(self._scheduler.team)
        self._tries: dict[tuple[Task, str], Try] = {}
        self._served = scheduler.team.limits.jobs > 0
        self._spans = _spans_for(scheduler.team)
        alerts = scheduler.team.alerts if self._served else None
        self._alerter = alerts and Alerter(alerts, scheduler, store)
        self.records: list[PutRecord] = []
        """To be written with the next commit."""
        for job in scheduler.jobs.values():
            self._take_up(job)

    def see(self, logs: Mapping[Job, Sequence[ev.Event]]) -> None:
        try:
            for job, events in logs.items():
                self._read(job, events)
                if self._spans and job.state.finished:
                    self._spans.forget(job)
            if self._alerter:
                self.records += self._alerter.review(self._scheduler.ledger.now)
        except Exception:
            log.exception("Some events were not counted or traced")  # the jobs go on

    async def flush(self) -> None:
        """Sends the spans that wait, before the process ends."""
        if self._spans:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self._spans.exporter.flush), FLUSH_S)

    def stats(self) -> Stats:
        began = "the supervisor started" if self._served else self._recall()
        return stats_of(self._scheduler, self._tally, self._store.count_jobs(), self._since, began)

    def _recall(self) -> str:
        """A team that nobody serves has only its past to tell of."""
        jobs = self._store.list_jobs(ListJobs(limit=RECALLED_JOBS)).jobs
        self._tally = Tally(self._scheduler.team)
        for status in jobs:
            events = self._store.events(status.id)
            self._read(Job.replay(events), events, live=False)
            self._since = status.created
        if not jobs:
            return "the store was opened; it holds no job"
        return f"the first of its latest {len(jobs):,} job(s) came (the team is not being served)"

    def _take_up(self, job: Job) -> None:
        """Calls that were in flight at a restart are timed from the restart."""
        for task in job.tasks:
            if self._spans:
                self._spans.take_up(task)
            for key, entry in task.journal.items():
                if entry.open and entry.call.kind != "agent":
                    began = ev.Began(at=job.updated, call=entry.call, value=entry.arguments)
                    self._tries[task, key] = Try(task.post, began)

    def _read(self, job: Job, events: Sequence[ev.Event], *, live: bool = True) -> None:
        spans = self._spans if live else None
        # Comparing kinds is several times quicker than `match` on the classes.
        for event in events:
            if event.kind == "finished":
                self._tally.add_task(job.tasks[event.task], event)
                if spans:
                    spans.add_task(job.tasks[event.task], event)
            elif event.kind == "began":
                if event.call.kind != "agent":  # the task that it creates speaks for it
                    task = job.tasks[event.task]
                    self._tries[task, event.call.key] = Try(task.post, event)
            elif event.kind == "ended":
                task = job.tasks[event.task]
                if made := self._tries.pop((task, event.key), None):
                    self._tally.add_call(task, made, event)
                    if spans:
                        spans.add_call(task, made.began, event)
            elif event.kind == "moved":
                if event.state is JobState.FAILED and self._served:
                    _log_failure(job)
            elif event.kind == "reassigned":
                self._tally.add_reassignment(job.tasks[event.task], event)
            elif event.kind == "reopened" and spans:
                spans.take_up(job.tasks[event.task], reopened=True)


def _log_failure(job: Job) -> None:
    if error := job.root.error:
        token = working_on.set((job.id, 0, job.request.traceparent))
        log.warning("The job failed: %s", error.message)
        working_on.reset(token)


def _spans_for(team: Team) -> "Spans | None":
    """Tracing is on once a variable says where to, and until then the SDK is not even imported."""
    chosen = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if disabled or chosen == "none" or not (chosen or any(map(os.environ.get, endpoints))):
        return None
    from shoal.actors.supervisor.telemetry.spans import Spans

    try:
        if chosen not in ("", "otlp"):
            raise ValueError(f"OTEL_TRACES_EXPORTER is '{chosen}'; choose otlp or none")
        return Spans(team)
    except (ValueError, OSError) as error:
        log.error("Nothing is traced: %s.", error)
        return None
