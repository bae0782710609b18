"""The REST API for jobs."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import TypeAdapter

from shoal.actors.spec import queries as q
from shoal.actors.spec.base import Seconds
from shoal.actors.spec.events import EVENT
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.files import File, JobPath
from shoal.actors.spec.outline import KeptPlan, plans_scope
from shoal.actors.spec.submission import (
    Batch,
    Cursor,
    Label,
    News,
    Receipt,
    Reply,
    Submission,
    Wait,
)
from shoal.actors.spec.values import plain
from shoal.actors.spec.work import Answer, CallKind, JobDetail, JobState, JobStatus
from shoal.serve.callers import Caller
from shoal.serve.dependencies import Anyone, Operator, Via
from shoal.serve.gateway import MAX_UNREAD_NOTES, Gateway

router = APIRouter(prefix="/api")

_NEWS = TypeAdapter(dict[str, News])


@router.post("/jobs", status_code=202)
async def submit(
    submission: Submission, gateway: Via, caller: Anyone, request: Request
) -> JobStatus:
    return await gateway.submit(caller, submission, request.headers.get("traceparent"))


@router.post("/batches", status_code=202)
async def submit_batch(
    batch: Batch, gateway: Via, caller: Anyone, request: Request
) -> list[Receipt]:
    """Each job is accepted or refused by itself."""
    trace = request.headers.get("traceparent")

    async def receipt(submission: Submission) -> Receipt:
        try:
            return Receipt(job=await gateway.submit(caller, submission, trace))
        except ShoalError as error:
            return Receipt(error=error.failure)

    return await asyncio.gather(*map(receipt, batch.jobs))


@router.post("/waits", response_class=StreamingResponse)
async def wait(wait: Wait, gateway: Via, caller: Anyone) -> StreamingResponse:
    """Streams lines of JSON, each with the news of some of the jobs, by id."""
    return StreamingResponse(_news(wait, gateway, caller), media_type="application/x-ndjson")


@router.get("/jobs")
async def list_jobs(
    gateway: Via,
    caller: Anyone,
    state: JobState | None = None,
    context_id: Label | None = None,
    before: Cursor | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    confidence_below: Annotated[float | None, Query(ge=0, le=1)] = None,
    to: Label | None = None,
    updated_after: Annotated[float | None, Query(allow_inf_nan=False)] = None,
    called: Label | None = None,
    by_update: bool = False,
    counted: bool = False,
) -> q.JobPage:
    """`called` keeps the jobs that made a call whose name starts so. `counted` fills `total`."""
    query = q.ListJobs(
        caller.owner,
        state,
        context_id,
        before,
        limit,
        confidence_below,
        to=to,
        updated_after=updated_after,
        by_update=by_update,
        called=called,
        counted=counted,
    )
    return await gateway.ask(query)


@router.get("/calls")
async def list_calls(
    gateway: Via,
    caller: Anyone,
    job: Label | None = None,
    agent: Label | None = None,
    name: Label | None = None,
    kind: CallKind | None = None,
    before: Cursor | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> q.CallPage:
    """The audit log: each try of each call, newest first."""
    return await gateway.ask(q.ListCalls(caller.owner, job, agent, name, kind, before, limit))


@router.get("/jobs/{job}")
async def show(job: Label, gateway: Via, caller: Anyone) -> JobDetail:
    return await gateway.ask(q.GetDetail(job, caller.owner))


@router.get("/jobs/{job}/status")
async def status(job: Label, gateway: Via, caller: Anyone) -> JobStatus:
    return await gateway.ask(q.GetStatus(job, caller.owner))


@router.get("/jobs/{job}/events", response_class=StreamingResponse)
async def events(
    job: Label,
    gateway: Via,
    caller: Anyone,
    after: Cursor = 0,
    last_event_id: Annotated[Cursor, Header()] = 0,
) -> StreamingResponse:
    """The job's log as server-sent events, until the job is over."""
    await gateway.ask(q.GetStatus(job, caller.owner))
    frames = _frames(gateway, job, caller, max(after, last_event_id))
    return StreamingResponse(frames, media_type="text/event-stream")


@router.get("/jobs/{job}/files")
async def files(job: Label, gateway: Via, caller: Anyone) -> dict[str, File]:
    return await gateway.files(job, caller.owner)


