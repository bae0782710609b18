"""A server's tools and content, in the forms that Shoal keeps."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError
from pydantic_core import from_json

from shoal.actors.agent.mcp.types import McpPrompt, McpResult, McpTool
from shoal.actors.agent.models.base.history import IMAGE_TYPES
from shoal.actors.spec.chat import Image
from shoal.actors.spec.values import Json, as_text, plain

logger = logging.getLogger(__name__)

Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def usable_tools(page: dict[str, Any], version: str) -> dict[str, Any]:
    """A raw page of `tools/list` without what would make the library reject all of it."""
    kept = []
    for listed in page.get("tools") or []:
        try:
            schema = {"type": "object", "properties": {}, **(listed.get("inputSchema") or {})}
            tool = {key: listed.get(key) for key in ("name", "description", "annotations")}
            tool = {key: value for key, value in tool.items() if value is not None}
            tool["inputSchema"] = schema
            validate_server_result("tools/list", version, {**page, "tools": [tool]})
            kept.append(tool)
        except (ValidationError, AttributeError, TypeError):
            logger.warning("An MCP tool is left out, as it is malformed: %.100r", listed)
    return {**page, "tools": kept}


def tool_of(tool: types.Tool) -> McpTool:
    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return McpTool(tool.name, tool.description or "", tool.input_schema, read_only)


def prompt_of(prompt: types.Prompt) -> McpPrompt:
    arguments = prompt.arguments or []
    parameters = {
        "type": "object",
        "properties": {
            argument.name: {"type": "string", "description": argument.description or ""}
            for argument in arguments
        },
        "required": [argument.name for argument in arguments if argument.required],
    }
    return McpPrompt(prompt.name, prompt.description or "", parameters)


def result_of(contents: Iterable[Content], structured: Json = None) -> McpResult:
    parts = [_part(content) for content in contents]
    text = "\n".join(part for part in parts if isinstance(part, str))
    images = [part for part in parts if isinstance(part, Image)]
    is_empty = structured is None or (structured == {} and text not in ("", "{}"))
    if is_empty or any(image.base64 in as_text(structured) for image in images):
        return McpResult(plain(text), images)
    return McpResult(plain(_unwrapped(structured, text)), images)


def error_of(result: types.CallToolResult) -> str:
    """With its structured content, whose names tell `redact` what the text must not repeat."""
    text, structured = result_of(result.content).value, result.structured_content
    with suppress(ValueError):
        if from_json(text) == structured:
            return str(text)
    said = structured and _unwrapped(structured, text)
    return "\n".join(dict.fromkeys(as_text(it) for it in (text, said) if it))


def _unwrapped(structured: Json, text: str) -> Json:
    """Python servers wrap a plain value as {"result": value}, but not in the text beside it."""
    if not (isinstance(structured, dict) and structured.keys() == {"result"}):
        return structured
    with suppress(ValueError):
        if from_json(text) == structured:
            return structured
    return structured["result"]


def _part(content: Content) -> str | Image:
    match content:
        case types.TextContent() | types.TextResourceContents():
            return content.text
        case types.EmbeddedResource():
            return _part(content.resource)
        case types.ResourceLink():
            about = f": {content.description}" if content.description else ""
            return f"[resource {content.name} at {content.uri}{about}]"
        case types.BlobResourceContents():
            return _binary(content.mime_type, content.blob, f" at {content.uri}")
        case _:
            return _binary(content.mime_type, content.data)


def _binary(media_type: str | None, base64: str, where: str = "") -> str | Image:
    if media_type in IMAGE_TYPES:
        return Image(media_type, base64)
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{media_type or 'binary data'}, {size} bytes{where}]"
