"""Helpers for scripting the planner and the summariser."""

import json


def plan(*steps):
    """A planner's reply. Each step is its name, agent, task, and then its needs."""
    listed = [
        {"name": name, "agent": agent, "task": task, "needs": needs}
        for name, agent, task, *needs in steps
    ]
    return json.dumps({"steps": listed})


def is_planner(request):
    return request.system.startswith("You divide")


def is_summary(request):
    return request.system.startswith("Summarise")
