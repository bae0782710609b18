"""Chat completions, which many servers speak, each in its own dialect."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import openai

from shoal.actors.agent.models.base.errors import broken_off
from shoal.actors.agent.models.base.history import (
    BLANK,
    arguments_text,
    portable_id,
    portable_name,
    reasoning_of,
    showable,
)
from shoal.actors.agent.models.base.remote import RemoteModel
from shoal.actors.agent.models.base.schemas import Schema, is_strict, tool_parameters
from shoal.actors.spec.chat import Prompt, Reply, ToolCall, ToolResult, Usage, UserMessage
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.values import Json, as_text

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_STOPS: dict[str, Literal["done", "length", "refusal"]] = {
    **dict.fromkeys(("", "stop", "tool_calls", "function_call", "tool_call", "tool_use"), "done"),
    **dict.fromkeys(("eos", "eos_token", "stop_sequence", "end_turn", "complete"), "done"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "sensitive", "safety", "refusal"), "refusal"),
}
"""Any other reason, like DeepSeek's `insufficient_system_resource`, leaves a reply unfinished."""
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini documents for a call that another model made."""


class Provider(RemoteModel):
    path = "/chat/completions"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._on_azure = self.host.endswith(".openai.azure.com")
        self._cap = "max_completion_tokens" if self._on_azure else "max_tokens"
        # Other servers get their ids back untouched: some models read meaning into them.
        self._id = portable_id if self._on_azure else str
        self._in_every_reply: dict[str, Json] = {}
        self._in_first_call: dict[str, Json] = {}

    def adapt(self, complaint: str) -> None:
        if "'max_tokens' is not supported" in complaint:  # OpenAI, behind a gateway
            self._cap = "max_completion_tokens"
        elif re.search("reasoning_content.*(passed back|is missing)", complaint):  # DeepSeek, Kimi
            if not self._in_every_reply:
                self._in_every_reply = {"reasoning_content": " "}
                self.past_replies.clear()
        elif "missing a thought_signature" in complaint and not self._in_first_call:
            self._in_first_call = _UNSIGNED
            self.past_replies.clear()

    def open_client(self, **settings: Any) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(admin_api_key="", **settings)

    def body(self, prompt: Prompt, stream: bool) -> dict[str, Json]:
        body = {"model": self.spec.name, self._cap: self.spec.reply_tokens, **self.spec.options}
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
        if self._on_azure:
            if not is_strict(schema):
                return {}
            wanted["strict"] = True
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}

    def reader(self, prompt: Prompt) -> "_Reader":
        return _Reader(self.spec.use, prompt)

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
                sent.append(self.past_replies.of(message))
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
        sent: dict[str, Json] = {"role": "assistant", "content": reply.text or BLANK}
        sent |= self._in_every_reply
        if reply.calls:
            sent["content"] = reply.text or None
            sent["tool_calls"] = [self._past_call(call) for call in reply.calls]
            sent["tool_calls"][0] |= self._in_first_call
        if kept := reasoning_of(reply, self.spec.use):
            sent |= kept["message"]
            for call, extra in zip(sent.get("tool_calls", ()), kept["calls"], strict=False):
                call |= extra
        return sent

    def _past_call(self, call: ToolCall) -> Json:
        function = {"name": portable_name(call.name), "arguments": arguments_text(call)}
        return {"id": self._id(call.id), "type": "function", "function": function}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Json] = field(default_factory=dict)


class _Reader:
    def __init__(self, model: str, prompt: Prompt) -> None:
        self.finished = False
        self._model = model
        self._prompt = prompt
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._reasoning: dict[str, list[Json]] = {}
        self._finish_reason = ""
        self._refused = False
        self._counting: Json = None
        """The last event that held `usage`."""

    def read_whole(self, body: Json) -> str:
        if not body["choices"]:
            return ""
        self.finished, self._counting = True, body
        choice = body["choices"][0]
        message = choice["message"]
        for position, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = position
        return self._read(message, choice.get("finish_reason"))

    def read_event(self, event: Json) -> str:
        if event.get("usage"):
            self._counting = event
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                return self._read(choice.get("delta") or {}, choice.get("finish_reason"))
        return ""

    def _read(self, part: Json, finish_reason: str | None) -> str:
        if finish_reason:
            self.finished, self._finish_reason = True, finish_reason
        for name in _REASONING_FIELDS:
            if piece := part.get(name):
                self._reasoning.setdefault(name, []).append(piece)
        for piece in part.get("tool_calls") or ():
            self._read_call(piece)
        text = part.get("content") or ""
        if not isinstance(text, str):
            text = "".join(block["text"] for block in text if block["type"] == "text")
        if refusal := part.get("refusal"):
            self._refused = True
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
        stop = _STOPS.get(self._finish_reason.partition(":")[0].lower())
        if stop is None:
            raise broken_off(self._finish_reason)
        # No arguments is a whole call, unless the reply was cut just before them.
        nothing = "" if stop == "length" else "{}"
        calls = [ToolCall(c.id, c.name, "".join(c.arguments) or nothing) for c in self._calls]
        fields = {name: _joined(pieces) for name, pieces in self._reasoning.items()}
        extras = [call.extra for call in self._calls]
        kept = (
            {self._model: {"message": fields, "calls": extras}} if fields or any(extras) else None
        )
        stop = "refusal" if self._refused else stop
        return Reply("".join(self._text), calls, stop, self._usage(), kept)

    def _usage(self) -> Usage | None:
        counts = self._counting and self._counting.get("usage")
        if not counts or not (used := int(counts.get("prompt_tokens") or 0)):
            return None
        if self._counting.get("system_fingerprint") == "fp_ollama":
            _check_nothing_dropped(self._prompt, used)
        # Some servers count reasoning only in the total.
        beyond = int(counts.get("total_tokens") or 0) - used
        details = counts.get("prompt_tokens_details") or {}
        read = min(int(details.get("cached_tokens") or 0), used)
        cache = read, int(details.get("cache_write_tokens") or 0)
        return Usage(used, max(int(counts.get("completion_tokens") or 0), beyond), cache=cache)


def _check_nothing_dropped(prompt: Prompt, counted: int) -> None:
    """Ollama silently drops the start of a prompt that is too long. No token holds two words."""
    told = [it.text for it in prompt.messages if not isinstance(it, Reply)]
    if counted < len(re.findall(r"[^\W\d_]+|\d{1,3}", " ".join([prompt.system, *told]))):
        advice = "raise OLLAMA_CONTEXT_LENGTH, and give the model's `context` the same figure"
        raise ShoalError(f"read only {counted} tokens of its prompt; {advice}", Cause.OVERFLOW)


def _joined(pieces: list[Json]) -> Json:
    if isinstance(pieces[0], str):
        return "".join(pieces)
    if isinstance(pieces[0], list):
        return _whole_blocks([item for piece in pieces for item in piece])
    return pieces[-1]


def _whole_blocks(fragments: list[Json]) -> list[Json]:
    """OpenRouter streams a block of reasoning in fragments; its signature fits only the whole."""
    runs: list[list[Json]] = []
    for fragment in fragments:
        last = runs[-1][-1] if runs else {}
        goes_on = all(fragment.get(key) == last.get(key) for key in ("type", "index"))
        if runs and goes_on and "data" not in fragment and not last.get("signature"):
            runs[-1].append(fragment)
        else:
            runs.append([fragment])
    blocks = []
    for run in runs:
        block = run[0] | {key: value for it in run for key, value in it.items() if value}
        for key in block.keys() & {"text", "summary"}:
            block[key] = "".join(it.get(key) or "" for it in run)
        blocks.append(block)
    return blocks
