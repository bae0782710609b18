"""Replicas follow their agent's runnable backlog. Serve's own policy sees only open requests."""

import asyncio
import contextlib
import math
from typing import Any

import ray
from ray.exceptions import RayError
from ray.serve.config import AutoscalingConfig, AutoscalingContext, AutoscalingPolicy

from shoal.actors.spec.placement import Replicas
from shoal.serve.site import RaySite

POLL_S = 0.25
IDLE_BEFORE_SHRINKING_S = 30


def autoscaling_for(site: RaySite, agent: str, replicas: Replicas) -> dict[str, Any]:
    """Options for the agent's deployment."""
    if replicas.min == replicas.most:
        return {"num_replicas": replicas.min}
    settings = {"namespace": site.namespace, "agent": agent, "slots": replicas.slots}
    config = AutoscalingConfig(
        min_replicas=replicas.min,
        max_replicas=replicas.most,
        upscale_delay_s=0,
        downscale_delay_s=IDLE_BEFORE_SHRINKING_S,
        policy=AutoscalingPolicy(policy_function=FollowBacklog, policy_kwargs=settings),
    )
    return {"autoscaling_config": config}


class FollowBacklog:
    """Runs inside Serve's controller, which it must never block."""

    def __init__(self, namespace: str, agent: str, slots: int) -> None:
        self._namespace = namespace
        self._agent = agent
        self._slots = slots
        self._supervisor: Any = None
        self._wanted: int | None = None
        self._poll: asyncio.Task[None] | None = None

    def __call__(self, context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
        if self._poll is None or self._poll.done():
            self._poll = asyncio.create_task(self._look())
        return context.target_num_replicas if self._wanted is None else self._wanted, {}

    async def _look(self) -> None:
        with contextlib.suppress(RayError, ValueError):  # the supervisor is away; keep the count
            self._supervisor = self._supervisor or ray.get_actor("supervisor", self._namespace)
            load = (await self._supervisor.load.remote())[self._agent]
            self._wanted = math.ceil((load.running + load.backlog) / self._slots)
        await asyncio.sleep(POLL_S)
