"""Running totals of tasks and calls. Adding to them is on the supervisor's hot path."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from shoal.actors.spec import events as ev
from shoal.actors.spec.chat import NO_USAGE, Usage
from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.peers import post_of
from shoal.actors.spec.stats import BOUNDS_S, LATEST, Latency, Results, percentile
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import Call, TaskState
from shoal.actors.supervisor.state import Task

SKILL_PREFIX = "skill:"
REMOTE_PREFIX = "a2a "
"""Of a call's `server`, when that is a remote agent."""
UNKNOWN_TOOL = "(other)"
"""A model can make up any number of names, and each would be a series in Prometheus."""
GIVEN_UP = Failure(Cause.UNAVAILABLE, "The task went to a fallback.")


@dataclass(slots=True)
class Try:
    """One try of a call. The agent is noted because a fallback may take the task over."""

    agent: str
    began: ev.Began


def skill_of(call: Call) -> str | None:
    return call.name.removeprefix(SKILL_PREFIX) if call.name.startswith(SKILL_PREFIX) else None


class Meter:
    def __init__(self) -> None:
        self.usage = NO_USAGE
        self._completed = self._failed = self._canceled = 0
        self._seconds = 0.0
        self._buckets = [0] * (len(BOUNDS_S) + 1)
        self._latest: deque[float] = deque(maxlen=LATEST)

    def add(self, seconds: float, error: Failure | None, usage: Usage | None = None) -> None:
        if usage:
            self.usage += usage
        if error is None:
            self._completed += 1
        elif error.cause is Cause.CANCELED:
            self._canceled += 1
            return
        else:
            self._failed += 1
        self._seconds += seconds
        self._buckets[bisect_left(BOUNDS_S, seconds)] += 1
        self._latest.append(seconds)

    def read(self) -> Results:
        ordered, ended = sorted(self._latest), self._completed + self._failed
        p50, p95, p99 = (percentile(ordered, percent) for percent in (50, 95, 99))
        latency = Latency(p50, p95, p99, self._seconds, list(self._buckets))
        rate = self._completed / ended if ended else None
        return Results(self._completed, self._failed, self._canceled, rate, latency, self.usage)


class Tally:
    def __init__(self, team: Team) -> None:
        self._granted = {name for agent in team.agents.values() for name in agent.tools}
        self.agents: dict[str, Meter] = defaultdict(Meter)
        self.workflows: dict[str, Meter] = defaultdict(Meter)
        self.models: dict[str, Meter] = defaultdict(Meter)
        self.servers: dict[str, Meter] = defaultdict(Meter)
        self.tools: dict[str, dict[str, Meter]] = defaultdict(lambda: defaultdict(Meter))
        self.skills: dict[str, Counter[str]] = defaultdict(Counter)

    def add_task(self, task: Task, finished: ev.Finished) -> None:
        seconds = finished.at - (task.started or finished.at)
        if task.plan is not None:
            self.workflows[task.agent].add(seconds, finished.error)
        elif task.attempt and finished.state is not TaskState.SKIPPED:
            self.agents[task.post].add(seconds, finished.error)

    def add_reassignment(self, task: Task, event: ev.Reassigned) -> None:
        self.agents[post_of(event.was)].add(event.at - (task.started or event.at), GIVEN_UP)

    def add_call(self, task: Task, made: Try, ended: ev.Ended) -> None:
        call, seconds = made.began.call, ended.at - made.began.at
        if ended.usage:
            self.agents[made.agent].usage += ended.usage
            for workflow in {it.agent for it in task.lineage() if it.plan is not None}:
                self.workflows[workflow].usage += ended.usage
        if call.kind == "model":
            self.models[call.name].add(seconds, ended.error, ended.usage)
        elif not ended.error and (skill := skill_of(call)):
            self.skills[made.agent][skill] += 1
        elif call.kind == "tool":
            tools, name = self.tools[made.agent], call.name
            exists = call.server or not ended.error or name in tools or name in self._granted
            tools[name if exists else UNKNOWN_TOOL].add(seconds, ended.error)
        if call.server:
            self.servers[call.server].add(seconds, ended.error)
