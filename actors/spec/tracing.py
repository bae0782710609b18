"""Trace and span ids. They derive from the job, so every process and every replay agrees."""

import hashlib
import re
from contextvars import ContextVar
from typing import NamedTuple

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})"
)

working_on: ContextVar[tuple[str, int, str | None] | None] = ContextVar("working_on", default=None)
"""The job, the task and the caller's `traceparent`, for whatever is logged meanwhile."""


class Origin(NamedTuple):
    """Where a job's spans hang."""

    trace: str
    span: str | None
    sampled: bool


def origin_of(job: str, callers: str | None) -> Origin:
    """The caller's `traceparent`, or else a new trace that has the job's own id."""
    if found := _TRACEPARENT.fullmatch(callers or ""):
        return Origin(found[1], found[2], bool(int(found[3], 16) & 1))
    return Origin(job, None, True)


def trace_id(job: str, callers: str | None) -> str:
    return origin_of(job, callers).trace


def span_id(job: str, task: int, call: str = "") -> str:
    return hashlib.sha256(f"{job} {task} {call}".encode()).hexdigest()[:16]
