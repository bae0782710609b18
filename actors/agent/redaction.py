"""`redact:` fields, taken out of a result or an error in whatever form it names them."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import translate

from pydantic_core import from_json

from shoal.actors.spec.values import Json

REDACTED = "[redacted]"
SHORTEST_ECHO = 5
"""A shorter value that turns up again is more likely chance than a copy."""

_LABEL = re.compile(
    r"""(["'])(?P<quoted>[^"'\n]{1,100}?)\\*\1\s*:\s*"""
    r"""|<(?:[\w-]{1,100}:)?(?P<tag>[\w-]{1,100}+)(?:\s[^<>]{0,1000})?(?<!/)>"""
    r"""|(?<![\w-])(?P<bare>[\w-]{1,100}+)[*`]{0,3}[ \t]*[:=]\s*"""
)
_STRING = r"""(?:"(?:[^"\\]|\\.?)*+(?:"|\Z)|'(?:[^'\\]|\\.?)*+(?:'|\Z))"""
_SCALAR = re.compile(_STRING + r"|(?:[-+.\deE]++|true|false|null)(?=\s*[,}\]])|[^\n]*", re.DOTALL)
_BRACKET = re.compile(_STRING + r"|(?P<open>[\[{])|(?P<close>[\]}])", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|[- ]")
_DECORATION = " \t\r\"'*`\ufeff"
_DELIMITERS = "|\t;,"
_NAMING_KEYS = ("name", "key", "field", "label")


def redact(fields: Iterable[str], value: Json) -> Json:
    """A field is found by its name, in any case and at any depth. `a.b` stands for every `b`."""
    search = _Search(fields)
    value = search.value(value)
    return _Echoes(search.found).value(value) if search.found else value


class _Search:
    """Takes out the values that have a secret name, and notes them."""

    def __init__(self, fields: Iterable[str]) -> None:
        names = (translate(name) for it in fields for name in (it, it.rpartition(".")[2]))
        self._matches = re.compile("|".join(names) or "(?!)", re.IGNORECASE).match
        self.found: list[Json] = []

    def value(self, value: Json) -> Json:
        if isinstance(value, dict):
            # As in {"columns": [...], "rows": [[...]]} and {"name": "ssn", "value": ...}.
            columns = {place for item in value.values() for place in self._columns(item)}
            is_pair = any(self._is_secret(value.get(key)) for key in _NAMING_KEYS)
            return {
                key: self._take(item)
                if self._is_secret(key) or (is_pair and key.lower() in ("value", "values"))
                else self.value(self._rows(item, columns))
                for key, item in value.items()
            }
        if isinstance(value, list):
            if value and (columns := self._columns(value[0])):
                value = [value[0], *self._rows(value[1:], columns)]
            return [self.value(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _is_secret(self, name: Json) -> bool:
        if not isinstance(name, str) or len(name) > 200:
            return False
        name = name.strip(_DECORATION)
        return bool(self._matches(name) or self._matches(_WORD_BREAK.sub("_", name)))

    def _take(self, value: Json) -> str:
        self.found.append(value)
        return REDACTED

    def _columns(self, header: Json) -> set[int]:
        if not isinstance(header, list):
            return set()
        names = (cell.get("name") if isinstance(cell, dict) else cell for cell in header)
        return {place for place, name in enumerate(names) if self._is_secret(name)}

    def _rows(self, rows: Json, columns: set[int]) -> Json:
        if not (columns and isinstance(rows, list)):
            return rows
        return [
            [self._take(cell) if place in columns else cell for place, cell in enumerate(row)]
            if isinstance(row, list)
            else row
            for row in rows
        ]

    def _text(self, text: str) -> str:
        if text.lstrip().startswith(("{", "[", '"')):
            with suppress(ValueError):
                if (cleaned := self.value(parsed := from_json(text))) != parsed:
                    return json.dumps(cleaned, ensure_ascii=False)
        return self._tables(self._prose(text))

    def _prose(self, text: str) -> str:
        """JSON that is cut short or set among words, Python's repr, XML and `name: value` lines."""
        pieces, copied, position = [], 0, 0
        while label := _LABEL.search(text, position):
            position = label.start() + 1
            if self._is_secret(label["bare"] or label["tag"] or _unescaped(label["quoted"])):
                start, end = label.end(), _end_of_value(text, label)
                self.found.append(_parsed(text[start:end]))
                pieces += [text[copied:start], REDACTED if label["tag"] else f'"{REDACTED}"']
                copied = position = end
        return "".join([*pieces, text[copied:]])

    def _tables(self, text: str) -> str:
        """CSV, TSV and Markdown. A table runs from its header to a line of one cell."""
        if "\n" not in text:
            return text
        first, _, rest = text.partition("\n")
        if re.fullmatch(r"\W*[\w-]+[\"'\r]*", first) and self._is_secret(first) and rest.strip():
            self.found += rest.splitlines()  # a table of one column
            return f"{first}\n{REDACTED}"
        kept, lines = [], iter(io.StringIO(text, newline=""))
        for line in lines:
            kept.append(line)
            for delimiter in _DELIMITERS:
                if delimiter in line and self._columns(line.strip("\n").split(delimiter)):
                    kept += self._table(line, lines, delimiter)
                    break
        return "".join(kept)

    def _table(self, heading: str, lines: Iterator[str], delimiter: str) -> Iterator[str]:
        read: list[str] = []

        def noted() -> Iterator[str]:
            yield heading
            for line in lines:
                read.append(line)
                yield line

        rows = csv.reader(noted(), delimiter=delimiter, quotechar=None if delimiter == "|" else '"')
        try:
            columns = self._columns(header := next(rows))
            for row in rows:
                if len(row) < 2 and len(read) == 1:
                    yield from read
                    return
                if not any(map(_WORD.search, row)):  # Markdown's rule
                    yield from read
                elif len(row) != len(header) or not columns:  # It is unclear which cell is which.
                    yield REDACTED + "\n"
                else:
                    [row] = self._rows([row], columns)
                    yield _line_of(row, delimiter) + read[-1][len(read[-1].rstrip("\r\n")) :]
                read.clear()
        except csv.Error:  # A cell is huge, or its quote never closes.
            for _ in lines:
                pass
            yield REDACTED


class _Echoes:
    """Takes the found values out of all other text, as of a summary beside a record."""

    def __init__(self, found: list[Json]) -> None:
        self._secrets: set[str] = set()
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        """By a value's first word, so that the time does not grow with the number of values."""
        for text in _scalars(found):
            if (words := list(_WORD.finditer(text))) and text != REDACTED:
                core = text[words[0].start() : words[-1].end()]
                if len(core) >= SHORTEST_ECHO and core != "redacted":
                    self._secrets.add(core)
                    self._lengths[words[0][0]].add(len(core))

    def value(self, value: Json) -> Json:
        if isinstance(value, dict):
            cleaned = {}
            for place, (key, item) in enumerate(value.items()):
                cleaned[f"{REDACTED} {place}" if key in self._secrets else key] = self.value(item)
            return cleaned
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        pieces, copied = [], 0
        for word in _WORD.finditer(text):
            if (start := word.start()) >= copied and word[0] in self._lengths:
                for end in sorted((start + it for it in self._lengths[word[0]]), reverse=True):
                    if text[start:end] in self._secrets and not text[end : end + 1].isalnum():
                        pieces += [text[copied:start], REDACTED]
                        copied = end
                        break
        return "".join([*pieces, text[copied:]])


def _scalars(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _parsed(text: str) -> Json:
    try:
        return from_json(text)
    except ValueError:
        return text


def _line_of(row: list[str], delimiter: str) -> str:
    if delimiter == "|":
        return "|".join(row)
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow(row)
    return line.getvalue().removesuffix("\r\n")


def _unescaped(name: str) -> str:
    return re.sub(r"\\+u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), name)


def _end_of_value(text: str, label: re.Match[str]) -> int:
    start = label.end()
    if tag := label["tag"]:
        closing = re.compile(rf"</([\w-]+:)?{re.escape(tag)}\s*>").search(text, start)
        return closing.start() if closing else len(text)
    end = _apparent_end(text, start)
    if label["bare"] and ("\n" in label[0] or text[start:end].strip() in ("|", "|-", ">", ">-")):
        # YAML's block: all that is indented further than the name, or is its list.
        before = text[max(label.start() - 200, 0) : label.start()].rpartition("\n")[2]
        block = re.compile(rf"[^\n]*(\n+([ \t]{{{len(before) + 1}}}|[ \t]*- )[^\n]*)*+")
        end = found.end() if (found := block.match(text, end)) else end
    # After a backslash it is unclear which quote ends a string, so the rest of the line goes.
    if text.find("\\", start, end) < 0:
        return end
    return len(text) if (newline := text.find("\n", end)) < 0 else newline


def _apparent_end(text: str, start: int) -> int:
    if not text.startswith(("{", "["), start):
        scalar = _SCALAR.match(text, start)
        assert scalar
        return scalar.end()
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            return token.end()
    return len(text)
