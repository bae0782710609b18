"""Figures, and how they are taken."""

import gc
import os
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

Work = Callable[[], Awaitable[object]]
Processes = Callable[[], Iterable[psutil.Process]]
SHOAL = "Shoal"


@dataclass(frozen=True)
class Target:
    """Shoal should be `factor` times as good as the best of `peers`; 0.8 is within 1.25x."""

    factor: float
    peers: tuple[str, ...]


@dataclass
class Row:
    title: str
    unit: str
    targets: list[Target] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=dict)
    note: str = ""

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    def lead(self, peers: Iterable[str]) -> float | None:
        """How many times better Shoal is than the best of these, if any was measured."""
        if SHOAL not in self.samples:
            return None
        ratios = (self.median(SHOAL) / self.median(it) for it in peers if it in self.samples)
        return min((it if self.more_is_better else 1 / it for it in ratios), default=None)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float


def verify(got: object, expected: object) -> None:
    if got == expected:
        return
    if isinstance(got, list) and isinstance(expected, list) and len(got) == len(expected):
        got, expected = next(it for it in zip(got, expected, strict=True) if it[0] != it[1])
    raise AssertionError(f"wrong result: {got!r:.300}, expected {expected!r:.300}")


async def costs(work: Work, repeats: int, others: Processes = list) -> list[Cost]:
    """CPU is that of this process, the commands that it runs, and the `others`."""
    gc.collect()
    gc.freeze()  # so that no contender pays for collections that scan the others' imports
    samples = []
    for _ in range(repeats):
        before = _cpu_of(others())
        start, own = time.perf_counter(), _own_cpu()
        await work()
        took, own = time.perf_counter() - start, _own_cpu() - own
        after = _cpu_of(before)
        after |= _cpu_of(it for it in others() if it not in before)  # last, since listing is slow
        theirs = sum(used - before.get(process, 0) for process, used in after.items())
        samples.append(Cost(took, own + theirs))
    return samples


async def seconds(work: Work, repeats: int) -> list[float]:
    return [it.seconds for it in await costs(work, repeats)]


def _own_cpu() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _cpu_of(processes: Iterable[psutil.Process]) -> dict[psutil.Process, float]:
    used = {}
    for process in processes:
        with suppress(OSError):  # it has ended
            # Linux's clock_getcpuclockid. psutil's ticks of 10 ms are too coarse for small work.
            used[process] = time.clock_gettime(~process.pid << 3 | 2)
    return used
