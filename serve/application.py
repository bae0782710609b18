"""The team on Ray: a supervisor actor, and a Serve deployment for the ingress and each agent."""

from typing import Any

import ray
from ray import serve
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from shoal.actors.agent.actor import AgentActor
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.team import Agent
from shoal.actors.supervisor.actor import SupervisorActor
from shoal.serve.autoscaling import autoscaling_for
from shoal.serve.ingress import ListeningIngress
from shoal.serve.site import RaySite

HEALTH_CHECK_S = 0.5
HAND_OVER_S = 120
"""How long a replica that is removed may take over the calls that it has in flight."""
MAX_OPEN_CALLS = 100_000


def start_supervisor(site: RaySite, database: str) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(SupervisorActor)
    return actor.options(
        name="supervisor",
        namespace=site.namespace,
        num_cpus=0,
        max_restarts=-1,
        max_concurrency=MAX_OPEN_CALLS,
        scheduling_strategy=here,  # with its file
    ).remote(site, database)


def warm_up(site: RaySite) -> None:
    """Starts what the agents share while Serve is still starting them."""
    from shoal.serve.shared_model import SharedModel
    from shoal.serve.shared_servers import SharedServers

    team = site.team
    for name, server in team.servers.items():
        if server.shared and any(name in team.servers_of(agent) for agent in team.agents.values()):
            SharedServers(site).host.invoke.remote("list_tools", name)
    for spec in team.needed_models():
        if spec.provider == "local":
            SharedModel(site, spec).host.endpoint.remote()


def deploy(application: serve.Application, name: str) -> None:
    """Returns once every deployment has started."""
    try:
        serve.run(application, name=name, route_prefix=None)
    except RuntimeError:
        deployments = serve.status().applications[name].deployments
        failed = [
            (it, status.message) for it, status in deployments.items() if "FAILED" in status.status
        ]
        reasons = "".join(f"\n{it}: {message.strip().splitlines()[-1]}" for it, message in failed)
        raise ShoalError(f"The team did not start.{reasons}") from None


def build_application(site: RaySite, token: str, host: str, port: int) -> serve.Application:
    agents = [_agent(site, name, agent) for name, agent in site.team.staff.items()]
    ingress: Any = serve.deployment(
        ListeningIngress,
        name="shoal.ingress",
        health_check_period_s=HEALTH_CHECK_S,
        ray_actor_options={"num_cpus": 0},
    )
    application: serve.Application = ingress.bind(site, token, host, port, agents)
    return application


def _agent(site: RaySite, name: str, agent: Agent) -> serve.Application:
    deployment: Any = serve.deployment(
        AgentActor,
        name=name,
        health_check_period_s=HEALTH_CHECK_S,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=HAND_OVER_S,
        ray_actor_options={"num_cpus": agent.resources.cpu, "num_gpus": agent.resources.gpu},
        **autoscaling_for(site, name, agent.replicas),
    )
    application: serve.Application = deployment.bind(site, name)
    return application
