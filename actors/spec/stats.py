"""How the team is doing, as `/api/stats` and `/metrics` tell it."""

from dataclasses import dataclass
from typing import Literal

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.queries import Query
from shoal.actors.spec.work import JobState

LATEST = 1000
BOUNDS_S = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
Breaker = Literal["closed", "open", "half-open"]
"""It is half open after its rest, until a try succeeds."""


@dataclass
class Latency:
    """Seconds. The percentiles are of the latest thousand, and None before the first."""

    p50: float | None
    p95: float | None
    p99: float | None
    total: float
    buckets: list[int]
    """How many took up to each of `Stats.bounds` and longer than the one before; then the rest."""


@dataclass
class Results:
    """Of the tasks, or the tries of calls, that ended in the period."""

    completed: int
    failed: int
    canceled: int
    success_rate: float | None
    """Like `latency`, it leaves out the canceled."""
    latency: Latency
    usage: Usage


@dataclass
class AgentStats(Results):
    replicas: int
    slots: int
    running: int
    backlog: int
    """Tasks that are ready and have not started, for want of a slot or of quota."""
    quota: dict[str, int | None]
    breaker: Breaker
    tools: dict[str, Results]
    skills: dict[str, int]
    """Loads, by `NAMESPACE/NAME@VERSION`."""


@dataclass
class ServiceStats(Results):
    """A model, an MCP server or a remote agent."""

    in_flight: int
    backlog: int
    limits: dict[str, int | None]
    breaker: Breaker


@dataclass
class Stats:
    """`jobs`, and what runs or waits, are as of `until`. The rest is counted from `since`."""

    team: str
    period: str
    """The same, in words."""
    since: float
    until: float
    jobs: dict[JobState, int]
    """All that the store holds, however old."""
    questions: int
    agents: dict[str, AgentStats]
    workflows: dict[str, Results]
    models: dict[str, ServiceStats]
    servers: dict[str, ServiceStats]
    remotes: dict[str, ServiceStats]
    """The remote agents that have been called."""
    bounds: tuple[float, ...] = BOUNDS_S


@dataclass
class GetStats(Query[Stats]):
    pass


def percentile(ordered: list[float], percent: int) -> float | None:
    """By nearest rank, so it is always a value that was measured."""
    return ordered[-(-len(ordered) * percent // 100) - 1] if ordered else None
