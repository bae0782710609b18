"""A conversation with a model, in no provider's dialect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from shoal.actors.spec.values import Json


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """Cached tokens included."""
    output_tokens: int = 0
    cost: float = 0.0
    """USD; zero for a model with no price."""
    cache: tuple[int, int] | None = field(default=None, compare=False)
    """Of one call's input, the tokens read from and written to the provider's cache, if known."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
        )


NO_USAGE = Usage()


@dataclass(frozen=True)
class ToolSpec:
    name: str
    """As the model sees it: letters, digits, `_` and `-`, at most 64."""
    description: str
    parameters: dict[str, Json]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, which may be broken."""


@dataclass(frozen=True)
class UserMessage:
    text: str


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    stop: Literal["done", "length", "refusal"] = "done"
    usage: Usage | None = None
    """None if the server reported none."""
    reasoning: Json = None
    """Whatever the provider must be sent back with this reply, opaque to everyone else."""


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str
    is_error: bool = False
    images: Sequence[Image] = ()


Message = UserMessage | Reply | ToolResult


@dataclass(frozen=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    schema: dict[str, Json] | None = None
    """A JSON Schema for the reply's text, for servers that can enforce one."""
