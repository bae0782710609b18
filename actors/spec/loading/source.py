"""A file's contents as a tree that remembers where each part was written."""

from dataclasses import dataclass
from pathlib import Path

from shoal.actors.spec.checks import KeyPath
from shoal.actors.spec.failure import Cause, ShoalError

MAX_FILE_BYTES = 8 * 2**20
MAX_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"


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


def read_text(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise refusal(file, 1, f"the file is over the limit of {MAX_FILE_BYTES // 2**20} MB")
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(file, line, "the file is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise ShoalError(f"{file}: cannot be read: {error.strerror}", Cause.INVALID) from None
    if "\0" in text:
        raise refusal(file, 1, "the file is not UTF-8 text; save it as UTF-8")
    return text
