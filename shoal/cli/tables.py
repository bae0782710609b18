"""The team's statistics as tables."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shoal.actors.spec.stats import AgentStats, Results, ServiceStats, Stats
from shoal.cli.output import visible

PIPE_WIDTH = 200
RESULTS = ("done", "failed", "ok", "p50", "p95")
USAGE = ("tokens", "cost")


def print_stats(stats: Stats) -> None:
    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)
    jobs = ", ".join(f"{count:,} {state}" for state, count in stats.jobs.items() if count)
    console.print(Text(f"{stats.team}: {jobs or 'no jobs'}", "bold"))
    console.print(Text(stats.period, "dim"))
    agents = {
        name: it
        for name, it in stats.agents.items()
        if "." not in name or it.replicas or it.backlog or it.success_rate is not None
    }
    tables = [
        _table(
            ("agent", "replicas", "running", "backlog", *RESULTS, *USAGE),
            (
                (name, it.replicas, it.running, it.backlog, *_results(it), *_usage(it))
                for name, it in agents.items()
            ),
        ),
        _table(
            ("workflow", *RESULTS, *USAGE),
            ((name, *_results(it), *_usage(it)) for name, it in stats.workflows.items()),
        ),
        _table(
            ("model", "running", "backlog", *RESULTS, *USAGE),
            ((name, *_service(it), *_usage(it)) for name, it in stats.models.items()),
        ),
        _table(
            ("MCP server", "running", "backlog", *RESULTS),
            ((name, *_service(it)) for name, it in stats.servers.items()),
        ),
        _table(
            ("remote agent", "running", "backlog", *RESULTS),
            ((name, *_service(it)) for name, it in stats.remotes.items()),
        ),
        _table(
            ("tool", "agent", *RESULTS),
            (
                (tool, name, *_results(results))
                for name, it in agents.items()
                for tool, results in it.tools.items()
            ),
        ),
        _table(
            ("skill", "agent", "loads"),
            ((skill, name, n) for name, it in agents.items() for skill, n in it.skills.items()),
        ),
    ]
    for table in tables:
        if table.row_count:
            console.print("", table)
    services = (("model", stats.models), ("server", stats.servers), ("remote", stats.remotes))
    for kind, members in (("agent", agents), *services):
        for name, member in members.items():
            _print_restraints(console, f"{kind} {name}", member)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"


def _print_restraints(console: Console, who: str, member: AgentStats | ServiceStats) -> None:
    limits = member.quota if isinstance(member, AgentStats) else member.limits
    if given := ", ".join(f"{name} {most:,}" for name, most in limits.items() if most):
        console.print(Text(f"Limits of {who}: {given}", "dim"))
    if member.breaker != "closed":
        console.print(Text(f"The breaker of {who} is {member.breaker}.", "red"))


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    figures = (Column(it, justify="right", overflow="fold") for it in headers[1:])
    table = Table(Column(headers[0], overflow="fold"), *figures, box=None, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*(Text(f"{it:,}" if isinstance(it, int) else visible(str(it))) for it in row))
    return table


def _results(results: Results) -> tuple[object, ...]:
    rate, latency = results.success_rate, results.latency
    # Rounded down, so that 100% means no failure.
    share = "-" if rate is None else f"{100 * results.completed // sum(latency.buckets)}%"
    return results.completed, results.failed, share, duration(latency.p50), duration(latency.p95)


def _usage(results: Results) -> tuple[object, ...]:
    return results.usage.tokens, f"${results.usage.cost:.4f}" if results.usage.cost else "-"


def _service(service: ServiceStats) -> tuple[object, ...]:
    return service.in_flight, service.backlog, *_results(service)
