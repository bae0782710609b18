"""A tool call that stops for a person's input, and goes on from JSON alone, however much later.

Servers forget a waiting call within minutes. So the state that leaves here also holds the answers
given so far: the call can start again, and only questions that differ are asked anew.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import mcp_types as types
from pydantic import BaseModel, ValidationError

from shoal.actors.agent.mcp.held import Forgotten, Outcome
from shoal.actors.agent.mcp.types import Answers, InputRequest, InputRequired, McpTool
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import digest

T = TypeVar("T")
Responses = dict[str, types.ElicitResult]
Send = Callable[[str | None, Responses], Awaitable[Outcome]]

MAX_ROUNDS = 100
POLL_SECONDS = 0.25
_AGAIN = "again"


class _Round(BaseModel):
    asked: str
    """A digest of the requests."""
    responses: Responses


class _State(BaseModel):
    keys: list[str]
    asked: str
    server_state: str | None = None
    earlier: list[_Round] = []


async def converse(
    send: Send, tool: McpTool, answers: Answers | None
) -> types.CallToolResult | InputRequired:
    if answers is None:
        return await _go_on(send, await send(None, {}), [], [])
    state, responses = _read(answers)
    if state.asked == _AGAIN:
        if responses[_AGAIN].action != "accept":
            raise ShoalError(f"A person chose not to start {tool.name} again.", Cause.REFUSED)
        return await _go_on(send, await send(None, {}), [], state.earlier)
    rounds = [*state.earlier, _Round(asked=state.asked, responses=responses)]
    try:
        outcome = await send(state.server_state, responses)
    except Forgotten:
        if any(response.action != "accept" for response in responses.values()):
            raise ShoalError(f"A person declined what {tool.name} asked.", Cause.REFUSED) from None
        if not tool.read_only:
            return _ask_to_start_again(tool, rounds)
        return await _go_on(send, await send(None, {}), [], rounds)
    return await _go_on(send, outcome, rounds, [])


def without_questions(outcome: T | types.InputRequiredResult) -> T:
    if isinstance(outcome, types.InputRequiredResult):
        raise ShoalError("The server asks for input, which only a tool call can be given.")
    return outcome


async def _go_on(
    send: Send, outcome: Outcome, done: list[_Round], known: list[_Round]
) -> types.CallToolResult | InputRequired:
    """Follows a call until it ends, or asks something that the `known` rounds do not answer."""
    for _ in range(MAX_ROUNDS):
        if isinstance(outcome, types.CallToolResult):
            return outcome
        requests = {key: _plain(asked) for key, asked in (outcome.input_requests or {}).items()}
        asked, responses = digest(requests), {}
        if not requests:  # the server only wants to be called back
            await asyncio.sleep(POLL_SECONDS)
        elif known and known[0].asked == asked:
            done.append(known.pop(0))
            responses = done[-1].responses
        else:
            state = _State(
                keys=list(requests), asked=asked, server_state=outcome.request_state, earlier=done
            )
            return {"requests": requests, "state": state.model_dump(mode="json")}
        try:
            outcome = await send(outcome.request_state, responses)
        except Forgotten:
            raise ShoalError("The server forgot a call under way.", Cause.INTERRUPTED) from None
        except ShoalError as error:
            if error.cause in (Cause.UNAVAILABLE, Cause.RATE_LIMITED):  # earlier rounds were sent
                raise ShoalError(str(error), Cause.INTERRUPTED) from None
            raise
    raise ShoalError(f"The call was unfinished after {MAX_ROUNDS} rounds.", Cause.INTERRUPTED)


def _read(answers: Answers) -> tuple[_State, Responses]:
    try:
        state = _State.model_validate(answers["state"])
        given = answers["responses"]
        return state, {key: types.ElicitResult.model_validate(given[key]) for key in state.keys}
    except (KeyError, TypeError, ValidationError):
        raise ShoalError(
            "Answers need the question's `state`, and under `responses`, for each request, an"
            " `action` (accept, decline or cancel) and a flat object as `content`.",
            Cause.INVALID,
        ) from None


def _plain(request: types.InputRequest) -> InputRequest:
    if not isinstance(request, types.ElicitRequest):
        raise ShoalError(f"The server needs {request.method}, which Shoal does not offer.")
    if isinstance(request.params, types.ElicitRequestURLParams):
        return {"message": request.params.message, "url": request.params.url}
    return {"message": request.params.message, "schema": request.params.requested_schema}


def _ask_to_start_again(tool: McpTool, rounds: list[_Round]) -> InputRequired:
    request: InputRequest = {
        "message": f"The server stopped waiting for this answer. Start {tool.name} again and give"
        " it the same answer? Whatever it did before it asked may be done a second time.",
        "schema": {"type": "object", "properties": {}},
    }
    state = _State(keys=[_AGAIN], asked=_AGAIN, earlier=rounds)
    return {
        "requests": {_AGAIN: request},
        "state": state.model_dump(mode="json"),
        "starts_again": True,
    }
