"""A bound on the CPU time of work whose cost a caller's data decides."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_deadline: ContextVar[tuple[float, float]] = ContextVar("deadline")


@dataclass
class CpuAllowance:
    """Counts its own thread's CPU time, so a busy machine takes none of it."""

    seconds: float
    spent: float = 0.0

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.thread_time()
        token = _deadline.set((began + self.seconds - self.spent, self.seconds))
        try:
            check_time()
            yield
        finally:
            self.spent += time.thread_time() - began
            _deadline.reset(token)


def check_time() -> None:
    """Raises once the allowance that is being spent has run out."""
    deadline, seconds = _deadline.get()
    if time.thread_time() > deadline:
        raise TimeoutError(f"it took over the limit of {seconds:.0f} s of CPU time")
