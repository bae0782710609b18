"""The server's side of OpenAI's Responses API, with nothing stored."""

import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest

from shoal.actors.spec.chat import Message, Reply, ToolCall, ToolResult, UserMessage
from shoal.actors.spec.values import Json
from shoal.testing import openai, wire
from shoal.testing.script import Request
from shoal.testing.wire import Completion, only_known, require

_FIELDS = wire.names(
    """include input instructions max_output_tokens max_tool_calls metadata model moderation
    parallel_tool_calls prompt_cache_key prompt_cache_options prompt_cache_retention reasoning
    safety_identifier service_tier store stream stream_options temperature text tool_choice tools
    top_logprobs top_p truncation user"""
)
_FIELDS_OF_ITEM = {
    "message": wire.names("type id role content status phase"),
    "reasoning": wire.names("type id summary content encrypted_content"),
    "function_call": wire.names("type id call_id name arguments status"),
    "function_call_output": wire.names("type id call_id output status"),
}
_SEAL = "sealed:"

overflow = openai.overflow
error = openai.error


def parse(body: Json, size: int, headers: Mapping[str, str]) -> Request:
    only_known(body, _FIELDS, "request")
    require(body["input"], "input must not be empty.")
    cap = body.get("max_output_tokens")
    require(cap is None or cap >= 16, "max_output_tokens must be at least 16.")
    tools = body.get("tools") or []
    require(tools or "tool_choice" not in body, "tool_choice needs tools.")
    for tool in tools:
        wire.check_tool_schema(tool["name"], tool["parameters"], needs_items=True)
    names = [tool["name"] for tool in tools]
    wire.check_tool_names(names)
    if (wanted := (body.get("text") or {}).get("format")) and wanted.get("strict"):
        wire.check_closed(wanted["schema"])
    sent = body["input"]
    messages = _conversation([{"role": "user", "content": sent}] if type(sent) is str else sent)
    return Request(body["model"], body.get("instructions") or "", messages, names, cap, body, size)


def _conversation(items: list[Json]) -> list[Message]:
    messages: list[Message] = []
    unanswered: set[str] = set()
    for item, following in zip_longest(items, items[1:]):
        kind = item.get("type", "message")
        require(kind in _FIELDS_OF_ITEM, f"input: unknown type '{kind}'.")
        only_known(item, _FIELDS_OF_ITEM[kind], "input")
        if kind == "function_call_output":
            require(item["call_id"] in unanswered, "A tool output answers no preceding call.")
            unanswered.remove(item["call_id"])
            messages.append(ToolResult(item["call_id"], _text(item["output"], "input")))
            continue
        if kind == "message" and item["role"] != "assistant":
            messages.append(UserMessage(_text(item["content"], "input")))
            continue
        reply = Reply()
        if messages and isinstance(last := messages[-1], Reply):
            reply, _ = last, messages.pop()
        if kind == "reasoning":
            sealed = item.get("encrypted_content") or ""
            require(sealed.startswith(_SEAL), "The encrypted content could not be verified.")
            leads_on = following and following.get("id")
            require(leads_on, "Reasoning came without its required following item.")
            reply = replace(reply, reasoning=sealed.removeprefix(_SEAL))
        elif kind == "function_call":
            require(wire.NAME.fullmatch(item["name"]), "A past call has an invalid name.")
            require(0 < len(item["call_id"]) <= 64, "A call_id has 1 to 64 characters.")
            unanswered.add(item["call_id"])
            reply.calls.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
        else:
            reply = replace(reply, text=reply.text + _text(item["content"], "output"))
        messages.append(reply)
    require(not unanswered, f"These calls have no tool output: {sorted(unanswered)}.")
    return messages


def _text(content: Json, side: str) -> str:
    if isinstance(content, str):
        return content
    for part in content:
        require(part["type"].startswith(side), f"A part of type {part['type']} is not {side}.")
        if (url := part.get("image_url", "")).startswith("data:"):
            require(url[5:].startswith(wire.IMAGE_TYPES), "Unsupported image type.")
    return "\n".join(part["text"] for part in content if "text" in part)


def whole(completion: Completion) -> Json:
    answer, usage = completion.answer, completion.usage
    output: list[Json] = []
    if answer.reasoning:
        sealed = _SEAL + answer.reasoning
        output.append({"type": "reasoning", "summary": [], "encrypted_content": sealed})
    if answer.text:
        part: Json = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.stop == "refusal":
            part = {"type": "refusal", "refusal": answer.text}
        message = {"type": "message", "role": "assistant", "status": "completed"}
        output.append(message | {"content": [part]})
    for call in answer.calls:
        made = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        output.append({"type": "function_call", **made})
    reason = "max_output_tokens" if answer.stop == "length" else None
    if answer.stop == "refusal" and not answer.text:
        reason = "content_filter"
    return {
        "id": f"resp_{completion.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": completion.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": [item | {"id": f"item_{completion.id}_{n}"} for n, item in enumerate(output)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.tokens,
        },
    }


def stream(completion: Completion) -> tuple[bytes, bytes]:
    response = whole(completion)
    start = response | {"status": "in_progress", "output": [], "usage": None}
    events = [wire.event("response.created", response=start)]
    for index, item in enumerate(response["output"]):
        place: Json = {"output_index": index}
        empty = item | {"content": []} if item["type"] == "message" else item
        events.append(wire.event("response.output_item.added", item=empty, **place))
        for part in item.get("content", ()):
            inside = place | {"item_id": item["id"], "content_index": 0}
            blank = part | {"text" if "text" in part else "refusal": ""}
            events.append(wire.event("response.content_part.added", part=blank, **inside))
            events += [
                wire.event(f"response.{part['type']}.delta", delta=word, logprobs=[], **inside)
                for word in wire.words(completion.answer.text)
            ]
        events.append(wire.event("response.output_item.done", item=item, **place))
    return b"".join(events), wire.event(f"response.{response['status']}", response=response)
