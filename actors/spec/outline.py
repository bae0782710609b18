"""A plan as a model writes it: plain text, and none of a step's powers."""

import re
from typing import Self

from pydantic import BaseModel, Field, model_validator

from shoal.actors.spec.plan import Plan, Step

REQUEST_LINE = "\n\nThis is one part of the request: {{ text }}"
NOBODY = "nobody"
"""The agent of a plan's first step, if the request fits no real one."""
NOBODY_LINE = f"- {NOBODY}: For a request that is the job of none of these."


class OutlineStep(BaseModel):
    agent: str
    name: str
    task: str
    needs: list[str] = []

    @model_validator(mode="after")
    def _named_as_steps_are(self) -> Self:
        self.name, *self.needs = (
            re.sub(r"\W+", "_", name)[:64] or "_" for name in (self.name, *self.needs)
        )
        return self


class Outline(BaseModel):
    steps: list[OutlineStep] = Field(description="Empty if no agent fits the request.")

    @model_validator(mode="after")
    def _named_apart(self) -> Self:
        """A name that two steps share is ambiguous only if some step needs it."""
        needed, seen = {need for step in self.steps for need in step.needs}, set()
        for number, step in enumerate(self.steps, 1):
            if step.name in seen and step.name not in needed:
                step.name = f"{step.name[:56]}_{number}"
            seen.add(step.name)
        return self

    def as_plan(self, request: str) -> Plan:
        """The request becomes a parameter, and the model's words stay text."""
        steps = {}
        for step in self.steps:
            pieces = step.task.split(request) if request else [step.task]
            task = "{{ text }}".join(piece.replace("{", "{{ '{' }}") for piece in pieces)
            if len(pieces) == 1:
                task += REQUEST_LINE
            steps[step.name] = Step(agent=step.agent, task=task, needs=step.needs)
        return Plan(steps=steps)

    def holds_only_values_of(self, request: str) -> bool:
        """A number or date that the request does not give would be stale next time."""
        written = {it for step in self.steps for it in re.findall(r"\d+", step.task)}
        return written <= set(re.findall(r"\d+", request))


class KeptPlan(BaseModel):
    id: str
    request: str
    outline: Outline
    kept: float = 0
    """When it last succeeded, in Unix time."""


def plans_scope(caller: str, team_version: str) -> str:
    return f"plans:{team_version}:{caller}"
