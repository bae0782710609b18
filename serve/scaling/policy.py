"""Replicas follow their agent's runnable backlog. Serve's own policy sees only open requests."""

from typing import TYPE_CHECKING, Any

from ray.serve.config import AutoscalingConfig, AutoscalingContext, AutoscalingPolicy

from shoal.serve.scaling.demand import Demand

if TYPE_CHECKING:
    from shoal.serve.site import RaySite

STEADY_S = 0.5
"""A backlog that clears sooner than this is gone before a new replica could help."""
BUILT_IN_IDLE_S = 600


def autoscaling_for(site: "RaySite", agent: str) -> dict[str, Any]:
    """Options for the agent's deployment."""
    replicas = site.team.staff[agent].replicas
    if replicas.min == replicas.most:
        return {"num_replicas": replicas.min}
    settings = {"namespace": site.namespace, "agent": agent}
    config = AutoscalingConfig(
        min_replicas=replicas.min,
        max_replicas=replicas.most,
        upscale_delay_s=STEADY_S,
        downscale_delay_s=replicas.idle if agent in site.team.agents else BUILT_IN_IDLE_S,
        policy=AutoscalingPolicy(policy_function=FollowBacklog, policy_kwargs=settings),
    )
    return {"autoscaling_config": config}


class FollowBacklog:
    """Runs in Serve's controller, which gets a copy of this module for each deployment."""

    def __init__(self, namespace: str, agent: str) -> None:
        self._demand = Demand.of(namespace)
        self._agent = agent

    def __call__(self, context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
        wanted = self._demand.wanted(self._agent)
        return context.target_num_replicas if wanted is None else wanted, {}