@router.get("/jobs/{job}/files/{path:path}", response_class=Response)
async def download(job: Label, path: JobPath, gateway: Via, caller: Anyone) -> Response:
    """One file's bytes."""
    await gateway.ask(q.GetStatus(job, caller.owner))
    if not (found := await gateway.ask(q.GetRecords(job, path))):
        raise ShoalError(f"Job {job} has no file {path}.", Cause.NOT_FOUND)
    # Never as a page: a model or a caller wrote it, and this origin holds the dashboard's token.
    headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
    return Response(File(**found[0].value).content, 200, headers, "application/octet-stream")


@router.post("/jobs/{job}/amendments")
async def amend(
    job: Label, text: Annotated[str, Body(embed=True, min_length=1)], gateway: Via, caller: Anyone
) -> JobStatus:
    """Sends a changed requirement to the job's unfinished work."""
    return await gateway.ask(q.Amend(job, caller.owner, plain(text)))


@router.post("/jobs/{job}/cancel")
async def cancel(job: Label, gateway: Via, caller: Anyone, task: int = 0) -> JobStatus:
    """Cancels the job, or one task and its descendants."""
    return await gateway.ask(q.Cancel(job, caller.owner, task))


@router.post("/jobs/{job}/pause")
async def pause(job: Label, gateway: Via, caller: Anyone) -> JobStatus:
    return await gateway.ask(q.Pause(job, caller.owner))


@router.post("/jobs/{job}/resume")
async def resume(job: Label, gateway: Via, caller: Anyone) -> JobStatus:
    return await gateway.ask(q.Pause(job, caller.owner, paused=False))


@router.post("/jobs/{job}/answers")
async def answer(job: Label, reply: Reply, gateway: Via, caller: Anyone) -> JobStatus:
    given = Answer(reply.action, plain(reply.value), caller.name)
    return await gateway.ask(q.GiveAnswer(job, caller.owner, reply.question, given))


@router.post("/jobs/{job}/retry")
async def retry(job: Label, gateway: Via, caller: Anyone) -> JobStatus:
    """Runs again only what failed."""
    return await gateway.rerun(caller, q.Retry(job, caller.owner))


@router.post("/jobs/{job}/forks", status_code=202)
async def fork(
    job: Label, step: Annotated[Label, Body(embed=True)], gateway: Via, caller: Anyone
) -> JobStatus:
    """Makes a new job that runs this step and its dependants again."""
    return await gateway.rerun(caller, q.Fork(job, caller.owner, step, uuid.uuid4().hex))


@router.post("/prune")
async def prune(older_than: Annotated[Seconds, Body(embed=True)], gateway: Via, _: Operator) -> int:
    """Deletes finished jobs, and says how many."""
    total, before = 0, time.time() - older_than
    while pruned := await gateway.ask(q.Prune(before)):
        total += pruned
    return total


@router.get("/plans")
async def plans(gateway: Via, caller: Anyone) -> list[KeptPlan]:
    """The plans that succeeded for this caller, with this version of the team."""
    records = await gateway.ask(q.GetRecords(plans_scope(caller.name, gateway.team.version)))
    return [KeptPlan(**record.value) for record in records]


@router.get("/load")
async def load(gateway: Via, _: Operator) -> dict[str, q.AgentLoad]:
    return await gateway.ask(q.GetLoad())


async def _news(wait: Wait, gateway: Gateway, caller: Caller) -> AsyncIterator[bytes]:
    pending, unsent, some = set(wait.jobs), defaultdict[str, News](News), asyncio.Event()

    def hear(job: str, update: q.Update) -> None:
        if job not in pending:
            return
        status = update.status
        if update.events and (status or len(unsent[job].events) < MAX_UNREAD_NOTES):
            unsent[job].events += update.events
        if not (status or update.events):
            unsent[job].error = Failure(Cause.NOT_FOUND, f"There is no job {job}.")
            pending.remove(job)
        elif status and (status.settled if wait.until == "settled" else status.state.finished):
            unsent[job].job = status
            pending.remove(job)
        if unsent:
            some.set()

    with ExitStack() as stack:
        for job in pending:
            after = wait.after.get(job)
            stack.enter_context(gateway.watching(job, caller.owner, partial(hear, job), after))
        while pending or unsent:
            await some.wait()
            line = _NEWS.dump_json(unsent, exclude_none=True) + b"\n"
            unsent.clear()
            some.clear()
            yield line


async def _frames(gateway: Gateway, job: str, caller: Caller, after: int) -> AsyncIterator[bytes]:
    async with aclosing(gateway.updates(job, caller.owner, after)) as updates:
        async for update in updates:
            yield b"".join(
                (b"id: %d\n" % event.seq if event.seq else b"")
                + b"data: %b\n\n" % EVENT.dump_json(event, exclude_none=True)
                for event in update.events
            )
