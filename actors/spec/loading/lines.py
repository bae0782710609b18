"""Files of one record a line, which are never held whole."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.loading.source import check_is_text, opened, refusal
from shoal.actors.spec.values import MAX_VALUE_BYTES, Json, plain

MAX_LINES = 5_000_000
MAX_LINES_CHARS = 2**30

_NO_ARRAY = "write one JSON value a line, with no [ ] around them and no comma between"


def read_lines(file: Path) -> Iterator[str]:
    size = 0
    with opened(file) as stream:
        lines = iter(partial(stream.readline, MAX_VALUE_BYTES + 1), "")
        for number, line in enumerate(lines, start=1):
            if len(line) > MAX_VALUE_BYTES:
                message = f"the line is over the limit of {MAX_VALUE_BYTES >> 20} MB"
                raise refusal(file, number, message)
            check_is_text(file, number, line)
            if number > MAX_LINES or (size := size + len(line)) > MAX_LINES_CHARS:
                limit = f"{MAX_LINES:,} lines or {MAX_LINES_CHARS >> 30} GB"
                raise refusal(file, number, f"the file is over the limit of {limit}; split it")
            yield line


def read_json_lines(file: Path) -> Iterator[tuple[int, Json]]:
    """Each value with its line's number."""
    for number, line in enumerate(read_lines(file), start=1):
        if line := line.strip():
            try:
                value = plain(_decoder.decode(line))
            except (ValueError, RecursionError, ShoalError) as error:
                message = f"the line is not one JSON value: {_reason(line, error)}"
                raise refusal(file, number, message) from None
            yield number, value


def _reason(line: str, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    if line in ("[", "{") or line.endswith("},"):
        return _NO_ARRAY
    return f"{error.msg.lower()} at column {error.colno}"


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it has the key '{key}' twice")
        found[key] = value
    return found


def _constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}; write null")


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)
