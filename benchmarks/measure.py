"""Figures, and how they are taken."""

import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

import psutil

Work = Callable[[], Awaitable[object]]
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
    targets: list[Target]
    samples: dict[str, list[float]] = field(default_factory=dict)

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


def verify(got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"wrong result: {str(got)[:300]}, expected {str(expected)[:300]}")


async def seconds(work: Work, repeats: int) -> list[float]:
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        await work()
        samples.append(time.perf_counter() - start)
    return samples


async def cpu_seconds(
    work: Work, repeats: int, others: Iterable[psutil.Process] = ()
) -> list[float]:
    """Of this process and the others together."""
    processes, samples = list(others), []

    def used() -> float:
        return time.process_time() + sum(sum(it.cpu_times()[:2]) for it in processes)

    for _ in range(repeats):
        start = used()
        await work()
        samples.append(used() - start)
    return samples
