"""What a script is asked, and what it can reply."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic_core import to_json

from shoal.actors.spec.chat import Message, Reply, ToolResult, UserMessage
from shoal.actors.spec.values import Json


@dataclass(frozen=True)
class Request:
    """One call to the model, the same whichever provider's format it came in."""

    model: str
    system: str
    messages: list[Message]
    tools: list[str]
    max_tokens: int | None
    body: dict[str, Json] = field(repr=False)
    size: int
    """Of the body, in bytes."""

    @property
    def text(self) -> str:
        """The first user message."""
        return next((each.text for each in self.messages if isinstance(each, UserMessage)), "")

    @property
    def results(self) -> list[str]:
        """The text of every tool result so far."""
        return [each.text for each in self.messages if isinstance(each, ToolResult)]

    @property
    def turn(self) -> int:
        """How many replies the conversation already holds."""
        return sum(isinstance(each, Reply) for each in self.messages)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str = "{}"
    """Sent as written, so it may be broken JSON."""
    id: str | None = None


def call(name: str, /, **arguments: object) -> Call:
    return Call(name, to_json(arguments).decode())


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: Sequence[Call] = ()
    latency: float | None = None
    """Seconds, in place of the server's own."""
    stop: Literal["done", "length", "refusal"] = "done"
    output_tokens: int | None = None
    """What the reply counts as, whatever its length."""
    reasoning: str = ""


@dataclass(frozen=True)
class Fault:
    """An HTTP error."""

    status: int = 500
    retry_after: float | None = None
    message: str = "The script asked for this error."
    code: str | None = None
    """OpenAI's error code, such as `insufficient_quota`."""


@dataclass(frozen=True)
class Drop:
    """The connection closes with no reply."""


@dataclass(frozen=True)
class Cut:
    """The connection closes partway through a reply: a stream gets this text and no ending."""

    text: str = "This reply is cut"


Move = str | Call | Sequence[Call] | Answer | Fault | Drop | Cut
Script = Sequence[Move] | Callable[[Request], Move | Awaitable[Move]]
