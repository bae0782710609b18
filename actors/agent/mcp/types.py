"""What MCP servers offer and return, as plain values that can cross between processes."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from shoal.actors.spec.chat import Image
from shoal.actors.spec.values import Json


@dataclass(frozen=True)
class McpTool:
    name: str
    description: str
    parameters: dict[str, Json]
    read_only: bool = False


@dataclass(frozen=True)
class McpResource:
    uri: str
    name: str
    description: str = ""
    media_type: str | None = None
    is_template: bool = False
    """If so, `uri` is an RFC 6570 template."""


@dataclass(frozen=True)
class McpPrompt:
    name: str
    description: str
    parameters: dict[str, Json]
    """A JSON Schema for its arguments, which are all text."""


class InputRequest(TypedDict):
    message: str
    schema: NotRequired[dict[str, Json]]
    """The form to fill in."""
    url: NotRequired[str]
    """Instead of a form, a page for the person to visit."""


class InputRequired(TypedDict):
    requests: dict[str, InputRequest]
    state: Json
    starts_again: NotRequired[bool]
    """The request is not the server's: it asks leave to repeat a call that the server forgot."""


class InputResponse(TypedDict):
    action: Literal["accept", "decline", "cancel"]
    content: NotRequired[dict[str, Json]]


class Answers(TypedDict):
    responses: dict[str, InputResponse]
    """One for each request, under the same key."""
    state: Json
    """As it came in `InputRequired`."""


@dataclass(frozen=True)
class McpResult:
    value: Json = None
    images: list[Image] = field(default_factory=list)
    input_required: InputRequired | None = None
    """If set, the call is not finished: make it again with `Answers`."""
    tools_changed: bool = False
    """The server has announced a change since its tools were last listed."""
