"""Tokens and cost: reserved before a model call and settled after, so that none is overspent."""

import math
from dataclasses import dataclass
from typing import Literal

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import Call
from shoal.actors.supervisor.state import Job, Task

Fit = Literal["fits", "wait", "job-exhausted", "task-exhausted"]


@dataclass(slots=True)
class _Reserved:
    calls: int = 0
    tokens: int = 0
    cost: float = 0.0


_NOTHING = _Reserved()


class Budgets:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._reserved: dict[Job | Task, _Reserved] = {}

    def allowance(self, job: Job) -> tuple[int, float]:
        """The job's tokens and cost before any top-up."""
        limits, request = self._team.limits, job.request
        tokens = min(request.tokens or limits.tokens_per_job, limits.tokens_per_job)
        return tokens, min(request.cost or math.inf, limits.cost_per_job or math.inf)

    def left(self, job: Job) -> tuple[int, float]:
        tokens, cost = self.allowance(job)
        return tokens + job.extra_tokens - job.usage.tokens, cost + job.extra_cost - job.usage.cost

    def fit(self, task: Task, wanted: Usage) -> Fit:
        """`wait` means that other calls may yet hand back enough of what they reserved."""
        if quota := self._team.staff[task.post].quota.tokens_per_task:
            held = self._reserved.get(task, _NOTHING)
            if task.usage.tokens + held.tokens + wanted.tokens > quota:
                return "wait" if held.calls else "task-exhausted"
        held = self._reserved.get(task.job, _NOTHING)
        tokens, cost = self.left(task.job)
        if held.tokens + wanted.tokens > tokens or held.cost + wanted.cost > cost:
            return "wait" if held.calls else "job-exhausted"
        return "fits"

    def reserve(self, task: Task, call: Call) -> None:
        if call.reserve:
            self._add(task, call.reserve, 1)

    def release(self, task: Task, call: Call) -> None:
        if call.reserve:
            self._add(task, call.reserve, -1)

    def _add(self, task: Task, usage: Usage, sign: int) -> None:
        for holder in (task, task.job):
            held = self._reserved.setdefault(holder, _Reserved())
            held.calls += sign
            held.tokens += sign * usage.tokens
            held.cost += sign * usage.cost
            if not held.calls:
                del self._reserved[holder]
