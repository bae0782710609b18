"""Reading a batch: one job for each row of a CSV file or line of JSON Lines."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import MAX_VALUE_BYTES, Json, plain

SEPARATORS = ",;\t"


@dataclass(frozen=True)
class Row:
    """The field named `text` is the job's text, and the others are its input."""

    line: int
    text: str | None
    input: Json


def read_batch(file: Path) -> list[Row]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        rows = list(_table(text) if file.suffix.lower() in (".csv", ".tsv") else _lines(text))
    except UnicodeDecodeError:
        raise ShoalError(f"{file} is not UTF-8; save it as UTF-8.", Cause.INVALID) from None
    except (OSError, ValueError) as error:
        raise ShoalError(f"{file}: {error}", Cause.INVALID) from None
    if not rows:
        raise ShoalError(f"{file} has no rows.", Cause.INVALID)
    return rows


def _lines(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                value = plain(json.loads(line))
            except (ValueError, RecursionError, ShoalError) as error:
                raise ValueError(f"line {number} is not one JSON value: {error}") from None
            yield _row(number, value)


def _table(text: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_VALUE_BYTES)
    first = text.lstrip().partition("\n")[0]
    if declared := first.lower().startswith("sep=") and first[4:5]:  # a spreadsheet's hint
        text = text.replace(first, "", 1)
    separator = declared or max(
        SEPARATORS, key=lambda it: len(next(csv.reader([first], delimiter=it), []))
    )
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            if header:
                yield _row(reader.line_num, _fields(header, cells))
            else:
                header = _header(cells)
    except (csv.Error, ValueError) as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _header(cells: list[str]) -> list[str]:
    names = ["text" if cell.strip().lower() == "text" else cell.strip() for cell in cells]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"{count} columns are named '{name}'")
    return names


def _fields(header: list[str], cells: list[str]) -> dict[str, str]:
    for column, cell in enumerate(cells):
        if cell.strip() and (column >= len(header) or not header[column]):
            raise ValueError(f"column {column + 1} has a value, and no name in the first row")
    return {name: cells[at] if at < len(cells) else "" for at, name in enumerate(header) if name}


def _row(line: int, value: Json) -> Row:
    if isinstance(value, str):
        return Row(line, value, None)
    if isinstance(value, dict) and isinstance(value.get("text"), str):
        return Row(line, value.pop("text"), value or None)
    return Row(line, None, value)
