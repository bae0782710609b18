"""JSON values as A2A parts. Protobuf holds every number as a double, which takes some care."""

import json
import re

from a2a.types import Part
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.struct_pb2 import NULL_VALUE, Value

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, as_text

JSON_TYPE = "application/json"
MAX_EXACT = 2**53
MAX_DATA_DEPTH = 24
"""Protobuf reads 100 levels of messages, and a level of JSON takes three of them."""
PARTS_KEY = "shoal/parts"
MESSAGE_KEY = "shoal/message"
_WHOLE = re.compile(rb"\.0[,\]}]")
_STRING_OR_WHOLE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|\.0(?=[,\]}])')


def part_of(value: Json) -> Part:
    if isinstance(value, str):
        return Part(text=value)
    part = Part()
    try:
        _fill(part.data, value, MAX_DATA_DEPTH)
    except OverflowError:
        return Part(text=as_text(value), media_type=JSON_TYPE)
    return part


def parts_of(output: Json) -> list[Part]:
    """An output that is only `shoal/parts` or `shoal/message` spells its parts out."""
    if isinstance(output, dict) and len(output) == 1:
        spelled = output.get(PARTS_KEY) or output.get(MESSAGE_KEY)
        if isinstance(spelled, list) and all(parts := [_spelled(it) for it in spelled]):
            return [part for part in parts if part]
    return [part_of(output)]


def is_message(output: Json) -> bool:
    return isinstance(output, dict) and output.keys() == {MESSAGE_KEY}


def with_integers(encoded: bytes) -> bytes:
    """The SDK writes the integer 42 as 42.0."""
    return _STRING_OR_WHOLE.sub(rb"\1", encoded) if _WHOLE.search(encoded) else encoded


def value_of(value: Value, body: bytes) -> Json:
    """Whole numbers become integers. `body` is the request that the value was parsed from."""
    checked = False

    def read(value: Value) -> Json:
        nonlocal checked
        match value.WhichOneof("kind"):
            case "string_value":
                return value.string_value
            case "number_value" if abs(number := value.number_value) < MAX_EXACT:
                return int(number) if number.is_integer() else number
            case "number_value":
                if not checked:  # only the text tells 6e23 from an integer that was rounded
                    json.loads(body, parse_int=_refuse_inexact)
                    checked = True
                return value.number_value
            case "struct_value":
                return {key: read(it) for key, it in sorted(value.struct_value.fields.items())}
            case "list_value":
                return [read(it) for it in value.list_value.values]
            case "bool_value":
                return value.bool_value
        return None

    return read(value)


def _refuse_inexact(digits: str) -> None:
    if abs(int(digits)) >= MAX_EXACT:
        raise ShoalError(
            f"The integer {digits[:40]} is too large for a data part, which would round it."
            f" Send the JSON as a text part with the media type {JSON_TYPE}.",
            Cause.INVALID,
        )


def _spelled(part: Json) -> Part | None:
    if not isinstance(part, dict):
        return None
    try:
        parsed = ParseDict({key: it for key, it in part.items() if key != "data"}, Part())
    except (ParseError, ValueError):
        return None
    if "data" in part:
        parsed.MergeFrom(part_of(part["data"]))
    return parsed if parsed.WhichOneof("content") else None


def _fill(target: Value, value: Json, depth: int) -> None:
    """Raises OverflowError for a value that would not come out as it went in."""
    if isinstance(value, str):
        target.string_value = value
    elif isinstance(value, bool):
        target.bool_value = value
    elif value is None:
        target.null_value = NULL_VALUE
    elif depth == 0 or (isinstance(value, int) and abs(value) >= MAX_EXACT):
        raise OverflowError
    elif isinstance(value, dict):
        target.struct_value.SetInParent()
        for key, item in value.items():
            _fill(target.struct_value.fields[key], item, depth - 1)
    elif isinstance(value, list):
        target.list_value.SetInParent()
        for item in value:
            _fill(target.list_value.values.add(), item, depth - 1)
    else:
        target.number_value = value
