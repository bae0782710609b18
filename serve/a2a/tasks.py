"""A job, as the A2A task that callers see."""

import mimetypes
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator

from a2a import types as a2a
from a2a.types import Role, TaskState

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause
from shoal.actors.spec.files import File
from shoal.actors.spec.queries import GetDetail, GetRecords, Update
from shoal.actors.spec.values import Json, plain
from shoal.actors.spec.work import JobState, JobStatus, Question
from shoal.serve.a2a.parts import part_of, parts_of
from shoal.serve.gateway import Gateway

STATES = {
    JobState.QUEUED: TaskState.TASK_STATE_SUBMITTED,
    JobState.WORKING: TaskState.TASK_STATE_WORKING,
    JobState.PAUSED: TaskState.TASK_STATE_WORKING,
    JobState.INPUT_REQUIRED: TaskState.TASK_STATE_INPUT_REQUIRED,
    JobState.COMPLETED: TaskState.TASK_STATE_COMPLETED,
    JobState.FAILED: TaskState.TASK_STATE_FAILED,
    JobState.CANCELED: TaskState.TASK_STATE_CANCELED,
}


async def task_of(
    gateway: Gateway, job: JobStatus, history_length: int = 0, *, artifacts: bool = True
) -> a2a.Task:
    task = a2a.Task(id=job.id, context_id=job.context_id, status=await _status_of(gateway, job))
    if job.usage.tokens:
        task.metadata["shoal/usage"] = plain(job.usage)
    if artifacts and job.state.finished:
        task.artifacts.extend(await _artifacts_of(gateway, job))
    if history_length:
        log = (event for event in await gateway.log(job.id) if event.seq <= job.cursor)
        task.history.extend(list(_history(job, log))[-history_length:])
    return task


async def changes(
    gateway: Gateway, job: JobStatus, updates: AsyncIterator[Update]
) -> AsyncIterator[a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent]:
    """All that follows a snapshot of the job."""
    ids: dict[str, Json] = {"task_id": job.id, "context_id": job.context_id}
    async for update in updates:
        for note in update.events:
            if isinstance(note, ev.Noted) and job.state is JobState.WORKING:
                words = said(job, uuid.uuid4().hex, [part_of(note.value)])
                words.metadata.update({"shoal/topic": note.topic, "shoal/task": note.task})
                status = a2a.TaskStatus(state=STATES[job.state], message=words)
                yield a2a.TaskStatusUpdateEvent(**ids, status=status)
        latest = update.status
        if latest and latest.cursor > job.cursor and gist_of(latest) != gist_of(job):
            job = latest
            for artifact in await _artifacts_of(gateway, job) if job.state.finished else ():
                yield a2a.TaskArtifactUpdateEvent(**ids, artifact=artifact, last_chunk=True)
            yield a2a.TaskStatusUpdateEvent(**ids, status=await _status_of(gateway, job))


async def _status_of(gateway: Gateway, job: JobStatus) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=STATES[job.state])
    status.timestamp.FromMicroseconds(int(job.updated * 1e6))
    if job.state is JobState.INPUT_REQUIRED:
        status.message.CopyFrom(_asking(job, job.questions))
    elif job.state is JobState.PAUSED:
        status.message.CopyFrom(said(job, "paused", [part_of("The job is paused.")]))
    elif job.state is JobState.FAILED and job.error:
        status.message.CopyFrom(said(job, "error", [part_of(job.error.message)]))
        status.message.metadata["shoal/cause"] = job.error.cause.value
        if job.error.cause is Cause.REFUSED:
            status.state = TaskState.TASK_STATE_REJECTED
            # A caller that would take the work elsewhere must know what was done here.
            if job.cursor and (effects := (await gateway.ask(GetDetail(job.id, None))).effects):
                status.message.metadata["shoal/effects"] = len(effects)
    return status


def gist_of(job: JobStatus) -> str:
    """Differs between two statuses if a caller would see a difference."""
    return " ".join([job.state, *(question.id for question in job.questions)])


async def _artifacts_of(gateway: Gateway, job: JobStatus) -> list[a2a.Artifact]:
    """The output, and the files that the job wrote."""
    artifacts = []
    if job.state is JobState.COMPLETED:
        parts = parts_of(job.output)
        artifacts.append(a2a.Artifact(artifact_id="output", name="output", parts=parts))
    for record in await gateway.ask(GetRecords(job.id)):
        if (file := File.model_construct(**record.value)).written_by:
            path = record.key
            media_type = file.media_type or mimetypes.guess_type(path)[0]
            part = a2a.Part(raw=file.content, filename=path, media_type=media_type)
            artifacts.append(a2a.Artifact(artifact_id=f"file:{path}", name=path, parts=[part]))
    return artifacts


def said(
    job: JobStatus, name: object, parts: list[a2a.Part], role: Role = Role.ROLE_AGENT
) -> a2a.Message:
    id = f"{job.id}-{name}"
    return a2a.Message(
        message_id=id, context_id=job.context_id, task_id=job.id, role=role, parts=parts
    )


def _asking(job: JobStatus, questions: list[Question]) -> a2a.Message:
    lines = (f"{it.id}: {it.text}" if len(questions) > 1 else it.text for it in questions)
    parts = [part_of("\n".join(lines)), part_of({"questions": plain(questions)})]
    return said(job, f"{questions[-1].id}-{len(questions)}", parts)


def _history(job: JobStatus, log: Iterable[ev.Event]) -> Iterator[a2a.Message]:
    def from_user(event: ev.Event, *values: Json) -> a2a.Message:
        parts = [part_of(value) for value in values if value not in (None, "")]
        return said(job, event.seq, parts or [part_of("")], Role.ROLE_USER)

    for event in log:
        match event:
            case ev.Submitted(request=request):
                opening = from_user(event, request.order.text, request.order.input)
                opening.message_id = request.message_id
                yield opening
            case ev.Asked():
                yield _asking(job, [event.question])
            case ev.Answered(answer=answer) if answer.action == "reply":
                yield from_user(event, answer.value)
            case ev.Answered(answer=answer):
                yield from_user(event, {"action": answer.action, "value": answer.value})
            case ev.Amended():
                yield from_user(event, event.value)
