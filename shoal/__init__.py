"""Shoal runs a team of AI agents as a durable cluster on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.actors.agent.task import Task
    from shoal.actors.spec.failure import Cause, ShoalError
    from shoal.client import Client, Job, connect

__all__ = ["Cause", "Client", "Job", "ShoalError", "Task", "connect"]

# Imported on first use, so that the command line and every actor start quickly.
_HOMES = {
    "Task": "shoal.actors.agent.task",
    "Cause": "shoal.actors.spec.failure",
    "ShoalError": "shoal.actors.spec.failure",
    "Client": "shoal.client",
    "Job": "shoal.client",
    "connect": "shoal.client",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'shoal' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
