"""A span for each task and for each try of a call, sent when it ends."""

import os
from collections import defaultdict
from functools import cache

from opentelemetry.trace import Status, StatusCode

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Failure
from shoal.actors.spec.team import Team
from shoal.actors.spec.tracing import origin_of, span_id
from shoal.actors.supervisor.state import Job, Task
from shoal.actors.supervisor.telemetry import conventions
from shoal.actors.supervisor.telemetry.conventions import Naming
from shoal.actors.supervisor.telemetry.otlp import Exporter, Span

CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_exporter = cache(Exporter)  # its queue outlives a supervisor that starts over


class Spans:
    def __init__(self, team: Team) -> None:
        self._team = team
        capture = os.environ.get(CAPTURE_CONTENT, "").strip().lower()
        self._with_content = capture in ("true", "span_only", "span_and_event")
        self.exporter = _exporter(team.name, self._with_content)
        self._spent: dict[Job, set[str]] = defaultdict(set)
        """Ids that have been sent. Others' spans hang on them, so a first try always gets its."""

    def take_up(self, task: Task, *, reopened: bool = False) -> None:
        """Notes the spans that the task had before a restart or a retry."""
        keys = [key for key, entry in task.journal.items() if not entry.open]
        keys += [""] if reopened else []
        self._spent[task.job].update(span_id(task.job.id, task.number, key) for key in keys)

    def forget(self, job: Job) -> None:
        self._spent.pop(job, None)

    def add_task(self, task: Task, finished: ev.Finished) -> None:
        naming = conventions.name_task(self._team, task)
        naming.attributes["shoal.state"] = finished.state.value
        if self._with_content:
            naming.attributes.update(conventions.task_content(task, finished.value))
        start = (task.started or finished.at) if task.parent else task.job.created
        self._send(task, "", task.parent, naming, start, finished)

    def add_call(self, task: Task, began: ev.Began, ended: ev.Ended) -> None:
        naming = conventions.name_call(self._team, began.call, ended)
        if self._with_content:
            naming.attributes.update(conventions.call_content(began, ended))
        self._send(task, ended.key, task, naming, began.at, ended)

    def _send(
        self,
        task: Task,
        key: str,
        parent: Task | None,
        naming: Naming,
        start: float,
        end: ev.Finished | ev.Ended,
    ) -> None:
        job = task.job
        origin = origin_of(job.id, job.request.traceparent)
        if not self.exporter.samples(origin):
            return
        if (id := span_id(job.id, task.number, key)) in self._spent[job]:
            id = span_id(job.id, task.number, f"{key} again at {end.seq}")
        self._spent[job].add(id)
        naming.attributes.update({"shoal.job": job.id, "shoal.task": task.number})
        if end.error:
            naming.attributes["error.type"] = end.error.cause.value
        above = span_id(job.id, parent.number) if parent else origin.span
        span = Span(*naming, id, above, start, end.at, self._status(end.error))
        self.exporter.send(origin, span)

    def _status(self, error: Failure | None) -> Status | None:
        if error is None:
            return None
        # A message can quote a prompt, an argument or an output.
        return Status(StatusCode.ERROR, error.message if self._with_content else None)
