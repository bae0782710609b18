"""One stream for all that a team's actors log and print, each line with its job and trace."""

import builtins
import io
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from logging.handlers import WatchedFileHandler
from pathlib import Path

from shoal.actors.spec.tracing import trace_id, working_on

POLL_S = 0.1
MAX_LINE_CHARS = 65_536
KEPT_BYTES = 50 * 2**20
"""A log that has grown past this is set aside at the next start, in place of the one before."""


def capture(role: str, file: Path | None, team_folder: Path) -> None:
    """Sends this process's logging and printing to the file, or else to Ray's log of it."""
    root = logging.getLogger()
    if any(isinstance(it.formatter, _Labelled) for it in root.handlers):
        return
    handler: logging.Handler = (
        WatchedFileHandler(file, encoding="utf-8", errors="replace", delay=True)
        if file
        else logging.StreamHandler(sys.__stderr__)
    )
    handler.setFormatter(_Labelled(role))
    handler.addFilter(lambda record: _is_news(record, team_folder))
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    sys.stdout, sys.stderr = _Printed(1, handler), _Printed(2, handler)
    if serve := sys.modules.get("ray.serve._private.logging_utils"):
        builtins.print = serve.buildin_print  # Serve's replacement writes to a log of its own


@contextmanager
def shown(file: Path, show: Callable[[str], None]) -> Iterator[None]:
    """Passes on each line that is added to the file meanwhile."""
    stop = threading.Event()

    def follow(stream: io.BufferedReader) -> None:
        rest, last = b"", False
        while not last:
            last = stop.wait(POLL_S)
            lines, _, rest = (rest + stream.read()).rpartition(b"\n")
            if lines:
                show(lines.decode(errors="replace"))

    if file.exists() and file.stat().st_size > KEPT_BYTES:
        file.replace(file.with_suffix(".old.log"))
    file.touch(mode=0o600)
    with file.open("rb") as stream:
        stream.seek(0, io.SEEK_END)
        follower = threading.Thread(target=follow, args=[stream], name="shoal-log", daemon=True)
        follower.start()
        try:
            yield
        finally:
            stop.set()
            follower.join()


def _is_news(record: logging.LogRecord, team_folder: Path) -> bool:
    """Libraries are heard from WARNING up. Below that, HTTP clients log URLs that hold keys."""
    if record.levelno >= logging.WARNING or record.name.partition(".")[0] == "shoal":
        return True
    source = Path(record.pathname)
    return source.is_relative_to(team_folder) and "site-packages" not in source.parts


class _Labelled(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        label = f"{self.formatTime(record)} {record.levelname} {self._role}"
        if work := getattr(record, "shoal_work", None) or working_on.get():
            job, task, traceparent = work
            label += f" job={job} task={task} trace={trace_id(job, traceparent)}"
        # Every line is labelled, so that grep finds it and no text can pose as another's.
        return "\n".join(f"{label} {line}" for line in super().format(record).splitlines() or [""])


class _Printed(io.TextIOWrapper):
    """Stands in for stdout or stderr. Bytes, and what is printed outside a task, pass through."""

    def __init__(self, descriptor: int, handler: logging.Handler) -> None:
        real = io.FileIO(descriptor, "w", closefd=False)
        super().__init__(real, "utf-8", "replace", write_through=True)
        self._handler = handler
        self._begun: dict[int, tuple[object, str]] = {}
        """Each thread's unfinished line and whose it is, since `print` writes in pieces."""

    def write(self, text: str) -> int:
        if (work := working_on.get()) is None:
            return super().write(text)
        thread = threading.get_ident()
        if self._begun.get(thread, (work,))[0] != work:
            self.flush()
        lines, newline, rest = (self._begun.pop(thread, (work, ""))[1] + text).rpartition("\n")
        if newline:
            self._emit(work, lines)
        if len(rest) > MAX_LINE_CHARS:
            self._emit(work, rest)
        elif rest:
            self._begun[thread] = work, rest
        return len(text)

    def flush(self) -> None:
        if begun := self._begun.pop(threading.get_ident(), None):
            self._emit(*begun)

    def _emit(self, work: object, text: str) -> None:
        # Past the loggers and outside the task, since handlers and their errors print too.
        record = {"name": "shoal", "levelname": "PRINT", "levelno": logging.INFO, "msg": text}
        Context().run(self._handler.handle, logging.makeLogRecord(record | {"shoal_work": work}))
