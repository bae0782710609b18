"""OpenAI's Responses API."""

from typing import Any, Literal

import openai

from shoal.actors.agent.models.base.errors import broken_off, late_rejection
from shoal.actors.agent.models.base.history import (
    arguments_text,
    portable_id,
    portable_name,
    reasoning_of,
    showable,
)
from shoal.actors.agent.models.base.remote import RemoteModel
from shoal.actors.agent.models.base.schemas import Schema, is_strict, tool_parameters
from shoal.actors.spec.chat import Prompt, Reply, ToolCall, ToolResult, Usage
from shoal.actors.spec.values import Json

_STOPS: dict[str, Literal["done", "length", "refusal"]] = {
    "completed": "done",
    "max_output_tokens": "length",
    "content_filter": "refusal",
}
_LEAST_CAP = 16


class Provider(RemoteModel):
    path = "/responses"

    def open_client(self, **settings: Any) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(admin_api_key="", **settings)

    def body(self, prompt: Prompt, stream: bool) -> dict[str, Json]:
        cap = max(self.spec.reply_tokens, _LEAST_CAP)
        # Unless told not to, the service keeps every conversation.
        body = {"model": self.spec.name, "max_output_tokens": cap, "store": False}
        body |= self.spec.options
        items: list[Json] = []
        for message in prompt.messages:
            if isinstance(message, Reply):
                items += self.past_replies.of(message)
            elif isinstance(message, ToolResult):
                items.append(_result(message))
            else:
                items.append({"role": "user", "content": message.text})
        body["input"] = items
        if prompt.system:
            body["instructions"] = prompt.system
        if prompt.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool_parameters(tool.parameters),
                    "strict": False,  # The default would make every optional argument required.
                }
                for tool in prompt.tools
            ]
        else:
            body.pop("tool_choice", None)
        if stream:
            body["stream"] = True
        return body

    def schema_fields(self, schema: Schema) -> dict[str, Json]:
        if not is_strict(schema):
            return {}
        wanted = {"type": "json_schema", "name": "reply", "schema": schema, "strict": True}
        return {"text": self.spec.options.get("text", {}) | {"format": wanted}}

    def reader(self, prompt: Prompt) -> "_Reader":
        return _Reader(self.spec.use)

    def translate(self, reply: Reply) -> list[Json]:
        calls = [
            {
                "type": "function_call",
                "call_id": portable_id(call.id),
                "name": portable_name(call.name),
                "arguments": arguments_text(call),
            }
            for call in reply.calls
        ]
        items: list[Json] = []
        text = reply.text
        for place in reasoning_of(reply, self.spec.use) or ():
            if "length" in place:
                piece, text = text[: place["length"]], text[place["length"] :]
                content = [{"type": "output_text", "text": piece, "annotations": []}]
                items.append(place["message"] | {"content": content})
            elif "call" in place:
                items += [place["call"] | calls.pop(0)] if calls else []
            else:
                items.append(place)
        if text:
            items.append({"role": "assistant", "content": text})
        items += calls
        while items and items[-1].get("type") == "reasoning":  # It must lead to something.
            items.pop()
        return items


def _result(result: ToolResult) -> Json:
    text, images = showable(result) if result.images else (result.text, [])
    if result.is_error and not text.startswith("Error"):
        text = f"Error: {text}"
    output: Json = text
    if images:
        output = [{"type": "input_text", "text": text}] if text else []
        for image in images:
            url = f"data:{image.media_type};base64,{image.base64}"
            output.append({"type": "input_image", "image_url": url})
    call_id = portable_id(result.call_id)
    return {"type": "function_call_output", "call_id": call_id, "output": output}


class _Reader:
    def __init__(self, model: str) -> None:
        self.finished = False
        self._model = model
        self._response: Json = None

    def read_whole(self, body: Json) -> str:
        self.finished, self._response = True, body
        return "".join(_text_of(item) for item in body["output"] if item["type"] == "message")

    def read_event(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return str(event["delta"])
            case "response.completed" | "response.incomplete":
                self.finished, self._response = True, event["response"]
            case "response.failed":
                raise late_rejection(event["response"]["error"])
            case "error":
                raise late_rejection(event)
        return ""

    def reply(self) -> Reply:
        response, output = self._response, self._response["output"]
        reason = (response.get("incomplete_details") or {}).get("reason") or response["status"]
        if (stop := _STOPS.get(reason)) is None:
            raise broken_off(reason)
        answers = any(item.get("phase") == "final_answer" for item in output)
        text, calls = "", []
        # Reasoning must go back in its place, so the places of the rest are noted.
        layout: list[Json] = []
        for item in output:
            if item["type"] == "function_call":
                calls.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
                layout.append({"call": {"id": item["id"]} if item.get("id") else {}})
            elif item["type"] == "message" and not (answers and item.get("phase") == "commentary"):
                if any(part["type"] == "refusal" for part in item["content"]):
                    stop = "refusal"
                text += (piece := _text_of(item))
                rest = {key: value for key, value in item.items() if key != "content"}
                layout.append({"message": rest, "length": len(piece)})
            elif item["type"] != "reasoning" or item.get("encrypted_content"):
                layout.append({key: value for key, value in item.items() if value is not None})
        thought = any(place.get("type") == "reasoning" for place in layout)
        kept = {self._model: layout} if thought else None
        return Reply(text, calls, stop, _usage(response.get("usage")), kept)


def _text_of(message: Json) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in message["content"])


def _usage(counts: Json) -> Usage | None:
    if not counts:
        return None
    details = counts.get("input_tokens_details") or {}
    cache = int(details.get("cached_tokens") or 0), int(details.get("cache_write_tokens") or 0)
    return Usage(int(counts["input_tokens"]), int(counts["output_tokens"]), cache=cache)
