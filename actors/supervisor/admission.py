"""Which jobs run: the team's places, the queue for them, and each job's clock."""

from collections import Counter
from collections.abc import Container

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.work import JobState, Request, TaskState
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.quotas import FairQueue
from shoal.actors.supervisor.state import Job, Task

QUEUE_FULL_RETRY_S = 5
STARTUP_GRACE_S = 300
"""How long past its deadline a job may wait for an agent's first replica."""


class Admission:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._limits = ledger.team.limits
        self.running: dict[Job, None] = {}
        self._queue: FairQueue[Job] = FairQueue()
        self._queued: dict[Job, None] = {}
        self._held: dict[Job, dict[Task, None]] = {}
        """Ready tasks of jobs that are queued or paused."""
        self._unfinished: Counter[str] = Counter()
        """By caller."""

    def admit(self, request: Request) -> None:
        """Counts in a job that is new or retried, if there is room for it."""
        if len(self.running) + len(self._queued) >= self._limits.jobs + self._limits.queue:
            message = f"The queue is full ({self._limits.queue} jobs). Try again later."
            raise ShoalError(message, Cause.RATE_LIMITED, QUEUE_FULL_RETRY_S)
        if request.most_jobs and self._unfinished[request.caller] >= request.most_jobs:
            message = f"This token has {request.most_jobs} unfinished jobs, which is its quota."
            raise ShoalError(message, Cause.RATE_LIMITED, QUEUE_FULL_RETRY_S)
        self._unfinished[request.caller] += 1

    def discharge(self, job: Job) -> None:
        self._unfinished[job.request.caller] -= 1
        if not self._unfinished[job.request.caller]:
            del self._unfinished[job.request.caller]

    def restore(self, job: Job) -> None:
        self._unfinished[job.request.caller] += 1
        if job.running:
            self.running[job] = None
            self.forgive_wait(job)

    def forgive_wait(self, job: Job) -> None:
        """Takes the time since the job's last event off its clock."""
        if job.running:
            self._ledger.record(job, ev.Moved(state=job.state, running=True))

    def lets_start(self, task: Task) -> bool:
        """If not, the task is kept here until its job runs."""
        job = task.job
        if job in self.running and not job.paused:
            return True
        self._held.setdefault(job, {})[task] = None
        return False

    def deadline(self, job: Job) -> float:
        return job.running_since + self._timeout(job) - job.elapsed

    def fail_overdue(self, stranded: Container[Job]) -> None:
        for job in self.running:
            deadline = self.deadline(job) + STARTUP_GRACE_S * (job in stranded)
            if job.running and not job.root.done and deadline <= self._ledger.now:
                message = f"The job ran past its limit of {self._timeout(job):g} s."
                self._ledger.fail(job.root, Failure(Cause.TIMEOUT, message))

    def enter(self, job: Job) -> None:
        if job not in self.running and job not in self._queued:
            self._queued[job] = None
            self._queue.push(job.request, job, resumed=job.root.started is not None)

    def review(self) -> None:
        """Gives and takes places, and records each job's state where it changed."""
        touched = self._ledger.touched
        for job in touched:
            if self._has_work(job):
                self.enter(job)
            else:
                self.running.pop(job, None)
                self._queued.pop(job, None)
        while self._queue and len(self.running) < self._limits.jobs:
            if (job := self._queue.pop()) in self._queued:
                del self._queued[job]
                self.running[job] = touched[job] = None
        for job in list(touched):
            running = job in self.running
            state = _state_of(job, running)
            if state is not job.state or running != job.running:
                self._ledger.record(job, ev.Moved(state=state, running=running))
            if job in self._held and (job.root.done or (running and not job.paused)):
                held = self._held.pop(job)
                self._ledger.moved.update((t, None) for t in held if t.state is TaskState.READY)
        touched.clear()

    def _has_work(self, job: Job) -> bool:
        if job.root.done:
            return False
        if job.paused:
            return job in self.running and job.working > 0
        return job.active > 0

    def _timeout(self, job: Job) -> float:
        return min(job.request.timeout or self._limits.job_timeout, self._limits.job_timeout)


def _state_of(job: Job, running: bool) -> JobState:
    if job.root.done:
        return JobState(job.root.state.value)
    if job.questions:
        return JobState.INPUT_REQUIRED
    if job.paused:
        return JobState.PAUSED
    return JobState.WORKING if running else JobState.QUEUED
