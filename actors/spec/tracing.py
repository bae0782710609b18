"""Trace and span ids. They derive from the job, so every process and every replay agrees."""

import hashlib
import re

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")


def trace_id(job: str, callers: str | None) -> str:
    """That of the caller's `traceparent`, or else the job's own id."""
    found = _TRACEPARENT.fullmatch(callers or "")
    return found[1] if found else job


def span_id(job: str, task: int, call: str = "") -> str:
    return hashlib.sha256(f"{job} {task} {call}".encode()).hexdigest()[:16]
