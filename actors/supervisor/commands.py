"""Callers' queries: those that change a job go before the commit, and all are answered after."""

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import File
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import JobState, JobStatus, Request
from shoal.actors.supervisor import questions, reruns
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.state import Job
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.views import detail_of, status_of

HISTORY_JOBS = 20


class Commands:
    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        self._scheduler = scheduler
        self._store = store
        self.files: list[q.PutRecord] = []
        """Those of the batch's new jobs, to be committed with them."""

    def carry_out(self, query: q.Query[Json], stored: set[str]) -> None:
        """`stored` holds those of the batch's submitted ids that the store has already."""
        scheduler = self._scheduler
        match query:
            case q.Submit(request, files):
                if request.id not in stored and request.id not in scheduler.jobs:
                    scheduler.submit(request)
                    for path, file in files.items():
                        self.files.append(q.PutRecord(request.id, path, file.model_dump()))
            case q.Cancel():
                scheduler.cancel(self._job(query), query.task)
            case q.Pause():
                scheduler.pause(self._job(query), query.paused)
            case q.Amend():
                scheduler.amend(self._job(query), query.text)
            case q.GiveAnswer():
                self._answer(query)
            case q.Retry():
                scheduler.retry(self._job(query))
            case q.Fork():
                request = reruns.fork(self._job(query), query.step, query.new_id)
                files = {
                    it.key: File(**it.value) for it in self._store.records(q.GetRecords(query.job))
                }
                self.carry_out(q.Submit(request, files), self._store.known([request.id]))

    def result(self, query: q.Query[Json]) -> Json:
        try:
            return self._result(query)
        except (TypeError, ValueError, OverflowError) as error:
            # Nothing in memory has changed, so the batch need not fail with it.
            raise ShoalError(f"The query is malformed: {error}", Cause.INVALID) from error

    def _result(self, query: q.Query[Json]) -> Json:
        match query:
            case q.Submit(request):
                return self.status(request.id, None)
            case q.Fork():
                return self.status(query.new_id, None)
            case q.GetDetail():
                return detail_of(self._job(query))
            case q.GetHistory():
                return self._history(self._job(query).request)
            case q.JobQuery():
                if status := self.status(query.job, query.owner):
                    return status
                raise _not_found(query.job)
            case q.GetValue():
                if job := self._scheduler.jobs.get(query.job):
                    return self._scheduler.dispatcher.freight.value(job, query)
                raise _not_found(query.job)
            case q.ListJobs():
                return self._list_jobs(query)
            case q.ListCalls():
                return self._store.list_calls(query)
            case q.GetLoad():
                return self._scheduler.dispatcher.load()
            case q.Prune():
                return self._store.prune(query.before)
            case q.GetRecords():
                return self._store.records(query)
        raise TypeError(f"{type(query).__name__} is not known")

    def status(self, id: str, owner: str | None) -> JobStatus | None:
        job = self._scheduler.jobs.get(id)
        status = status_of(job) if job else self._store.status(id)
        if status and not job and not status.state.finished:
            status = status_of(Job.replay(self._store.events(id)))  # no jobs are loaded
        return status if status and owner in (None, status.caller) else None

    def _list_jobs(self, query: q.ListJobs) -> q.JobPage:
        page = self._store.list_jobs(query)
        for status in page.jobs:
            if job := self._scheduler.jobs.get(status.id):
                status.usage = job.usage  # its row is not rewritten at every call
        return page

    def _history(self, request: Request) -> list[dict[str, Json]]:
        earlier = q.ListJobs(
            request.caller, JobState.COMPLETED, request.context_id, limit=HISTORY_JOBS
        )
        history = []
        for job in reversed(self._store.list_jobs(earlier).jobs):
            order = Job.replay(self._store.events(job.id, limit=1)).request.order
            status = self._store.status(job.id)
            history.append({"text": order.text, "output": status and status.output})
        return history

    def _answer(self, query: q.GiveAnswer) -> None:
        job = self._job(query)
        if query.answer.id in job.answer_ids:
            return  # sent again after a restart
        question = questions.pick(job, query.question)
        if query.owner is not None and question.kind != "question":
            message = f"Only an operator can answer {question.id} ({question.kind})."
            raise ShoalError(message, Cause.REFUSED)
        self._scheduler.answer(job, question.id, query.answer)

    def _job(self, query: q.JobQuery[Json]) -> Job:
        job = self._scheduler.jobs.get(query.job)
        if job is None and (log := self._store.events(query.job)):
            job = Job.replay(log)
        if job is None or query.owner not in (None, job.request.caller):
            raise _not_found(query.job)
        return job


def _not_found(id: str) -> ShoalError:
    return ShoalError(f"There is no job {id}.", Cause.NOT_FOUND)
