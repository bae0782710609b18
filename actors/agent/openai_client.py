"""An OpenAI client for other frameworks, whose requests become journaled model calls."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import httpx2
from openai import AsyncOpenAI
from pydantic_core import from_json, to_json

from shoal.actors.spec.chat import (
    NO_USAGE,
    Message,
    Prompt,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
)
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, digest

BASE_URL = "http://shoal.invalid/v1"
"""Resolves nowhere, so a framework that copies it into a client of its own sends nothing out."""
_FINISH = {"done": "stop", "length": "length", "refusal": "content_filter"}


def openai_client(complete: Callable[[Prompt], Awaitable[Reply]]) -> AsyncOpenAI:
    http = httpx2.AsyncClient(transport=_Completions(complete), trust_env=False)
    return AsyncOpenAI(base_url=BASE_URL, api_key="unused", max_retries=0, http_client=http)


class _Completions(httpx2.AsyncBaseTransport):
    def __init__(self, complete: Callable[[Prompt], Awaitable[Reply]]) -> None:
        self._complete = complete
        self._reasoning: dict[str, Json] = {}
        """Some providers want it back with each past reply, and frameworks drop it."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not request.url.path.endswith("/chat/completions"):
            raise _unsupported(request.url.path)
        body = from_json(await request.aread())
        reply = await self._complete(self._prompt(body))
        self._reasoning[_name_of(reply)] = reply.reasoning
        if not body.get("stream"):
            return httpx2.Response(200, json=_completion(body, reply, streamed=False))
        events = b"data: %b\n\ndata: [DONE]\n\n" % to_json(_completion(body, reply, streamed=True))
        return httpx2.Response(200, content=events, headers={"Content-Type": "text/event-stream"})

    def _prompt(self, body: Json) -> Prompt:
        if (body.get("n") or 1) > 1:
            raise _unsupported("n above 1")
        system: list[str] = []
        messages: list[Message] = []
        for sent in body["messages"]:
            if sent["role"] in ("system", "developer"):
                system.append(_text(sent))
            else:
                messages.append(self._message(sent))
        tools = [_tool(it) for it in body.get("tools") or ()]
        match body.get("tool_choice"):
            case "none":
                system.append("Call no tool now.")
            case "required":
                system.append("Reply with a tool call.")
            case {"function": {"name": name}}:
                system.append(f"Reply with a call to {name}.")
        schema = None
        match body.get("response_format"):
            case {"json_schema": {"schema": schema}}:
                system.append(f"Answer with only JSON that fits: {to_json(schema).decode()}")
            case {"type": "json_object"}:
                system.append("Answer with only a JSON object.")
        return Prompt("\n\n".join(system), messages, tools, schema)

    def _message(self, sent: Json) -> Message:
        if sent["role"] == "tool":
            return ToolResult(sent["tool_call_id"], _text(sent))
        if sent["role"] != "assistant":
            return UserMessage(_text(sent))
        calls = [
            ToolCall(it["id"], it["function"]["name"], it["function"]["arguments"])
            for it in sent.get("tool_calls") or ()
        ]
        reply = Reply(_text(sent), calls)
        return replace(reply, reasoning=self._reasoning.get(_name_of(reply)))


def _text(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    if other := next((it["type"] for it in content if it["type"] != "text"), None):
        raise _unsupported(f"content of type {other}")
    return "\n".join(it["text"] for it in content)


def _tool(sent: Json) -> ToolSpec:
    if (function := sent.get("function")) is None:
        raise _unsupported(f"a tool of type {sent.get('type')}")
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    return ToolSpec(function["name"], function.get("description") or "", parameters)


def _name_of(reply: Reply) -> str:
    return digest([reply.text, [(call.id, call.name) for call in reply.calls]])


def _completion(body: Json, reply: Reply, *, streamed: bool) -> Json:
    """Nothing in it differs at a replay, as a clock would."""
    message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": it.id,
                "type": "function",
                "function": {"name": it.name, "arguments": it.arguments},
            }
            | ({"index": index} if streamed else {})
            for index, it in enumerate(reply.calls)
        ]
    finish = "tool_calls" if reply.calls and reply.stop == "done" else _FINISH[reply.stop]
    usage = reply.usage or NO_USAGE
    return {
        "id": f"chatcmpl-{digest(body)}",
        "object": "chat.completion.chunk" if streamed else "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [
            {"index": 0, "delta" if streamed else "message": message, "finish_reason": finish}
        ],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.tokens,
        },
    }


def _unsupported(what: str) -> ShoalError:
    message = f"task.openai() serves chat completions of text and function tools, not {what}."
    return ShoalError(message, Cause.INVALID)
