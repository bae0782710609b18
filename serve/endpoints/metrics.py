"""The team's statistics as Prometheus metrics. Any ingress replica gives the same answer."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.utils import floatToGoString

from shoal.actors.spec.stats import AgentStats, GetStats, Results, ServiceStats, Stats
from shoal.serve.dependencies import Operator, Via

FAMILIES = {
    "jobs": ("gauge", "Stored jobs, by state."),
    "questions": ("gauge", "Open questions, approvals and the like."),
    "agent_replicas": ("gauge", "Replicas that take tasks."),
    "agent_slots": ("gauge", "Tasks that the replicas can run at once."),
    "agent_running": ("gauge", "Tasks that are running."),
    "agent_backlog": ("gauge", "Ready tasks that have not started."),
    "agent_tasks": ("counter", "Tasks that ended, by outcome."),
    "agent_duration_seconds": ("histogram", "From a task's first start to its end."),
    "agent_tokens": ("counter", "Tokens of the agent's model calls."),
    "agent_cost_usd": ("counter", "Cost of the agent's model calls."),
    "workflow_runs": ("counter", "Runs that ended, by outcome."),
    "workflow_duration_seconds": ("histogram", "From a run's start to its end."),
    "model_in_flight": ("gauge", "Calls that the model is answering."),
    "model_backlog": ("gauge", "Calls that wait for the model's limits."),
    "model_calls": ("counter", "Tries of model calls, by outcome."),
    "model_duration_seconds": ("histogram", "Length of each try."),
    "model_tokens": ("counter", "Tokens used."),
    "model_cost_usd": ("counter", "Cost of the tokens used."),
    "server_in_flight": ("gauge", "Calls that the MCP server is answering."),
    "server_backlog": ("gauge", "Calls that wait for the MCP server."),
    "server_calls": ("counter", "Tries of calls to the MCP server, by outcome."),
    "server_duration_seconds": ("histogram", "Length of each try."),
    "remote_in_flight": ("gauge", "Requests that the remote agent is answering."),
    "remote_backlog": ("gauge", "Requests that wait for the remote agent."),
    "remote_calls": ("counter", "Tries of messages and card fetches, by outcome."),
    "remote_duration_seconds": ("histogram", "Length of each try."),
    "tool_calls": ("counter", "Tries of tool calls, by outcome."),
    "tool_duration_seconds": ("histogram", "Length of each try."),
    "skill_loads": ("counter", "Loads of a skill."),
    "breaker_open": ("gauge", "1 from when a breaker opens until a try succeeds."),
}

router = APIRouter()


@router.get("/metrics", response_class=Response)
async def metrics(gateway: Via, _: Operator) -> Response:
    """The figures of `/api/stats` in Prometheus's text format."""
    scrape = _Scrape(await gateway.ask(GetStats()))
    return Response(generate_latest(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Scrape:
    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._families = {
            name: Metric(f"shoal_{name}", help, kind) for name, (kind, help) in FAMILIES.items()
        }

    def collect(self) -> Iterator[Metric]:
        stats = self._stats
        for state, count in stats.jobs.items():
            self._add("jobs", count, state=state)
        self._add("questions", stats.questions)
        for name, agent in stats.agents.items():
            self._agent(name, agent)
        for name, workflow in stats.workflows.items():
            self._results("workflow", "runs", workflow, workflow=name)
        self._services("model", stats.models)
        self._services("server", stats.servers)
        self._services("remote", stats.remotes)
        for name, model in stats.models.items():
            self._usage("model", name, model)
        yield from self._families.values()

    def _agent(self, name: str, agent: AgentStats) -> None:
        for gauge in ("replicas", "slots", "running", "backlog"):
            self._add(f"agent_{gauge}", getattr(agent, gauge), agent=name)
        self._add("breaker_open", agent.breaker != "closed", kind="agent", name=name)
        self._results("agent", "tasks", agent, agent=name)
        self._usage("agent", name, agent)
        for tool, results in agent.tools.items():
            self._results("tool", "calls", results, agent=name, tool=tool)
        for skill, loads in agent.skills.items():
            self._add("skill_loads", loads, agent=name, skill=skill)

    def _services(self, kind: str, services: Mapping[str, ServiceStats]) -> None:
        for name, service in services.items():
            self._add(f"{kind}_in_flight", service.in_flight, **{kind: name})
            self._add(f"{kind}_backlog", service.backlog, **{kind: name})
            self._add("breaker_open", service.breaker != "closed", kind=kind, name=name)
            self._results(kind, "calls", service, **{kind: name})

    def _results(self, kind: str, noun: str, results: Results, /, **labels: str) -> None:
        for outcome in ("completed", "failed", "canceled"):
            self._add(f"{kind}_{noun}", getattr(results, outcome), outcome=outcome, **labels)
        family, latency = f"{kind}_duration_seconds", results.latency
        bounds = map(floatToGoString, (*self._stats.bounds, float("inf")))
        for bound, count in zip(bounds, accumulate(latency.buckets), strict=True):
            self._sample(family, "_bucket", count, {"le": bound, **labels})
        self._sample(family, "_count", sum(latency.buckets), labels)
        self._sample(family, "_sum", latency.total, labels)

    def _usage(self, kind: str, name: str, results: Results) -> None:
        usage, labels = results.usage, {kind: name}
        self._add(f"{kind}_tokens", usage.input_tokens, type="input", **labels)
        self._add(f"{kind}_tokens", usage.output_tokens, type="output", **labels)
        self._add(f"{kind}_cost_usd", usage.cost, **labels)

    def _add(self, family: str, value: float, /, **labels: str) -> None:
        suffix = "_total" if self._families[family].type == "counter" else ""
        self._sample(family, suffix, value, labels)

    def _sample(self, family: str, suffix: str, value: float, labels: dict[str, str]) -> None:
        metric = self._families[family]
        metric.add_sample(metric.name + suffix, {"team": self._stats.team, **labels}, value)
