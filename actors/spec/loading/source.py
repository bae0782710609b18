"""A file's contents as a tree that remembers where each part was written."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from shoal.actors.spec.checks import KeyPath
from shoal.actors.spec.failure import Cause, ShoalError

MAX_CONFIG_CHARS = 8 * 2**20
MAX_CONFIG_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_CONFIG_DEPTH} levels"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    """A scalar stays text until it is known what its key expects."""
    file: Path
    line: int
    bare: bool = False
    """Written without quotes, so it may mean a number, a boolean or nothing."""

    def nearest(self, path: KeyPath) -> "Node":
        """The node at the path, or the last one on the way there."""
        node = self
        for key in path:
            if isinstance(key, str) and key in node.entries:
                node = node.entries[key]
            elif isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
            else:
                break
        return node

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}


def refusal(file: Path, line: int, message: str) -> ShoalError:
    """For a mistake after which the rest of the file cannot be read."""
    return ShoalError(f"{file}:{line}: {message}", Cause.INVALID)


@contextmanager
def opened(file: Path) -> Iterator[TextIO]:
    try:
        with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            yield stream
    except OSError as error:
        raise ShoalError(f"{file}: cannot be read: {error.strerror}", Cause.INVALID) from None


def check_is_text(file: Path, line: int, text: str) -> None:
    """`opened` lets bad bytes through as surrogates, so that their line can be named here."""
    if found := _NOT_TEXT.search(text):
        line += text.count("\n", 0, found.start())
        raise refusal(file, line, "the file is not UTF-8 text; save it as UTF-8")


def read_text(file: Path) -> str:
    with opened(file) as stream:
        text = stream.read(MAX_CONFIG_CHARS + 1)
    check_is_text(file, 1, text)
    if len(text) > MAX_CONFIG_CHARS:
        raise refusal(file, 1, f"the file is over the limit of {MAX_CONFIG_CHARS >> 20} MB")
    return text
