"""Progress on stderr: a bar on a terminal, and a line for each tenth anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

Advance = Callable[[int], None]


@contextmanager
def progress(title: str, total_bytes: int, done_bytes: int = 0) -> Iterator[Advance]:
    if not sys.stderr.isatty():
        yield _lines(title, total_bytes, done_bytes)
        return
    columns = (title, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total_bytes, completed=done_bytes)
        yield lambda count: bar.advance(task, count)


def _lines(title: str, total_bytes: int, done_bytes: int) -> Advance:
    shown = -1

    def advance(count: int) -> None:
        nonlocal done_bytes, shown
        done_bytes += count
        tenths = 10 * done_bytes // total_bytes
        if tenths > shown:
            shown = tenths
            print(f"{title}: {decimal(done_bytes)} of {decimal(total_bytes)}", file=sys.stderr)

    advance(0)
    return advance
