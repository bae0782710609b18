"""One standing question to a team's supervisor, shared by all of its agents' policies."""

import asyncio
import weakref

import ray
from ray.exceptions import RayError

RETRY_S = 0.5


class Demand:
    """Lives in Serve's controller for as long as a policy holds it."""

    _teams: "weakref.WeakValueDictionary[str, Demand]" = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, namespace: str) -> "Demand":
        return cls._teams.setdefault(namespace, cls(namespace))

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._wanted: dict[str, int] = {}
        self._question: asyncio.Task[None] | None = None

    def wanted(self, agent: str) -> int | None:
        """The last answer, or None while the supervisor is away. Never blocks."""
        if self._question is None or self._question.done():
            self._question = asyncio.create_task(self._await_change())
        return self._wanted.get(agent)

    async def _await_change(self) -> None:
        try:
            supervisor = await asyncio.to_thread(ray.get_actor, "supervisor", self._namespace)
            self._wanted = await supervisor.demand.remote(self._wanted)
        except (RayError, ValueError):
            self._wanted = {}
            await asyncio.sleep(RETRY_S)
