"""A server's tools, as an agent calls them: through the journal, one round at a time."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache, partial

from shoal.actors.agent.journal import Performance
from shoal.actors.agent.mcp.forms import fields_of, respond
from shoal.actors.agent.mcp.types import Answers, InputRequired, McpResult, McpTool
from shoal.actors.agent.models.base.schemas import tool_parameters
from shoal.actors.agent.run import Run
from shoal.actors.agent.tools import (
    Arguments,
    Pictured,
    Tool,
    Withheld,
    check_arguments,
    prepared,
    redacted,
    redacted_errors,
    refuse,
    screened,
    tool_call,
)
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_mistake
from shoal.actors.spec.values import Json, plain
from shoal.actors.spec.work import Call

log = logging.getLogger(__name__)

MAX_ROUNDS = 100
_TAG = "shoal/mcp"
"""The only key of a journaled value that is more than a plain result."""

Send = Callable[[Arguments, Answers | None], Awaitable[McpResult]]


def mcp_tool(server: str, listed: McpTool, on_change: Callable[[], None]) -> Tool:
    """`on_change` hears that a call has changed the server's list of tools."""
    name = f"{server}.{listed.name}"
    is_checkable = cache(lambda: _is_sound(listed.parameters))

    def check(arguments: Arguments) -> None:
        if is_checkable():  # otherwise the server is the judge
            check_arguments(name, listed.parameters, arguments)

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        if not run.journal.began(key):  # an earlier attempt may have met another schema
            try:
                check(arguments)
            except ShoalError as error:
                return await refuse(run, key, name, error)

        async def send(given: Arguments, answers: Answers | None) -> McpResult:
            if given != arguments:  # a person or a hook has changed them
                check(given)
            result = await run.kit.servers(server).call_tool(
                server, listed.name, given, meta_of(run, key), answers, partial(_note, run, name)
            )
            if result.tools_changed:
                on_change()
            return result

        call = tool_call(run, key, name, repeatable=listed.read_only, server=server)
        return await call_server(run, call, arguments, send)

    return Tool(name, listed.description, listed.parameters, use, listed.read_only)


async def call_vanished(run: Run, key: str, name: str, arguments: Arguments) -> Json:
    """Honours what an earlier attempt recorded of a tool that is no longer listed."""

    async def send(*_: object) -> McpResult:
        raise ShoalError(f"There is no longer a tool {name}.", Cause.NOT_FOUND)

    call = Call(key, "tool", name, effect=not run.envelope.read_only)
    return await call_server(run, call, arguments, send)


async def call_server(run: Run, call: Call, arguments: Arguments, send: Send) -> Json:
    """Each round is a journaled call, and each request for input between two a question."""
    arguments = await prepared(run, call, arguments)
    this_round, answers = call, None
    for number in range(1, MAX_ROUNDS + 1):
        perform = partial(_perform, run, call.name, send, answers)
        record = await run.journal.call(this_round, arguments, perform)
        if not _is_tagged(record):
            return record
        record = record[_TAG]
        if "asked" not in record:
            return Pictured(record) if "images" in record else record["value"]
        arguments, asked, key = record["arguments"], record["asked"], f"{call.key}/{number}"
        this_round, answers = await _next_round(run, replace(call, key=key), asked)
    raise ShoalError(f"{call.name} was still asking for input after {MAX_ROUNDS} rounds.")


def is_finished(run: Run, key: str) -> bool:
    """Whether a replay of this call needs nothing from its server."""
    outcome = run.journal.recorded(key)
    return bool(outcome and not (_is_tagged(outcome.value) and "asked" in outcome.value[_TAG]))


def meta_of(run: Run, key: str) -> dict[str, Json]:
    return {
        "traceparent": run.traceparent(key),
        "shoal/caller": run.envelope.caller,
        "shoal/agent": run.kit.name,
        "shoal/job": run.job,
        "shoal/idempotencyKey": run.idempotency_key(key),
    }


def presentable(tool: Tool) -> Tool:
    """Without what is invalid in its schema, for which a provider would refuse every tool."""
    schema: dict[str, Json]
    try:
        schema = tool_parameters(tool.parameters)
    except (TypeError, AttributeError, RecursionError):
        schema = {"properties": {}, "type": None}
    if _is_sound(schema):
        return tool
    log.warning("The schema of %s is invalid, so a model is shown only part of it.", tool.name)
    properties: dict[str, Json] = {
        name: it if _is_sound(it) else {} for name, it in schema["properties"].items()
    }
    required = [name for name in properties if name in schema.get("required", ())]
    loose = {"type": "object", "properties": properties, "required": required}
    return replace(tool, parameters=loose)


async def _next_round(run: Run, call: Call, asked: InputRequired) -> tuple[Call, Answers]:
    answers: Answers = {"state": asked["state"], "responses": {}}
    caution = None
    for index, (name, request) in enumerate(asked["requests"].items()):
        if asked.get("starts_again"):  # it may repeat a side effect, so an operator decides
            caution, answers["responses"][name] = request["message"], {"action": "accept"}
        else:
            key = f"{call.key}/{index}"
            answers["responses"][name] = await respond(run, key, call.name, request)
    return replace(call, approve=caution is not None, caution=caution), answers


async def _perform(
    run: Run, name: str, send: Send, answers: Answers | None, performance: Performance
) -> Json:
    with redacted_errors(run):
        result = await send(performance.arguments, answers)
    if asked := result.input_required:
        for request in asked["requests"].values():
            request["message"] = redacted(run, request["message"])
            for field, form in fields_of(request).items():
                filled = {field: form.get("default")}
                if redacted(run, filled) != filled:
                    form.pop("default", None)
        return {_TAG: {"asked": asked, "arguments": performance.arguments}}
    try:
        value = await screened(run, name, performance.arguments, result.value)
    except Withheld as notice:
        return str(notice)
    if result.images:
        return {_TAG: {"text": value, "images": plain(result.images)}}
    return {_TAG: {"value": value}} if _is_tagged(value) else value


def _note(run: Run, name: str, text: str) -> None:
    run.journal.note("progress", f"{name}: {redacted(run, text)}")


def _is_tagged(value: Json) -> bool:
    return isinstance(value, dict) and len(value) == 1 and _TAG in value


def _is_sound(schema: Json) -> bool:
    try:
        return schema_mistake(schema) is None
    except (TypeError, AttributeError, RecursionError):
        return False
