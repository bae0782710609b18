"""What every endpoint does with jobs, over one batched link to the supervisor."""

import asyncio
import itertools
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeVar

from shoal.actors.spec import queries as q
from shoal.actors.spec.events import Event
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import File
from shoal.actors.spec.link import Link
from shoal.actors.spec.submission import Submission
from shoal.actors.spec.team import LEAD, Team
from shoal.actors.spec.values import digest, plain
from shoal.actors.spec.work import JobState, JobStatus, Order, Request
from shoal.serve.callers import Caller

T = TypeVar("T")
Number = TypeVar("Number", int, float)

MAX_TRACEPARENT_CHARS = 256
MAX_UNREAD_NOTES = 1000
"""Beyond this, a slow reader is spared live deltas. It never misses a stored event."""


class Gateway:
    def __init__(self, team: Team, link: Link) -> None:
        self.team = team
        self._link = link
        self._ids = itertools.count()
        self._watches: dict[int, tuple[q.Watch, Callable[[q.Update], None]]] = {}
        self._running: asyncio.Task[None] | None = None

    def ask(self, query: q.Query[T]) -> asyncio.Future[T]:
        self._start()
        return self._link.ask(query)

    def job_for(self, caller: Caller, submission: Submission, trace: str | None = None) -> q.Submit:
        """One caller sending one message id with the same content always gets the same job id."""
        to = submission.to or self.team.front_door
        _check_may_use(caller, to)
        if submission.priority > 0 and not caller.is_operator:
            raise ShoalError("Only an operator can put a job ahead of others.", Cause.REFUSED)
        if submission.hops > (most := self.team.limits.hops):
            message = f"The request has made {submission.hops} hops, and limits.hops is {most}."
            raise ShoalError(message, Cause.INVALID)
        order = Order(to, plain(submission.text), plain(submission.input))
        files = {
            path: file.model_copy(update={"written_by": None})
            for path, file in (submission.files or {}).items()
        }
        message_id = submission.message_id or uuid.uuid4().hex
        content = [to, order.text, order.input, files and plain(files), submission.read_only]
        id = digest([caller.name, message_id, submission.context_id, content])
        request = Request(
            id,
            order,
            caller.name,
            message_id,
            submission.context_id or id,
            None if caller.allowed is None else list(caller.allowed),
            submission.priority,
            _lower(submission.tokens, caller.quota.tokens_per_job),
            _lower(submission.cost, caller.quota.cost_per_job),
            submission.timeout,
            submission.hops,
            submission.traceparent or (trace and trace[:MAX_TRACEPARENT_CHARS]),
            read_only=submission.read_only,
            most_jobs=caller.quota.jobs,
        )
        return q.Submit(request, files)

    def submit(
        self, caller: Caller, submission: Submission, trace: str | None = None
    ) -> asyncio.Future[JobStatus]:
        return self.ask(self.job_for(caller, submission, trace))

    async def settle(self, submit: q.Submit) -> JobStatus:
        """Submits a job and waits until it is over or asks something, in one batch."""
        accepted, job = self.ask(submit), submit.request.id
        with self._settling(job) as settled:
            await accepted
            # The watch finds nothing if a reconnection put it in a batch before the job.
            return await settled or await self.settled(job)

    async def settled(self, job: str) -> JobStatus:
        with self._settling(job) as settled:
            if status := await settled:
                return status
        raise ShoalError(f"There is no job {job}.", Cause.NOT_FOUND)

    async def log(self, job: str, after: int = 0) -> list[Event]:
        """The job's events so far."""
        async with aclosing(self.updates(job, None, after)) as updates:
            return (await anext(updates)).events

    async def rerun(self, caller: Caller, query: q.Retry | q.Fork) -> JobStatus:
        """The caller's token may be a narrower one than that which made the job."""
        _check_may_use(caller, (await self.ask(q.GetStatus(query.job, caller.owner))).to)
        return await self.ask(query)

    def close(self) -> None:
        if self._running:
            self._running.cancel()

    async def files(self, job: str, owner: str | None) -> dict[str, File]:
        await self.ask(q.GetStatus(job, owner))
        return {it.key: File(**it.value) for it in await self.ask(q.GetRecords(job))}

    @contextmanager
    def watching(
        self,
        job: str,
        owner: str | None,
        hear: Callable[[q.Update], None],
        after: int | None = None,
    ) -> Iterator[None]:
        """Calls `hear` with the job's present status, and then at each change."""
        self._start()
        watch = q.Watch(next(self._ids), job, owner, after)
        self._watches[watch.id] = watch, hear
        self._link.send(watch)
        try:
            yield
        finally:
            if self._watches.pop(watch.id, None):
                self._link.send(q.Unwatch(watch.id, job))

    async def updates(
        self, job: str, owner: str | None, after: int | None = None
    ) -> AsyncGenerator[q.Update]:
        """Until the job is over. With `after`, each later event comes once and in order."""
        with self.following(job, owner, after) as updates:
            async for update in updates:
                yield update

    @contextmanager
    def following(
        self, job: str, owner: str | None, after: int | None = None
    ) -> Iterator[AsyncIterator[q.Update]]:
        """The same as `updates`, gathered from this moment rather than from the first read."""
        queue: asyncio.Queue[q.Update] = asyncio.Queue()

        def hear(update: q.Update) -> None:
            if update.status or not update.events or queue.qsize() < MAX_UNREAD_NOTES:
                queue.put_nowait(update)

        async def read() -> AsyncIterator[q.Update]:
            while True:
                update = await queue.get()
                if not (update.status or update.events):
                    raise ShoalError(f"There is no job {job}.", Cause.NOT_FOUND)
                yield update
                if update.status and update.status.state.finished:
                    return

        with self.watching(job, owner, hear, after):
            yield read()

    @contextmanager
    def _settling(self, job: str) -> Iterator[asyncio.Future[JobStatus | None]]:
        settled: asyncio.Future[JobStatus | None] = asyncio.get_running_loop().create_future()

        def hear(update: q.Update) -> None:
            status = update.status
            is_there = (
                not status or status.state.finished or status.state is JobState.INPUT_REQUIRED
            )
            if is_there and not settled.done():
                settled.set_result(status)

        with self.watching(job, None, hear):
            yield settled

    def _start(self) -> None:
        if self._running is None:
            self._running = asyncio.create_task(self._link.run(self._receive, self._resume))

    def _receive(self, update: q.Update) -> None:
        if update.id not in self._watches:
            return
        watch, hear = self._watches[update.id]
        if update.status and watch.after is not None:
            watch.after = update.status.cursor
        if update.status.state.finished if update.status else not update.events:
            del self._watches[update.id]
        hear(update)

    def _resume(self, unsent: list[Any]) -> list[q.Watch]:
        return [watch for watch, _ in self._watches.values()]


def _check_may_use(caller: Caller, to: str) -> None:
    if not (to == LEAD or caller.may_use(to)):
        raise ShoalError(f"This token may not use '{to}'.", Cause.REFUSED)


def _lower(wanted: Number | None, quota: Number | None) -> Number | None:
    return min(wanted, quota) if wanted and quota else wanted or quota
