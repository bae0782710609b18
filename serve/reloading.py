"""Reading a team again each time that one of its files is saved."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeVar

from watchfiles import Change, DefaultFilter, watch

T = TypeVar("T")

SOURCES = ("*.py", "*.js", "*.mjs", "*.ts", "team.y*ml", ".env", "SKILL.md", "*mcp*.json")
"""Not every file, or a team that writes in its own folder would reload itself."""


def edits(team: Path) -> Iterator[bool]:
    """Whether there was an edit: as soon as there is one, and otherwise once a second."""
    is_plain = DefaultFilter()

    def matters(change: Change, path: str) -> bool:
        name = Path(path).name
        is_source = name == team.name or any(fnmatch(name, pattern) for pattern in SOURCES)
        return is_source and is_plain(change, path)

    folder = team if team.is_dir() else team.parent
    return map(bool, watch(folder, watch_filter=matters, rust_timeout=1000, yield_on_timeout=True))


def afresh(read: Callable[[], T], environment: dict[str, str]) -> T:
    """In a new process, since this one holds the team's old modules and its old .env."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_within, environment, read).result()


def _within(environment: dict[str, str], read: Callable[[], T]) -> T:
    os.environ.clear()
    os.environ.update(environment)
    return read()
