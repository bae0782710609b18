"""A bound on the CPU time of work whose cost a caller's data decides."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[tuple[float, float]] = ContextVar("deadline")


@contextmanager
def cpu_allowance(seconds: float) -> Iterator[None]:
    """Counts its own thread's CPU time, so a busy machine takes none of it."""
    token = _deadline.set((time.thread_time() + seconds, seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """Raises once the allowance that is being spent has run out."""
    deadline, seconds = _deadline.get()
    if time.thread_time() > deadline:
        raise TimeoutError(f"it took over the limit of {seconds:.0f} s of CPU time")
