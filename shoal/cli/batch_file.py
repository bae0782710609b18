"""Reading a batch: one job for each row of a CSV file or line of JSON Lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.loading.lines import read_json_lines, read_lines
from shoal.actors.spec.loading.source import refusal
from shoal.actors.spec.values import MAX_VALUE_BYTES, Json

SEPARATORS = ",;\t"
MAX_CELLS = 20_000_000
_HEADER_RULE = "the first row names the columns, such as `text`, with no title above it"


@dataclass(frozen=True, slots=True)
class Row:
    """The field named `text` is the job's text, and the others are its input."""

    line: int
    text: str | None
    input: Json


def read_batch(file: Path) -> list[Row]:
    kind = file.suffix.lower()
    if kind in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ShoalError(f"{file} is a workbook; save it as CSV, in UTF-8.", Cause.INVALID)
    records = _table(file) if kind in (".csv", ".tsv") else read_json_lines(file)
    rows = [_row(line, value) for line, value in records]
    if not rows:
        raise ShoalError(f"{file} has no rows.", Cause.INVALID)
    if len(rows) == 1 and isinstance(rows[0].input, list):
        message = "a lone list could be one job or many; write one JSON value a line, without [ ]"
        raise refusal(file, rows[0].line, message)
    return rows


def _table(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    csv.field_size_limit(MAX_VALUE_BYTES)
    lines, first, skipped = read_lines(file), "", -1
    for first in lines:
        skipped += 1
        if first.strip():
            break
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', first, re.IGNORECASE):  # a spreadsheet's
        first = "\n"
    header: list[str] = []
    start, filled = skipped + 1, 0
    try:
        reader = csv.reader(
            chain([first], lines),
            delimiter=hint[1] if hint else _separator(first),
            skipinitialspace=True,
            strict=True,
        )
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                pass
            elif not header:
                header = _header(cells)
            elif (filled := filled + len(header)) > MAX_CELLS:
                raise ValueError(f"the file is over the limit of {MAX_CELLS:,} cells; split it")
            else:
                yield start, _fields(header, cells)
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise refusal(file, start, f"{error}; check this row's quotes") from None
    except ValueError as error:
        raise refusal(file, start, str(error)) from None


def _separator(header: str) -> str:
    if _is_text(header.strip().strip('"')):
        return "\x1f"  # one column: a spreadsheet quotes only its own separator, whichever it is
    return max(SEPARATORS, key=lambda it: len(next(csv.reader([header], delimiter=it), [])))


def _is_text(cell: str) -> bool:
    return cell.strip().lower() == "text"


def _header(cells: list[str]) -> list[str]:
    names = ["text" if _is_text(cell) else cell.strip() for cell in cells]
    named = Counter(filter(None, names))
    for name, count in named.items():
        if count > 1:
            raise ValueError(f"{count} columns are named '{name}'")
        # Taken for a name, the first row of a bare list would be lost.
        if len(named) == 1 and not re.fullmatch(r"[^\W\d][\w-]*", name):
            raise ValueError(f"this looks like a title or a value; {_HEADER_RULE}")
    return names


def _fields(header: list[str], cells: list[str]) -> dict[str, str]:
    for column, cell in enumerate(cells):
        if cell.strip() and (column >= len(header) or not header[column]):
            raise ValueError(
                f"column {column + 1} has a value and no name; quote a cell that holds the"
                f" separator, and see that {_HEADER_RULE}"
            )
    fields = {name: cells[at] if at < len(cells) else "" for at, name in enumerate(header) if name}
    if len(fields) == 1 and "text" not in fields and any(map(_is_text, cells)):
        raise ValueError(f"this looks like the header; {_HEADER_RULE}")
    return fields


def _row(line: int, value: Json) -> Row:
    if isinstance(value, str):
        return Row(line, value, None)
    if isinstance(value, dict) and isinstance(value.get("text"), str):
        return Row(line, value.pop("text"), value or None)
    return Row(line, None, value)
