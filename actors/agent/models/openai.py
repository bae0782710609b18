"""OpenAI's chat completions, and the many servers that speak them."""

from dataclasses import dataclass, field
from typing import Any, Literal

import openai

from shoal.actors.agent.models.base.history import (
    BROKEN_ARGUMENTS,
    arguments_of,
    portable_id,
    portable_name,
    showable,
)
from shoal.actors.agent.models.base.remote import RemoteModel
from shoal.actors.agent.models.base.schemas import Schema, is_closed, parts_of, tool_parameters
from shoal.actors.spec.chat import Prompt, Reply, ToolCall, ToolResult, Usage, UserMessage
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.values import Json, as_text

_OWN_HOSTS = (".openai.com", ".openai.azure.com")
_CAPS = ("max_tokens", "max_completion_tokens")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_STOPS: dict[str, Literal["length", "refusal"]] = {"length": "length", "content_filter": "refusal"}


class Provider(RemoteModel):
    sdk = openai
    variable_prefix = "OPENAI"
    path = "/chat/completions"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._own_service: bool = self.client.base_url.host.endswith(_OWN_HOSTS)
        cap = "max_completion_tokens" if self._own_service else "max_tokens"
        self._cap = {} if any(name in spec.options for name in _CAPS) else {cap: spec.reply_tokens}
        # Other servers get their ids back untouched: some models read meaning into them.
        self._id = portable_id if self._own_service else str

    def open_client(self, **settings: Any) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(admin_api_key="", **settings)

    def body(self, prompt: Prompt, stream: bool) -> dict[str, Json]:
        body = {"model": self.spec.name, **self._cap, **self.spec.options}
        body["messages"] = self._messages(prompt)
        if prompt.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool_parameters(tool.parameters),
                    },
                }
                for tool in prompt.tools
            ]
        else:
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        if stream:
            body["stream"] = True
            body.setdefault("stream_options", {"include_usage": True})
        return body

    def schema_fields(self, schema: Schema) -> dict[str, Json]:
        wanted: dict[str, Json] = {"name": "reply", "schema": schema}
        if self._own_service:
            if not is_closed(schema) or any(
                set(part.get("properties", ())) != set(part.get("required", ()))
                for part in parts_of(schema)
            ):
                return {}
            wanted["strict"] = True
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}

    def reader(self) -> "_Reader":
        return _Reader(self.spec.use)

    def _messages(self, prompt: Prompt) -> list[Json]:
        sent: list[Json] = [{"role": "system", "content": prompt.system}] if prompt.system else []
        # Only a user message can hold images, and it may not come between a reply's results.
        images: list[Json] = []
        for message in prompt.messages:
            if isinstance(message, ToolResult):
                sent.append(self._result(message, images))
                continue
            if images:
                sent.append({"role": "user", "content": images})
                images = []
            if isinstance(message, UserMessage):
                sent.append({"role": "user", "content": message.text})
            else:
                sent.append(self.past_reply(message))
        if images:
            sent.append({"role": "user", "content": images})
        return sent

    def _result(self, result: ToolResult, images: list[Json]) -> Json:
        text = result.text
        if result.images:
            text, shown = showable(result)
            for image in shown:
                url = f"data:{image.media_type};base64,{image.base64}"
                images.append({"type": "text", "text": f"From call {self._id(result.call_id)}:"})
                images.append({"type": "image_url", "image_url": {"url": url}})
        if result.is_error and not text.startswith("Error"):
            text = f"Error: {text}"
        return {"role": "tool", "tool_call_id": self._id(result.call_id), "content": text}

    def translate(self, reply: Reply) -> Json:
        sent: dict[str, Json] = {"role": "assistant", "content": reply.text}
        if reply.calls:
            sent["content"] = reply.text or None
            sent["tool_calls"] = [self._past_call(call) for call in reply.calls]
        if isinstance(reply.reasoning, dict) and (kept := reply.reasoning.get(self.spec.use)):
            sent |= kept["message"]
            for call, extra in zip(sent.get("tool_calls", ()), kept["calls"], strict=False):
                call |= extra
        return sent

    def _past_call(self, call: ToolCall) -> Json:
        parsed = arguments_of(call)
        arguments = as_text(parsed) if BROKEN_ARGUMENTS in parsed else call.arguments
        function = {"name": portable_name(call.name), "arguments": arguments}
        return {"id": self._id(call.id), "type": "function", "function": function}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Json] = field(default_factory=dict)


class _Reader:
    def __init__(self, model: str) -> None:
        self.finished = False
        self._model = model
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[Json]] = {}
        self._stop: Literal["done", "length", "refusal"] = "done"
        self._usage: Json = None

    def read_whole(self, body: Json) -> str:
        self.finished, self._usage = True, body.get("usage")
        if not body["choices"]:
            return ""
        choice = body["choices"][0]
        message = choice["message"]
        for position, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = position
        return self._read(message, choice.get("finish_reason"))

    def read_event(self, event: Json) -> str:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                return self._read(choice.get("delta") or {}, choice.get("finish_reason"))
        return ""

    def _read(self, part: Json, finish_reason: str | None) -> str:
        if finish_reason:
            self.finished = finish_reason not in ("error", "abort")
            self._stop = _STOPS.get(finish_reason, self._stop)
        for name in _REASONING_FIELDS:
            if piece := part.get(name):
                self._reasoning.setdefault(name, []).append(piece)
        for piece in part.get("tool_calls") or ():
            self._read_call(piece)
        text = part.get("content") or ""
        if not isinstance(text, str):
            text = "".join(block["text"] for block in text if block["type"] == "text")
        if refusal := part.get("refusal"):
            self._stop = "refusal"
            text += refusal
        self._text.append(text)
        return text

    def _read_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), piece.get("id"), function.get("name")
        call = self._open_calls.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (
            name and call.name and (call_id != call.id if call_id else not call.id)
        ):
            call = self._open_calls[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or str(call_id or ""), call.name or str(name or "")
        if arguments := function.get("arguments"):
            call.arguments.append(as_text(arguments))
        if extra := piece.get("extra_content"):  # Gemini signs its reasoning here.
            call.extra["extra_content"] = extra

    def reply(self) -> Reply:
        # No arguments is a whole call, unless the reply was cut just before them.
        nothing = "" if self._stop == "length" else "{}"
        calls = [ToolCall(c.id, c.name, "".join(c.arguments) or nothing) for c in self._calls]
        usage = None
        if self._usage and (used := int(self._usage.get("prompt_tokens") or 0)):
            # Some servers count reasoning only in the total.
            beyond = int(self._usage.get("total_tokens") or 0) - used
            usage = Usage(used, max(int(self._usage.get("completion_tokens") or 0), beyond))
        fields = {name: _joined(pieces) for name, pieces in self._reasoning.items()}
        extras = [call.extra for call in self._calls]
        kept = (
            {self._model: {"message": fields, "calls": extras}} if fields or any(extras) else None
        )
        return Reply("".join(self._text), calls, self._stop, usage, kept)


def _joined(pieces: list[Json]) -> Json:
    if isinstance(pieces[0], str):
        return "".join(pieces)
    if isinstance(pieces[0], list):
        return [item for piece in pieces for item in piece]
    return pieces[-1]
