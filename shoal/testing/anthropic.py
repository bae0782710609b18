"""The server's side of Anthropic's Messages API."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from pydantic_core import from_json, to_json

from shoal.actors.spec.chat import Image, Reply, ToolCall, ToolResult, UserMessage
from shoal.actors.spec.values import Json, as_text, digest
from shoal.testing import wire
from shoal.testing.script import Fault, Request
from shoal.testing.wire import Completion, Rejected, event, only_known, require

_FIELDS = wire.names(
    """cache_control container diagnostics inference_geo max_tokens messages metadata model
    output_config service_tier speed stop_sequences stream system temperature thinking tool_choice
    tools top_k top_p"""
)
_MESSAGE_FIELDS = wire.names("role content")
_TOOL_FIELDS = wire.names(
    """allowed_callers cache_control defer_loading description eager_input_streaming input_examples
    input_schema name strict type"""
)
_FIELDS_OF_BLOCK = {
    "text": wire.names("type text cache_control citations"),
    "image": wire.names("type source cache_control"),
    "tool_use": wire.names("type id name input cache_control caller toolset_name"),
    "tool_result": wire.names("type tool_use_id content is_error cache_control toolset_name"),
    "thinking": wire.names("type thinking signature"),
    "redacted_thinking": wire.names("type data"),
}
_BLOCKS_OF = {
    "system": ("text",),
    "user": ("text", "image", "tool_result"),
    "assistant": ("text", "tool_use", "thinking", "redacted_thinking"),
    "tool_result": ("text", "image"),
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_ID = re.compile(r"[a-zA-Z0-9_-]+")


def parse(body: Json, size: int, headers: Mapping[str, str]) -> Request:
    require("anthropic-version" in headers, "The anthropic-version header is required.")
    only_known(body, _FIELDS, "request")
    wire.check_cap(body["max_tokens"])
    require(body["messages"], "messages must not be empty.")
    tools = body.get("tools") or []
    require(tools or "tool_choice" not in body, "tool_choice needs tools.")
    for tool in tools:
        only_known(tool, _TOOL_FIELDS, "tools")
        wire.check_tool_schema(tool["name"], tool["input_schema"], needs_items=False)
    names = [tool["name"] for tool in tools]
    wire.check_tool_names(names)
    if wanted := (body.get("output_config") or {}).get("format"):
        wire.check_closed(wanted["schema"])
    system = _blocks(body["system"], "system") if body.get("system") else []
    turns = [
        (role, [block for message in run for block in _blocks_of_message(message)])
        for role, run in groupby(body["messages"], itemgetter("role"))
    ]
    markable = [body, *tools, *system, *(block for _, blocks in turns for block in blocks)]
    marks = sum(1 for each in markable if each.get("cache_control"))
    require(marks <= 4, "At most 4 blocks may have cache_control.")
    request = Request(body["model"], _text(system), [], names, body["max_tokens"], body, size)
    _read_conversation(turns, request)
    return request


def _signature(thinking: str, request: Request) -> str:
    """It covers all that came before the thinking, other thinking aside."""
    before = [replace(it, reasoning=None) if type(it) is Reply else it for it in request.messages]
    return digest(to_json([thinking, request.system, request.tools, before]).decode())


def _blocks_of_message(message: Json) -> list[Json]:
    only_known(message, _MESSAGE_FIELDS, "messages")
    require(message["role"] in ("user", "assistant"), "A role must be user or assistant.")
    require(message["content"], "All messages must have non-empty content.")
    return _blocks(message["content"], message["role"])


def _blocks(content: Json, owner: str) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": content}] if type(content) is str else content
    for block in blocks:
        kind = block["type"]
        if kind not in _BLOCKS_OF[owner]:
            raise Rejected(f"A '{kind}' block is not allowed in {owner} content.")
        only_known(block, _FIELDS_OF_BLOCK[kind], kind)
        if kind == "text":
            require(block["text"].strip(), "Text blocks must contain non-whitespace text.")
        elif kind == "image" and block["source"]["type"] == "base64":
            require(block["source"]["media_type"] in wire.IMAGE_TYPES, "Unsupported image type.")
    return blocks


def _read_conversation(turns: list[tuple[str, list[Json]]], request: Request) -> None:
    messages = request.messages
    unanswered: set[str] = set()
    seen: set[str] = set()
    for role, blocks in turns:
        if role == "assistant":
            messages.append(reply := _past_reply(blocks, request))
            for call in reply.calls:
                require(call.id not in seen, "tool_use ids must be unique.")
                seen.add(call.id)
                unanswered.add(call.id)
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                if (call_id := block["tool_use_id"]) not in unanswered:
                    raise Rejected(f"The tool_result '{call_id}' answers no preceding tool_use.")
                unanswered.remove(call_id)
                messages.append(_result(block))
            elif unanswered:
                break
            elif block["type"] == "text":
                messages.append(UserMessage(block["text"]))
        if unanswered:
            break
    require(not unanswered, f"No tool_result comes right after tool_use {sorted(unanswered)}.")
    require(turns[-1][0] == "user", "The conversation must end with a user message.")


def _past_reply(blocks: list[Json], request: Request) -> Reply:
    require(blocks[-1]["type"] != "thinking", "An assistant message cannot end with thinking.")
    calls, reasoning = [], ""
    for block in blocks:
        if block["type"] == "tool_use":
            require(_ID.fullmatch(block["id"]), "A tool_use id has invalid characters.")
            require(block["name"], "A tool_use needs a name.")
            require(isinstance(block["input"], dict), "A tool_use input must be an object.")
            calls.append(ToolCall(block["id"], block["name"], as_text(block["input"])))
        elif block["type"] == "thinking":
            require(
                block["signature"] == _signature(block["thinking"], request),
                "Invalid `signature` in `thinking` block: it, or what came before it, changed.",
            )
            reasoning += block["thinking"]
    return Reply(_text(blocks), calls, reasoning=reasoning or None)


def _result(block: Json) -> ToolResult:
    content, is_error = block.get("content") or "", bool(block.get("is_error"))
    require(content or not is_error, "A tool_result with is_error needs content.")
    if isinstance(content, str):
        return ToolResult(block["tool_use_id"], content, is_error)
    parts = _blocks(content, "tool_result")
    sources = [part["source"] for part in parts if part["type"] == "image"]
    images = [Image(each["media_type"], each["data"]) for each in sources if "data" in each]
    return ToolResult(block["tool_use_id"], _text(parts), is_error, images)


def _text(blocks: list[Json]) -> str:
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def overflow(tokens: int, cap: int, context: int) -> Rejected:
    if tokens > context:
        return Rejected(f"prompt is too long: {tokens} tokens > {context} maximum")
    return Rejected(f"input and max_tokens exceed context limit: {tokens} + {cap} > {context}")


def error(fault: Fault) -> Json:
    other = "api_error" if fault.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(fault.status, other)
    return {"type": "error", "error": {"type": kind, "message": fault.message}}


def whole(completion: Completion) -> Json:
    answer, usage = completion.answer, completion.usage
    content: list[Json] = []
    if thinking := answer.reasoning:
        signature = _signature(thinking, completion.request)
        content.append({"type": "thinking", "thinking": thinking, "signature": signature})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for call in answer.calls:
        arguments = _as_object(call.arguments)
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    done = "tool_use" if answer.calls else "end_turn"
    return {
        "id": f"msg_{completion.id}",
        "type": "message",
        "role": "assistant",
        "model": completion.model,
        "content": content,
        "stop_reason": {"done": done, "length": "max_tokens", "refusal": "refusal"}[answer.stop],
        "stop_sequence": None,
        "usage": {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens},
    }


def _as_object(arguments: str) -> Json:
    """Only a stream can carry broken arguments in this format."""
    try:
        parsed = from_json(arguments, allow_inf_nan=False)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def stream(completion: Completion) -> tuple[bytes, bytes]:
    message = whole(completion)
    start = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    events = [event("message_start", message=message | start), event("ping")]
    calls = iter(completion.answer.calls)
    for index, block in enumerate(message["content"]):
        empty: Json
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in wire.words(block["text"])]
        elif block["type"] == "tool_use":
            empty, pieces = {"input": {}}, wire.halves(next(calls).arguments)
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        else:
            empty, pieces = {"thinking": "", "signature": ""}, wire.words(block["thinking"])
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events.append(event("content_block_start", index=index, content_block=block | empty))
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": completion.usage.output_tokens}
    ending = event("message_delta", delta=stop, usage=usage) + event("message_stop")
    return b"".join(events), ending
