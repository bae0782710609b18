"""Anthropic's Messages API."""

from typing import Any, Literal

import anthropic

from shoal.actors.agent.models.base.errors import broken_off
from shoal.actors.agent.models.base.history import (
    BLANK,
    arguments_of,
    portable_id,
    portable_name,
    reasoning_of,
    showable,
)
from shoal.actors.agent.models.base.remote import RemoteModel
from shoal.actors.agent.models.base.schemas import Schema, is_closed, tool_parameters
from shoal.actors.spec.chat import Prompt, Reply, ToolCall, ToolResult, Usage
from shoal.actors.spec.values import Json, as_text

_CACHE = {"type": "ephemeral"}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_STOPS: dict[str, Literal["done", "length", "refusal"]] = {
    **dict.fromkeys(("", "end_turn", "tool_use", "stop_sequence"), "done"),
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}


class Provider(RemoteModel):
    path = "/v1/messages"

    def open_client(self, **settings: Any) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(open_telemetry=False, **settings)

    def body(self, prompt: Prompt, stream: bool) -> dict[str, Json]:
        body = {"model": self.spec.name, "max_tokens": self.spec.reply_tokens, **self.spec.options}
        body["messages"] = messages = self._messages(prompt)
        if prompt.system.strip():
            body["system"] = [_text(prompt.system)]
        if prompt.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool_parameters(tool.parameters),
                }
                for tool in prompt.tools
            ]
        else:
            body.pop("tool_choice", None)
        if "cache_control" not in body:
            # One mark ends what all of an agent's tasks share, and one what the next turn repeats.
            # Writing to the cache costs extra, so a prompt that expects no next turn gets none.
            if shared := body.get("system") or body.get("tools"):
                shared[-1] = shared[-1] | {"cache_control": _CACHE}
            if messages and messages[-1]["role"] == "user" and (prompt.tools or len(messages) > 1):
                messages[-1]["content"][-1]["cache_control"] = _CACHE
        if stream:
            body["stream"] = True
        return body

    def schema_fields(self, schema: Schema) -> dict[str, Json]:
        if not is_closed(schema):
            return {}
        wanted = {"format": {"type": "json_schema", "schema": schema}}
        return {"output_config": self.spec.options.get("output_config", {}) | wanted}

    def reader(self, prompt: Prompt) -> "_Reader":
        return _Reader(self.spec.use)

    def _messages(self, prompt: Prompt) -> list[Json]:
        sent: list[Json] = []
        for message in prompt.messages:
            if isinstance(message, Reply):
                role, blocks = "assistant", self.past_replies.of(message)
            elif isinstance(message, ToolResult):
                role, blocks = "user", [_result(message)]
            else:
                role, blocks = "user", [_text(message.text if message.text.strip() else BLANK)]
            if sent and sent[-1]["role"] == role:
                sent[-1]["content"].extend(blocks)
            else:
                sent.append({"role": role, "content": [*blocks]})
        return sent

    def translate(self, reply: Reply) -> list[Json]:
        calls = [
            {
                "type": "tool_use",
                "id": portable_id(call.id),
                "name": portable_name(call.name),
                "input": arguments_of(call),
            }
            for call in reply.calls
        ]
        blocks: list[Json] = []
        text = reply.text
        for block in reasoning_of(reply, self.spec.use) or ():
            if block["type"] == "text":
                piece, text = text[: block["length"]], text[block["length"] :]
                blocks += [_text(piece)] if piece.strip() else []
            elif block["type"] == "tool_use":
                blocks += [calls.pop(0)] if calls else []
            else:
                blocks.append(block)
        if text.strip():
            blocks.append(_text(text))
        blocks += calls
        if not blocks or blocks[-1]["type"] not in ("text", "tool_use"):
            blocks.append(_text(BLANK))
        return blocks


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _result(result: ToolResult) -> Json:
    text, images = showable(result) if result.images else (result.text, [])
    content: Json = text if text.strip() else BLANK
    if images:
        content = [_text(text)] if text.strip() else []
        for image in images:
            source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
            content.append({"type": "image", "source": source})
    block = {"type": "tool_result", "tool_use_id": portable_id(result.call_id), "content": content}
    if result.is_error:
        block["is_error"] = True
    return block


class _Reader:
    def __init__(self, model: str) -> None:
        self.finished = False
        self._model = model
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._ending: dict[str, Json] = {}
        self._usage: dict[str, Json] = {}

    def read_whole(self, body: Json) -> str:
        self.finished = True
        self._blocks = dict(enumerate(body["content"]))
        self._ending, self._usage = body, body.get("usage") or {}
        return "".join(block["text"] for block in body["content"] if block["type"] == "text")

    def read_event(self, event: Json) -> str:
        match event.get("type"):
            case "content_block_delta":
                delta = event["delta"]
                if name := _FIELD_OF_DELTA.get(delta["type"]):
                    self._pieces.setdefault((event["index"], name), []).append(delta[name])
                    return delta[name] if name == "text" else ""
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                return block.get("text") or ""
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "message_delta":
                self._ending |= {name: value for name, value in event["delta"].items() if value}
                counts = event.get("usage") or {}
                self._usage |= {name: count for name, count in counts.items() if count}
            case "message_stop":
                self.finished = True
        return ""

    def reply(self) -> Reply:
        for (index, name), pieces in self._pieces.items():
            self._blocks[index][name] = (self._blocks[index].get(name) or "") + "".join(pieces)
        reason = self._ending.get("stop_reason") or ""
        if (stop := _STOPS.get(reason)) is None:
            raise broken_off(reason)
        fresh, read, written = (int(self._usage.get(name) or 0) for name in _INPUT_COUNTS)
        used, made = fresh + read + written, int(self._usage.get("output_tokens") or 0)
        usage = Usage(used, made, cache=(read, written)) if used else None
        text, calls, thought = "", [], False
        # Thinking must go back unchanged and in its place, so the places of the rest are noted.
        layout: list[Json] = []
        for block in self._blocks.values():
            if block["type"] == "text":
                text += block["text"]
                layout.append({"type": "text", "length": len(block["text"])})
            elif block["type"] == "tool_use":
                arguments = block.get("partial_json") or as_text(block.get("input") or {})
                calls.append(ToolCall(str(block.get("id") or ""), str(block["name"]), arguments))
                layout.append({"type": "tool_use"})
            elif block["type"] == "redacted_thinking" or block.get("signature"):
                layout.append(block)
                thought = True
        if stop == "refusal":
            text = (self._ending.get("stop_details") or {}).get("explanation") or text
        return Reply(text, calls, stop, usage, {self._model: layout} if thought else None)
