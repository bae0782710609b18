"""Builds the tree from YAML events, so that limits apply before anything is expanded."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from shoal.actors.spec.checks import KeyPath, Problem
from shoal.actors.spec.loading.source import (
    MAX_CONFIG_CHARS,
    MAX_CONFIG_DEPTH,
    TOO_DEEP,
    Node,
    read_text,
    refusal,
)

MAX_CONFIG_VALUES = 500_000

# Inside [...] or {...}, YAML would take the braces of ${VAR} for its own. They pass through the
# parser as noncharacters, which Unicode reserves for such internal use.
_VARIABLE = re.compile(r"\$\{([\w:/.-]+)\}")
_MASKED = "$\ufdd0\\1\ufdd1"
_UNMASK = str.maketrans("\ufdd0\ufdd1", "{}")
_NUMBER_SIGN = re.compile(r" #\d")  # as in "Fix bug #12"
_ODD_SPACE = re.compile(r"^ *(?:- +)?(?:(?:[\w-]+:)?[\xa0\u3000]|[\w-]+\uff1a)")
_QUOTE_IT = "put the text in quotes"


def read_yaml(file: Path) -> tuple[Node, list[tuple[int, Problem]]]:
    """The file's tree, and the mistakes that did not stop the reading, each with its line."""
    text = _VARIABLE.sub(_MASKED, read_text(file))
    reader = _Reader(file, text)
    try:
        return reader.document(), reader.mistakes
    except yaml.MarkedYAMLError as error:
        raise refusal(file, *_syntax_mistake(error, reader.lines)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise refusal(file, line, "remove the control character from this line") from None


def _syntax_mistake(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """Never quotes the file, whose line may hold a secret."""
    found, began = (
        min(mark.line + 1, len(lines)) if mark else 1
        for mark in (error.problem_mark, error.context_mark or error.problem_mark)
    )
    if re.match(r" *\t", lines[found - 1]):
        return found, "the line is indented with a tab; YAML allows only spaces"
    if lines[found - 1].startswith("```"):
        return found, "remove the ``` that was copied with the text"
    for line in (found, began, max(found - 1, 1)):
        if _ODD_SPACE.search(lines[line - 1]):
            return line, "the line has a no-break or wide space, or a wide colon; retype it"
    if "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        return found, "a backslash in double quotes starts an escape; use single quotes"
    if "nesting depth" in str(error.problem):
        return found, TOO_DEEP
    if "simple key" in str(error.context):
        return began, "expected `key: value`, with a space after the colon"
    context = f" ({error.context} from line {began})" if error.context and began != found else ""
    return found, (
        f"invalid YAML: {error.problem}{context}; check the indentation and brackets, and"
        " quote text that holds ': ' or starts with a symbol"
    )


def _not_a_key(text: str) -> str | None:
    """Inside {...}, stray text becomes a key with no value. It may be a secret."""
    if joined := re.match(r"(\w+)[:=]", text):
        return f"write `{joined[1]}: ...`, with a colon and a space after the key"
    return f"inside {{...}} a comma ends the text; {_QUOTE_IT}" if " " in text else None


class _Reader:
    def __init__(self, file: Path, text: str) -> None:
        self.lines = re.split("[\n\x85\u2028\u2029]", text)
        self.mistakes: list[tuple[int, Problem]] = []
        self._file = file
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Node:
        roots = [
            self._node(event, ()) for event in self._events if isinstance(event, yaml.NodeEvent)
        ]
        roots = [root for root in roots if root.value != ""]
        if len(roots) > 1:
            raise refusal(self._file, roots[1].line, "a second document; remove the `---` above")
        return roots[0] if roots else Node({}, self._file, 1)

    def _node(self, event: Any, path: KeyPath) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(
                    line, path, f"* starts an alias that has no anchor; {_QUOTE_IT}"
                )
            self._count_copy(self._anchors[event.anchor], len(path), line)
            return self._anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._refusal(line, path, f"! starts a YAML tag, which has no use; {_QUOTE_IT}")
        self._count(len(path), line, getattr(event, "value", ""))
        if isinstance(event, yaml.MappingStartEvent):
            node = Node(self._mapping(path), self._file, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            node = Node([self._node(item, (*path, at)) for at, item in items], self._file, line)
        else:
            node = self._scalar(event, path, line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, path: KeyPath, line: int) -> Node:
        bare = not event.style and event.tag is None
        end = event.end_mark
        if bare and event.value and _NUMBER_SIGN.match(self.lines[end.line], end.column):
            message = f"' #' starts a comment, which cuts this text short; {_QUOTE_IT}"
            self.mistakes.append((end.line + 1, Problem(path, message)))
        return Node(event.value.translate(_UNMASK), self._file, line, bare)

    def _mapping(self, path: KeyPath) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for event in self._until(yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refusal(
                    line, path, 'a template that starts a value needs quotes: "{{ ... }}"'
                )
            key = event.value.translate(_UNMASK)
            self._count(len(path), line, key)
            node = replace(self._node(next(self._events), (*path, key)), line=line)
            if node.bare and not node.value and (advice := _not_a_key(key)):
                self.mistakes.append((line, Problem(path, advice)))
            elif entries.setdefault(key, node) is not node:
                message = f"the key is already on line {entries[key].line}; keep one of them"
                self.mistakes.append((line, Problem((*path, key), message)))
        if merged := entries.pop("<<", None):
            for base in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(base.value, dict):
                    raise self._refusal(merged.line, path, "`<<` merges only mappings")
                entries = base.value | entries
        return entries

    def _until(self, end: type[yaml.Event]) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _count_copy(self, node: Node, depth: int, line: int) -> None:
        if isinstance(node.value, str):
            self._count(depth, line, node.value)
            return
        self._count(depth, line, "".join(node.entries))
        for inner in node.value.values() if isinstance(node.value, dict) else node.value:
            self._count_copy(inner, depth + 1, line)

    def _count(self, depth: int, line: int, text: str) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_CONFIG_DEPTH:
            raise refusal(self._file, line, TOO_DEEP)
        if self._values > MAX_CONFIG_VALUES or self._characters > MAX_CONFIG_CHARS:
            raise refusal(
                self._file,
                line,
                f"with its aliases written out, the file is over the limit of {MAX_CONFIG_VALUES:,}"
                f" keys and values or {MAX_CONFIG_CHARS // 2**20} MB",
            )

    def _refusal(self, line: int, path: KeyPath, message: str) -> Exception:
        return refusal(self._file, line, str(Problem(path, message)))
