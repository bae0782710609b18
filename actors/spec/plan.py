"""A DAG of steps: written in team.yaml as a workflow, or by a model as a plan."""

from functools import cached_property
from typing import Literal

from pydantic import Field, PositiveInt, model_validator

from shoal.actors.spec.base import Name, Seconds, Section
from shoal.actors.spec.templates import references
from shoal.actors.spec.values import Json

_SCHEDULED = {"agent", "task", "needs", "each", "if_", "on_failure"}
"""The keys of a step that the supervisor acts on. Any other is a pattern's."""


class Review(Section):
    by: str | None = None
    """The reviewing agent. By default, a fresh copy of the author."""
    rounds: PositiveInt = 3
    """Reviews before a person decides."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        if value == "self":
            return {}
        return {"by": value} if isinstance(value, str) else value


class Compete(Section):
    against: list[str] = Field(min_length=1)
    """The agents that answer besides the step's own."""
    pick: Literal["vote", "confidence"] = "vote"
    judge: str | None = None
    """An agent that picks, in place of `pick`."""


class Step(Section):
    agent: str
    """An agent or a workflow."""
    task: str | None = None
    """A template for the task's text. Without it, the step gets the job's text."""
    needs: list[str] = []
    each: str | list[Json] | None = None
    """A list, or an expression that gives one: the step runs once for each item."""
    if_: str | bool = Field(default=True, alias="if")
    """When false, the step yields null and its dependants run."""
    on_failure: str | None = None
    """The agent that undoes this step's side effects if the workflow fails."""
    output: dict[str, Json] | None = None
    """A JSON Schema for the output."""
    check: list[str] = []
    """Rules over `output` that must be true, or `module:function` names."""
    review: Review | None = None
    compete: Compete | None = None
    cache: Seconds | None = None
    """For how long the same caller's same task gets the same output."""

    @cached_property
    def has_patterns(self) -> bool:
        return any(getattr(self, key) for key in Step.model_fields.keys() - _SCHEDULED)

    @cached_property
    def quoted_needs(self) -> set[str]:
        """The needs that `task` or `each` draws on."""
        in_each = references(self.each, expression=True)[1] if isinstance(self.each, str) else ()
        return references(self.task or "")[1].union(in_each)


class Plan(Section):
    steps: dict[Name, Step] = Field(min_length=1)

    @cached_property
    def dependants(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.steps}
        for name, step in self.steps.items():
            for need in dict.fromkeys(step.needs):
                found[need].append(name)
        return found

    @cached_property
    def final_steps(self) -> list[str]:
        return [name for name, dependants in self.dependants.items() if not dependants]

    def downstream(self, *names: str) -> set[str]:
        """The given steps and all that depend on them."""
        found, frontier = set(names), list(names)
        while frontier:
            fresh = set(self.dependants[frontier.pop()]) - found
            found |= fresh
            frontier += fresh
        return found
