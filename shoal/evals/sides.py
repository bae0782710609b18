"""Putting a case to a Shoal team, or to any A2A agent. Neither leaves a job running."""

import asyncio
import contextlib
import secrets
import uuid
from collections.abc import Awaitable, Callable

from a2a.types import Message, Part, Role

from shoal.actors.agent.remote.connection import Connection
from shoal.actors.agent.remote.parts import data_part
from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.client import Client, Job
from shoal.evals.cases import Case
from shoal.evals.checks import Result

POLL_S = 0.1
READ_ONLY_REFUSAL = "may only read"

Side = Callable[[Case], Awaitable[Result]]


async def ask_team(client: Client, case: Case, *, read_only: bool, timeout: float) -> Result:
    clock = asyncio.get_running_loop().time
    began = clock()
    job = await client.submit(case.text, to=case.to, input=case.input, read_only=read_only)
    status = None
    try:
        with contextlib.suppress(TimeoutError):
            status = await asyncio.wait_for(job.wait(), timeout)
        seconds = clock() - began
    finally:
        last = status if status and status.state.finished else await job.cancel()
    result = Result("timeout", job=job.id, usage=last.usage, seconds=seconds)
    if status:
        result.state, result.output = status.state.value, status.output
        asked = "\n".join(question.text for question in status.questions)
        result.reason = status.error.message if status.error else asked
    if read_only:
        result.refused = await _refused_calls(job)
    return result


async def ask_agent(connection: Connection, case: Case, *, timeout: float) -> Result:
    content = [Part(text=case.text)] if case.text or case.input is None else []
    content += [] if case.input is None else [data_part(case.input)]
    message = Message(role=Role.ROLE_USER, message_id=uuid.uuid4().hex, parts=content)
    traceparent = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
    clock = asyncio.get_running_loop().time
    began, seen = clock(), None
    try:
        async with asyncio.timeout(timeout):
            seen = await connection.send(message, {}, traceparent, 2 * timeout)
            while seen.state == "open" and not seen.questions:
                await asyncio.sleep(POLL_S)
                seen = await connection.look(seen.remote_task)
        state = "input-required" if seen.state == "open" else seen.state
        reason = "\n".join(question.text for question in seen.questions) or seen.reason
        return Result(state, seen.output, reason, seen.remote_task, seconds=clock() - began)
    except TimeoutError:
        return Result("timeout", job=seen.remote_task if seen else None, seconds=clock() - began)
    finally:
        if seen and seen.state == "open":
            with contextlib.suppress(ShoalError):  # not every agent can cancel
                await connection.cancel(seen.remote_task)


async def _refused_calls(job: Job) -> list[str]:
    names, refused = {}, set()
    async for event in job.events():
        match event:
            case ev.Began():
                names[event.task, event.call.key] = event.call.name
            case ev.Ended(error=Failure(Cause.REFUSED, message)) if READ_ONLY_REFUSAL in message:
                refused.add(names[event.task, event.key])
    return sorted(refused)
