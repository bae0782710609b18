"""A message makes a job, answers one or amends one."""

import time
import uuid
from collections.abc import Awaitable, Callable

from a2a import types as a2a
from a2a.utils.errors import UnsupportedOperationError
from starlette.requests import Request

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.submission import Reply, Submission
from shoal.actors.spec.values import Json, digest, plain
from shoal.actors.spec.work import Answer, JobState, JobStatus
from shoal.serve.a2a.messages import Content
from shoal.serve.callers import Caller
from shoal.serve.gateway import Gateway

SubmitBy = Callable[[q.Submit], Awaitable[JobStatus]]

REJECTIONS = "cache:rejections"
"""The tasks that were turned down before they became jobs."""


def scope_of(job: str) -> str:
    """For what A2A keeps beside a job. It is pruned with the job."""
    return f"{job}/a2a"


def is_turned_down(job: JobStatus) -> bool:
    """It stands for a message that never became a job."""
    return job.cursor == 0


class Sending:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._deduplicates = gateway.team.http.deduplicate

    async def begin(
        self, request: Request, message: a2a.Message, content: Content, submit_by: SubmitBy
    ) -> JobStatus:
        gateway, metadata = self._gateway, content.metadata
        submission = Submission(
            text=content.text,
            to=request.path_params.get("agent"),
            input=content.input,
            files=content.files or None,
            message_id=message.message_id,
            context_id=message.context_id or None,
            timeout=metadata.get("shoal/timeout"),
            hops=metadata.get("shoal/hops", 0),
        )
        caller: Caller = request.scope["caller"]
        try:
            submit = gateway.job_for(caller, submission, request.headers.get("traceparent"))
            if not self._deduplicates:
                submit.request.id = uuid.uuid4().hex
                submit.request.context_id = message.context_id or submit.request.id
            return await submit_by(submit)
        except ShoalError as error:
            if error.cause is not Cause.INVALID:
                raise
            return await self._reject(caller, submission, str(error))

    async def follow_up(self, caller: Caller, message: a2a.Message, content: Content) -> JobStatus:
        job = await self.find(caller, message.task_id)
        if message.context_id not in ("", job.context_id):
            raise ShoalError(f"Task {job.id} belongs to another context.", Cause.INVALID)
        if content.files:
            raise ShoalError("Files can be sent only with a task's first message.", Cause.INVALID)
        reply = content.as_reply()
        # The message is tied to its question before it answers it. Sent again, it cannot then
        # be taken for the answer to the next one.
        key = "message:" + digest([caller.name, message.message_id, plain(reply), content.text])
        earlier = await self._recall(job, key)
        question = earlier["question"] if earlier else _addressed(job, reply, content)
        is_open = any(it.id == question for it in job.questions)
        if earlier and (job.state.finished or earlier.get("done") or (question and not is_open)):
            return job
        await self._remember(job, key, {"question": question})
        if question is None:
            job = await self._gateway.ask(q.Amend(job.id, caller.owner, content.text))
            await self._remember(job, key, {"question": None, "done": True})
            return job
        answer = Answer(reply.action, plain(reply.value), caller.name)
        try:
            return await self._gateway.ask(q.GiveAnswer(job.id, caller.owner, question, answer))
        except ShoalError as error:
            return await self._answered_by_twin(job, question, answer, error)

    async def find(self, caller: Caller, id: str) -> JobStatus:
        if not id.isalnum():
            raise ShoalError("There is no such task.", Cause.NOT_FOUND)
        try:
            return await self._gateway.ask(q.GetStatus(id, caller.owner))
        except ShoalError as error:
            if error.cause is Cause.NOT_FOUND:
                for record in await self._gateway.ask(q.GetRecords(REJECTIONS, id)):
                    if caller.owner in (None, record.value["caller"]):
                        return _rejected(id, **record.value)
            raise

    async def _reject(self, caller: Caller, submission: Submission, reason: str) -> JobStatus:
        id = digest([caller.name, submission.message_id, submission.context_id, reason])
        facts: dict[str, Json] = {"caller": caller.name, "context": submission.context_id or id}
        facts |= {"to": submission.to or "", "reason": reason, "at": time.time()}
        await self._gateway.ask(q.PutRecord(REJECTIONS, id, facts))
        return _rejected(id, **facts)

    async def _answered_by_twin(
        self, job: JobStatus, question: str, answer: Answer, error: ShoalError
    ) -> JobStatus:
        """Two copies of a message can arrive at once. The slower one is no mistake."""
        if self._deduplicates and error.cause is Cause.INVALID:
            for event in await self._gateway.log(job.id, after=job.cursor):
                if event.kind == "answered" and (event.question, event.answer) == (
                    question,
                    answer,
                ):
                    return await self._gateway.ask(q.GetStatus(job.id, None))
        raise error

    async def _recall(self, job: JobStatus, key: str) -> Json:
        found = await self._gateway.ask(q.GetRecords(scope_of(job.id), key))
        return found[0].value if found else None

    async def _remember(self, job: JobStatus, key: str, value: Json) -> None:
        if self._deduplicates:
            await self._gateway.ask(q.PutRecord(scope_of(job.id), key, value))


def _addressed(job: JobStatus, reply: Reply, content: Content) -> str | None:
    """The question that a message answers, or None if it is an amendment."""
    if job.state.finished:
        raise UnsupportedOperationError(f"Task {job.id} is over. Start a new one in its context.")
    open_ids = [question.id for question in job.questions]
    if reply.question in open_ids:
        return reply.question
    if reply.question:
        problem = f"Question {reply.question} is not open. Open: {', '.join(open_ids) or 'none'}."
    elif len(open_ids) > 1:
        problem = f"Say in metadata.question which you answer. Open: {', '.join(open_ids)}."
    elif open_ids:
        return open_ids[0]
    elif content.text and content.input is None:
        return None
    else:
        problem = "The task has no open question. To amend it, send text alone."
    raise ShoalError(problem, Cause.INVALID)


def _rejected(id: str, caller: str, context: str, to: str, reason: str, at: float) -> JobStatus:
    error = Failure(Cause.REFUSED, reason)
    return JobStatus(id, to, JobState.FAILED, False, caller, context, "", at, at, 0, error=error)
