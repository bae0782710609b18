"""A server's request for input, as a question to the job's caller."""

from contextlib import suppress

from pydantic_core import from_json

from shoal.actors.agent.builtins.ask import ask
from shoal.actors.agent.mcp.types import InputRequest, InputResponse
from shoal.actors.agent.run import Run
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_errors, schema_mistake
from shoal.actors.spec.values import Json, as_text

MAX_TRIES = 10
YES_OR_NO = {
    **dict.fromkeys(("yes", "y", "true", "ok", "done", "{}"), True),
    **dict.fromkeys(("no", "n", "false"), False),
}
_FLAT = {"type": ["string", "number", "boolean", "array"], "items": {"type": "string"}}


async def respond(run: Run, key: str, tool: str, request: InputRequest) -> InputResponse:
    """Asks until an answer fits the form. Rejecting the question declines the request."""
    text, detail, miss = f"{tool} asks: {wording(request)}", {"tool": tool, **request}, ""
    for attempt in range(MAX_TRIES):
        try:
            answer = await ask(run, f"{key}.{attempt}", miss + text, detail)
        except ShoalError as error:
            if error.cause is not Cause.REFUSED:
                raise
            return {"action": "decline"}
        try:
            return response_to(request, answer)
        except ShoalError as error:
            miss = f"{error}\n"
    return {"action": "cancel"}


def wording(request: InputRequest) -> str:
    fields = fields_of(request)
    if "url" in request:
        return f"{request['message']}\nVisit {request['url']} and then answer yes, or answer no."
    if not fields:
        return f"{request['message']}\nAnswer yes or no."
    required = request["schema"].get("required") or []
    lines = [_line(name, field, name in required) for name, field in fields.items()]
    how = "Answer with its value:" if len(fields) == 1 else "Answer with a JSON object of:"
    return "\n".join([request["message"], how, *lines])


def response_to(request: InputRequest, answer: Json) -> InputResponse:
    if not (fields := fields_of(request)):
        if (agrees := _as_boolean(answer)) is None:
            raise ShoalError("That was neither yes nor no.", Cause.INVALID)
        if agrees and "schema" in request:
            return {"action": "accept", "content": {}}
        return {"action": "accept" if agrees else "decline"}
    content, form = _content(fields, answer), request["schema"]
    flat = {"type": "object", "properties": dict.fromkeys(fields, _FLAT)}
    miss = None if schema_mistake(form) else schema_errors(form, content)
    if miss := miss or schema_errors(flat | {"additionalProperties": False}, content):
        raise ShoalError(f"That answer does not fit the form: {miss}", Cause.INVALID)
    return {"action": "accept", "content": content}


def fields_of(request: InputRequest) -> dict[str, dict[str, Json]]:
    named = request.get("schema", {}).get("properties") or {}
    return {name: field if isinstance(field, dict) else {} for name, field in named.items()}


def _line(name: str, field: dict[str, Json], is_required: bool) -> str:
    one = field.get("items") or field
    titled = one.get("oneOf") or one.get("anyOf") or []
    choices = one.get("enum") or [it["const"] for it in titled if "const" in it]
    kind = " | ".join(map(as_text, choices)) or one.get("type", "string")
    if one is not field:
        kind = f"a JSON list of {kind}"
    about = field.get("description") or field.get("title") or ""
    return f"- {name} ({kind}{'' if is_required else ', optional'}) {about}".rstrip()


def _content(fields: dict[str, dict[str, Json]], answer: Json) -> Json:
    """People type text, so JSON may come as text, and a form's only field without its name."""
    parsed = answer
    if isinstance(answer, str):
        with suppress(ValueError):
            parsed = from_json(answer, allow_inf_nan=False)
    if isinstance(parsed, dict) or len(fields) > 1:
        return parsed
    [(name, field)] = fields.items()
    if field.get("type") == "boolean" and (agrees := _as_boolean(answer)) is not None:
        return {name: agrees}
    return {name: answer if field.get("type", "string") == "string" else parsed}


def _as_boolean(answer: Json) -> bool | None:
    return YES_OR_NO.get(as_text(answer).strip().lower())
