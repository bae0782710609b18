"""Pages of tasks."""

import asyncio
import re

from a2a import types as a2a
from a2a.types import TaskState
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.task import validate_history_length, validate_page_size

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.work import JobState, JobStatus
from shoal.serve.a2a.tasks import STATES, task_of
from shoal.serve.callers import Caller
from shoal.serve.gateway import Gateway


async def page_of(
    gateway: Gateway, caller: Caller, agent: str | None, params: a2a.ListTasksRequest
) -> a2a.ListTasksResponse:
    size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    validate_page_size(size)
    validate_history_length(params)
    if not re.fullmatch(r"[0-9]{0,18}", params.page_token):
        raise ShoalError("The page token is not one that this server gave.", Cause.INVALID)
    if "\0" in params.context_id:
        raise ShoalError("A context id has no NUL character.", Cause.INVALID)
    query = q.ListJobs(caller.owner, to=agent, limit=size, by_update=True)
    query.context_id = params.context_id or None
    query.before = int(params.page_token) if params.page_token else None
    if params.HasField("status_timestamp_after"):
        query.updated_after = params.status_timestamp_after.ToMicroseconds() / 1e6
    if params.status:
        rejected = params.status == TaskState.TASK_STATE_REJECTED
        shown = TaskState.TASK_STATE_FAILED if rejected else params.status
        query.states = tuple(state for state, it in STATES.items() if it == shown)
        query.refused = rejected if JobState.FAILED in query.states else None
        if not query.states:
            return a2a.ListTasksResponse(page_size=size)

    async def shown_as_task(job: JobStatus) -> a2a.Task:
        if params.include_artifacts and job.state is JobState.COMPLETED:
            job = await gateway.ask(q.GetStatus(job.id, None))  # a page leaves outputs out
        return await task_of(
            gateway, job, params.history_length, artifacts=params.include_artifacts
        )

    page = await gateway.ask(query)
    return a2a.ListTasksResponse(
        tasks=await asyncio.gather(*map(shown_as_task, page.jobs)),
        next_page_token="" if page.next is None else str(page.next),
        page_size=size,
        total_size=page.total,
    )
