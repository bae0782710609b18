"""The server's side of OpenAI's chat completions."""

import time
from collections.abc import Mapping

from pydantic_core import from_json, to_json

from shoal.actors.spec.chat import Message, Reply, ToolCall, ToolResult, UserMessage
from shoal.actors.spec.values import Json
from shoal.testing import wire
from shoal.testing.script import Fault, Request
from shoal.testing.wire import Completion, Rejected, only_known, require

_FIELDS = wire.names(
    """audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens messages metadata modalities model moderation n parallel_tool_calls prediction
    presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort
    response_format safety_identifier seed service_tier stop store stream stream_options temperature
    tool_choice tools top_logprobs top_p user verbosity web_search_options"""
)
_PLAIN = wire.names("role content name")
_FIELDS_OF_ROLE = {
    "system": _PLAIN,
    "developer": _PLAIN,
    "user": _PLAIN,
    "tool": _PLAIN | {"tool_call_id"},
    "assistant": _PLAIN
    | wire.names("tool_calls refusal audio annotations function_call parsed reasoning_content"),
}


def parse(body: Json, size: int, headers: Mapping[str, str]) -> Request:
    only_known(body, _FIELDS, "request")
    require(body["messages"], "messages must not be empty.")
    require(body.get("stream") or not body.get("stream_options"), "stream_options needs stream.")
    caps = [body[name] for name in ("max_tokens", "max_completion_tokens") if name in body]
    require(len(caps) < 2, "max_tokens and max_completion_tokens cannot both be set.")
    cap = caps[0] if caps else None
    if cap is not None:
        wire.check_cap(cap)
    wanted = (body.get("response_format") or {}).get("json_schema")
    if wanted:
        require(wire.NAME.fullmatch(wanted["name"]), "Invalid response_format name.")
        if wanted.get("strict"):
            wire.check_closed(wanted["schema"])
    system, messages = _conversation(body["messages"])
    return Request(body["model"], system, messages, _tools(body), cap, body, size)


def _tools(body: Json) -> list[str]:
    if body.get("tools") is None:
        for name in ("tool_choice", "parallel_tool_calls"):
            require(name not in body, f"{name} is only allowed when tools are specified.")
        return []
    require(0 < len(body["tools"]) <= 128, "tools must hold between 1 and 128 items.")
    names = []
    for tool in body["tools"]:
        require(tool["type"] == "function", "A tool's type must be 'function'.")
        function = tool["function"]
        names.append(function["name"])
        if function.get("parameters"):
            wire.check_tool_schema(function["name"], function["parameters"], needs_items=True)
    wire.check_tool_names(names)
    return names


def _conversation(sent: Json) -> tuple[str, list[Message]]:
    system: list[str] = []
    messages: list[Message] = []
    unanswered: set[str] = set()
    for message in sent:
        role = message["role"]
        if role not in _FIELDS_OF_ROLE:
            raise Rejected(f"messages: unknown role '{role}'.")
        only_known(message, _FIELDS_OF_ROLE[role], "messages")
        if role == "tool":
            call_id = message["tool_call_id"]
            if call_id not in unanswered:
                raise Rejected(f"The tool message '{call_id}' answers no preceding tool call.")
            unanswered.remove(call_id)
            messages.append(ToolResult(call_id, _text(message)))
        elif unanswered:
            break
        elif role == "assistant":
            messages.append(reply := _past_reply(message))
            unanswered = {call.id for call in reply.calls}
            require(len(unanswered) == len(reply.calls), "Tool call ids must be unique.")
        elif role == "user":
            messages.append(UserMessage(_text(message)))
        else:
            system.append(_text(message))
    require(not unanswered, f"These tool calls have no tool message: {sorted(unanswered)}.")
    return "\n\n".join(system), messages


def _past_reply(message: Json) -> Reply:
    require(message.get("tool_calls") != [], "tool_calls must not be an empty array.")
    calls = []
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        require(call["id"] and call["type"] == "function", "A tool call needs an id and a type.")
        require(wire.NAME.fullmatch(name), "A past tool call has an invalid name.")
        try:
            from_json(arguments)  # vLLM and llama.cpp parse these for their chat templates.
        except ValueError:
            raise Rejected("A past tool call's arguments are not JSON.") from None
        calls.append(ToolCall(call["id"], name, arguments))
    text = "" if calls and message.get("content") is None else _text(message)
    return Reply(text, calls, reasoning=message.get("reasoning_content"))


def _text(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, str):
        return content
    require(content, f"The content of a {message['role']} message must not be null or [].")
    for part in content:
        if part["type"] != "text":
            require(message["role"] == "user", "Only user messages may hold more than text.")
        if part["type"] == "image_url" and (url := part["image_url"]["url"]).startswith("data:"):
            require(url[5:].startswith(wire.IMAGE_TYPES), "Unsupported image type.")
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def overflow(tokens: int, cap: int, context: int) -> Rejected:
    message = f"The maximum context length is {context} tokens; {tokens} + {cap} were requested."
    return Rejected(message, code="context_length_exceeded")


def error(fault: Fault) -> Json:
    kind = "server_error" if fault.status >= 500 else "invalid_request_error"
    code = fault.code or {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(fault.status)
    return {"error": {"message": fault.message, "type": kind, "param": None, "code": code}}


def whole(completion: Completion) -> Json:
    answer = completion.answer
    message: Json = {"role": "assistant", "content": None, "refusal": None}
    if answer.text or not answer.calls:
        message["refusal" if answer.stop == "refusal" else "content"] = answer.text
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.calls:
        message["tool_calls"] = [_call(call.id, call.name, call.arguments) for call in answer.calls]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(completion)}
    return _head(completion, "chat.completion") | {"choices": [choice], "usage": _usage(completion)}


def stream(completion: Completion) -> tuple[bytes, bytes]:
    answer, head = completion.answer, _head(completion, "chat.completion.chunk")

    def event(delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return b"data: %b\n\n" % to_json(head | {"choices": [choice]})

    field = "refusal" if answer.stop == "refusal" else "content"
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": word} for word in wire.words(answer.reasoning)]
    deltas += [{field: word} for word in wire.words(answer.text)]
    for index, call in enumerate(answer.calls):
        deltas.append({"tool_calls": [{"index": index, **_call(call.id, call.name, "")}]})
        for piece in wire.halves(call.arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    ending = event({}, _finish_reason(completion))
    if (completion.request.body.get("stream_options") or {}).get("include_usage"):
        ending += b"data: %b\n\n" % to_json(head | {"choices": [], "usage": _usage(completion)})
    return b"".join(map(event, deltas)), ending + b"data: [DONE]\n\n"


def _call(call_id: str | None, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _head(completion: Completion, kind: str) -> Json:
    name, now = f"chatcmpl-{completion.id}", int(time.time())
    return {"id": name, "object": kind, "created": now, "model": completion.model}


def _finish_reason(completion: Completion) -> str:
    answer = completion.answer
    if answer.stop == "length":
        return "length"
    if answer.stop == "refusal" and not answer.text:
        return "content_filter"
    return "tool_calls" if answer.calls else "stop"


def _usage(completion: Completion) -> Json:
    usage = completion.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
    }
