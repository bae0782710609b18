"""A plan as a model writes it: plain text, and none of a step's powers."""

import re

from pydantic import BaseModel, Field

from shoal.actors.spec.base import Name
from shoal.actors.spec.plan import Plan, Step

REQUEST_LINE = "\n\nThis is one part of the request: {{ text }}"


class OutlineStep(BaseModel):
    name: Name
    agent: str
    task: str
    needs: list[str] = []


class Outline(BaseModel):
    steps: list[OutlineStep] = Field(description="Empty if no agent fits the request.")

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


def plans_scope(caller: str, team_version: str) -> str:
    return f"plans:{team_version}:{caller}"
