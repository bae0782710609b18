"""Small teams with tight limits, and what their tasks do."""

from dataclasses import dataclass
from functools import cache
from random import Random

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import Call

AGENTS = ("ant", "bee")
WORKFLOWS = {
    "diamond": {
        "top": {"agent": "ant"},
        "left": {"agent": "bee", "needs": ["top"]},
        "right": {"agent": "ant", "needs": ["top"]},
    },
    "spread": {"items": {"agent": "ant", "each": [1, 2, 3]}},
    "saga": {
        "book": {"agent": "ant", "on_failure": "bee"},
        "pay": {"agent": "bee", "needs": ["book"]},
    },
}
RESERVE = Usage(60, 40, 0.01)


@dataclass(frozen=True)
class Program:
    stages: list[list[Call]]
    """The calls of one stage run side by side."""
    stubborn: bool
    """It goes on after a call has failed."""
    poisonous: bool


@cache
def team(variant):
    pick = Random(variant).choice

    def model():
        limits = {
            "concurrent": pick([None, 1, 2]),
            "requests_per_minute": pick([None, None, 3]),
            "tokens_per_minute": pick([None, None, 250]),
        }
        price = {"input": 1, "output": 1}
        return {"use": "openai:pretend", "limits": limits, "price": price}

    def agent(name):
        quota = {
            "concurrent": pick([None, None, 1, 2]),
            "tasks_per_minute": pick([None, None, None, 2]),
            "tokens_per_task": pick([None, None, 200]),
        }
        fallback = pick([None, "bee"]) if name == "ant" else None
        replicas = {"min": pick([1, 1, 2]), "slots": pick([1, 2, 8])}
        return {"description": name, "quota": quota, "replicas": replicas, "fallback": fallback}

    limits = {
        "jobs": pick([1, 2, 10]),
        "queue": pick([1, 10]),
        "tokens_per_job": pick([150, 250, 10_000]),
        "cost_per_job": pick([None, 0.025]),
        "job_timeout": 10**6,
        "depth": 2,
        "retries": pick([0, 1, 6]),
        "lease": 2,
    }
    return Team.model_validate(
        {
            "name": "pretend",
            "models": {"default": model(), "spare": model()},
            "agents": {name: agent(name) for name in AGENTS},
            "workflows": {n: {"description": n, "steps": it} for n, it in WORKFLOWS.items()},
            "limits": limits,
        }
    )


@cache
def program(variant):
    random = Random(variant)

    def call(key):
        callee = random.choice([*AGENTS, *AGENTS, "saga"])
        kinds = [
            (5, Call(key, "model", "default", reserve=RESERVE)),
            (1, Call(key, "model", "spare", reserve=RESERVE)),
            (1, Call(key, "tool", "till.total", server="till")),
            (2, Call(key, "tool", "till.charge", effect=True, server="till")),
            (1, Call(key, "tool", "till.refund", effect=True, approve=True, server="till")),
            (2, Call(key, "step", "mail", effect=True)),
            (1, Call(key, "step", "pay", effect=True, approve=True)),
            (1, Call(key, "ask", "person")),
            (1.5, Call(key, "agent", callee)),
        ]
        weights, calls = zip(*kinds, strict=True)
        return random.choices(calls, weights)[0]

    stages = [
        [call(f"{stage}.{branch}") for branch in range(random.choice([1, 1, 1, 2, 3]))]
        for stage in range(random.choice([0, 1, 1, 2]))
    ]
    return Program(stages, stubborn=random.random() < 0.3, poisonous=random.random() < 0.005)
