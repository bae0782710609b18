"""Which work is timed, through which doors, and its usual size."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.doors import A2A, CLI, MCP, REST, Client, Door
from benchmarks.features import work
from tests.receivers import Receiver

EVERY_DOOR = (Client, CLI, A2A, REST, MCP)
# MCP carries no files, and does not let its caller approve.
WITH_FILES = (Client, CLI, A2A, REST)


@dataclass(frozen=True)
class Feature:
    title: str
    unit: str
    usual: int
    work: Callable[[Door, int], Awaitable[None]]
    doors: tuple[type[Door], ...] = (Client,)


DELEGATE_TOGETHER = partial(work.calls, "agent", "together")
FEATURES = [
    Feature("Payloads of 1 KB", "job", 100, work.small_payloads, EVERY_DOOR),
    Feature("One large payload", "KB", 1000, work.large_payload, EVERY_DOOR),
    Feature("Open streams", "stream", 100, work.open_streams, (Client, A2A, REST, MCP)),
    Feature("One long stream", "task", 200, work.long_stream, (Client, CLI)),
    Feature("Jobs that delegate", "job", 100, partial(work.jobs_that_call, "agent")),
    Feature("Delegation in turn", "call", 30, partial(work.calls, "agent", "singly")),
    Feature("Delegation at once", "call", 200, DELEGATE_TOGETHER),
    Feature("Jobs with an approval", "job", 50, work.approved_jobs, (Client, A2A, REST)),
    Feature("Jobs with an approval", "job", 1, work.approved_jobs, (CLI,)),
    Feature("Approvals in turn", "approval", 20, partial(work.approvals, "singly")),
    Feature("Approvals at once", "approval", 50, partial(work.approvals, "together")),
    Feature("MCP calls in turn", "call", 20, partial(work.calls, "mcp", "singly")),
    Feature("MCP calls at once", "call", 100, partial(work.calls, "mcp", "together")),
    Feature("One large MCP call", "KB", 1000, partial(work.large_call, "mcp")),
    Feature("Job files of 1 KB", "file", 50, work.small_files, WITH_FILES),
    Feature("One large job file", "KB", 1000, work.large_file, WITH_FILES),
]


def traced_features(receiver: Receiver) -> list[Feature]:
    """Each has an untraced twin above. A task is one span."""
    jobs = partial(work.traced, receiver, work.small_payloads, lambda count: count)
    calls = partial(work.traced, receiver, DELEGATE_TOGETHER, lambda count: count + 1)
    return [
        Feature("Payloads of 1 KB, traced", "job", 100, jobs),
        Feature("Delegation at once, traced", "call", 200, calls),
    ]
