"""A tool call starts a job and follows it for a while. The job's id is the only state."""

import itertools
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, aclosing
from importlib.metadata import version
from typing import Any, Protocol

import anyio
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.submission import Reply, Submission
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import JobState, JobStatus, Question
from shoal.serve.mcp.tools import ANSWER, CANCEL, ID, JOB_TOOLS, WAIT, WAIT_S, tool_names, tool_of

Context = ServerRequestContext[Any, Any]
Result = types.CallToolResult | types.InputRequiredResult

VERSION = version("shoal")
_ANSWER_FORM = {
    "type": "object",
    "properties": {"answer": {"type": "string"}},
    "required": ["answer"],
}


class Jobs(Protocol):
    """One caller's view of the team."""

    async def submit(self, submission: Submission) -> str: ...

    async def status(self, job: str) -> JobStatus: ...

    async def reply(self, job: str, reply: Reply) -> object: ...

    async def cancel(self, job: str) -> object: ...

    def events(self, job: str, after: int) -> AsyncGenerator[ev.Event]: ...


def team_server(
    team: Team,
    reach: Callable[[], AbstractAsyncContextManager[Jobs]],
    may_use: Callable[[str], bool] = lambda _: True,
) -> Server[Any]:
    names = {tool: name for tool, name in tool_names(team).items() if may_use(name)}

    def describe(tool: str) -> types.Tool | None:
        return tool_of(tool, team.offerings[names[tool]]) if tool in names else JOB_TOOLS.get(tool)

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(filter(None, map(describe, [*names, *JOB_TOOLS]))))

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Result:
        if (tool := describe(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:100]}.")
        try:
            arguments = plain(params.arguments or {})
            if miss := schema_errors(tool.input_schema, arguments):
                raise ShoalError(f"The arguments do not fit {tool.name}: {miss}", Cause.INVALID)
            async with reach() as jobs:
                job = await _act(jobs, context, params, names.get(tool.name), arguments)
                patience = arguments.get("wait", WAIT_S)
                status = await _follow(jobs, job, context, patience, is_back=tool.name == WAIT)
        except ShoalError as error:
            return _text(str(error), is_error=True)
        except ValidationError as error:
            problem = error.errors()[0]
            return _text(f"{problem['loc'][0]}: {problem['msg']}", is_error=True)
        if (question := _callers_question(status)) and _shows_forms(context):
            return _form(status.id, question)
        return _result(status, is_wanted=tool.name == CANCEL)

    return Server(
        team.name,
        version=VERSION,
        instructions=team.description or None,
        get_tool_input_schema=lambda name: tool.input_schema if (tool := describe(name)) else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _act(
    jobs: Jobs,
    context: Context,
    params: types.CallToolRequestParams,
    to: str | None,
    arguments: dict[str, Json],
) -> str:
    """Does what the call asks, and says which job to follow."""
    if job := params.request_state:  # a form has come back; the job's owner is checked as ever
        if schema_errors(ID, job):
            raise ShoalError("The request's state names no job.", Cause.INVALID)
        for question, response in (params.input_responses or {}).items():
            if not isinstance(response, types.ElicitResult) or response.action == "cancel":
                raise ShoalError(f"Job {job} still waits for an answer to {question}: {ANSWER}.")
            if response.action == "accept":
                answer = (response.content or {}).get("answer")
                await _reply(jobs, job, Reply(question=question, value=plain(answer)))
            else:
                await _reply(jobs, job, Reply(question=question, action="reject"))
        return job
    if to:
        meta: dict[str, Json] = dict(context.meta or {})
        submission = Submission(
            to=to,
            text=arguments.get("text", ""),
            input=arguments.get("input"),
            message_id=meta.get("shoal/idempotencyKey"),
            traceparent=meta.get("traceparent"),
        )
        return await jobs.submit(submission)
    job = str(arguments["job"])
    if params.name == ANSWER:
        await _reply(jobs, job, Reply(question=arguments["question"], value=arguments["answer"]))
    elif params.name == CANCEL:
        await jobs.cancel(job)
    return job


async def _reply(jobs: Jobs, job: str, reply: Reply) -> None:
    """The caller is usually a model, which must not decide for an operator whose token it has."""
    for question in (await jobs.status(job)).questions:
        if question.id == reply.question and question.kind != "question":
            raise ShoalError(_for_an_operator(job, question), Cause.REFUSED)
    await jobs.reply(job, reply)


async def _follow(
    jobs: Jobs, job: str, context: Context, patience_s: float, *, is_back: bool
) -> JobStatus:
    """One who `is_back` knows that an operator is needed, and waits for that too."""
    status, reports = await jobs.status(job), itertools.count(1)
    if status.state.finished or _callers_question(status) or (status.settled and not is_back):
        return status
    with anyio.move_on_after(patience_s):
        async with aclosing(jobs.events(job, status.cursor)) as events:
            async for event in events:
                if isinstance(event, ev.Asked | ev.Paused):
                    break
                if news := _news(event):
                    await context.session.report_progress(next(reports), message=news)
    return await jobs.status(job)


def _news(event: ev.Event) -> str | None:
    match event:
        case ev.Noted(topic="progress"):
            return str(event.value)
        case ev.Created():
            return f"task {event.task} goes to {event.agent}"
        case ev.Began():
            return f"task {event.task} calls {event.call.name}"
        case ev.Finished():
            return f"task {event.task} {event.state}"
    return None


def _callers_question(status: JobStatus) -> Question | None:
    return next((it for it in status.questions if it.kind == "question"), None)


def _shows_forms(context: Context) -> bool:
    forms = types.ElicitationCapability(form=types.FormElicitationCapability())
    return (
        context.protocol_version in MODERN_PROTOCOL_VERSIONS
        and context.session.check_client_capability(types.ClientCapabilities(elicitation=forms))
    )


def _form(job: str, question: Question) -> types.InputRequiredResult:
    form = types.ElicitRequestFormParams(message=question.text, requested_schema=_ANSWER_FORM)
    requests: types.InputRequests = {question.id: types.ElicitRequest(params=form)}
    return types.InputRequiredResult(input_requests=requests, request_state=job)


def _result(status: JobStatus, *, is_wanted: bool) -> types.CallToolResult:
    """`is_wanted` if the caller itself ended the job."""
    facts: dict[str, Json] = {"job": status.id, "state": status.state.value}
    if status.state is JobState.COMPLETED:
        return _text(as_text(status.output), facts | {"output": status.output})
    if status.state.finished:
        why = status.error.message if status.error else ""
        text = f"Job {status.id} {status.state}. {why}".strip()
        return _text(text, facts | {"error": why}, is_error=not is_wanted)
    lines = [f"Job {status.id} is {status.state}. Call {WAIT} for its result."]
    for it in status.questions:
        asks = f"It asks {it.id}, to be answered with {ANSWER}: {it.text}"
        lines.append(asks if it.kind == "question" else _for_an_operator(status.id, it))
    questions = [{"id": it.id, "kind": it.kind, "text": it.text} for it in status.questions]
    text = "\n".join(lines)
    return _text(text, facts | {"questions": questions, "next": text})


def _for_an_operator(job: str, question: Question) -> str:
    return f"An operator decides this, with `shoal answer {job} -q {question.id}`: {question.text}"


def _text(text: str, facts: Json = None, *, is_error: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, structured_content=facts, is_error=is_error)
