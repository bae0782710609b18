"""What the wire formats share."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from jsonschema import Draft202012Validator, FormatChecker, SchemaError
from pydantic_core import from_json, to_json

from shoal.actors.agent.models.base.schemas import parts_of
from shoal.actors.spec.chat import Usage
from shoal.actors.spec.values import Json
from shoal.testing.script import Answer, Fault, Request

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Rejected(Exception):
    """The real service would not take this request."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.fault = Fault(status, message=message, code=code)


@dataclass(frozen=True)
class Completion:
    """An answer as it goes out: within the reply cap, its calls with ids."""

    id: str
    request: Request
    answer: Answer
    usage: Usage

    @property
    def model(self) -> str:
        return f"scripted-{self.request.model}"


class Dialect(Protocol):
    def parse(self, body: Json, size: int, headers: Mapping[str, str]) -> Request: ...
    def overflow(self, tokens: int, cap: int, context: int) -> Rejected: ...
    def error(self, fault: Fault) -> Json: ...
    def whole(self, completion: Completion) -> Json: ...
    def stream(self, completion: Completion) -> tuple[bytes, bytes]:
        """The events that carry content, and those that end the reply."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


def only_known(fields: Json, known: frozenset[str], where: str) -> None:
    if not known.issuperset(fields.keys()):
        raise Rejected(f"{where}: unknown field '{min(fields.keys() - known)}'.")


def check_cap(cap: Json) -> None:
    require(type(cap) is int and cap > 0, "max_tokens must be a positive integer.")


def check_tool_names(names: Collection[str]) -> None:
    for name in names:
        require(NAME.fullmatch(name), f"Tool name '{name}' does not match {NAME.pattern}.")
    require(len(set(names)) == len(names), "Tool names must be unique.")


def check_tool_schema(name: str, schema: Json, *, needs_items: bool) -> None:
    if problem := _problem_in(to_json(schema), needs_items):
        raise Rejected(f"Invalid schema for tool '{name}': {problem}.")


def check_closed(schema: Json) -> None:
    for part in parts_of(schema):
        if part.get("type") == "object":
            closed = part.get("additionalProperties") is False
            require(closed, "Invalid output schema: additionalProperties must be false.")


@lru_cache(maxsize=1024)
def _problem_in(encoded: bytes, needs_items: bool) -> str | None:
    schema = from_json(encoded)
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return "its type must be 'object'"
    if found := schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        return f"'{min(found)}' is not supported at the top level"
    try:
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(()))
    except SchemaError as error:
        return str(error.message)
    if needs_items and "properties" not in schema:
        return "object schema missing properties"
    if needs_items and any(p.get("type") == "array" and "items" not in p for p in parts_of(schema)):
        return "array schema missing items"
    return None


def event(kind: str, **fields: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json({"type": kind, **fields}))


def words(text: str) -> list[str]:
    """The pieces in which text is streamed."""
    return re.findall(r"\s*\S+|\s+", text)


def halves(text: str) -> list[str]:
    """Arguments are streamed in pieces that are not JSON by themselves."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]
