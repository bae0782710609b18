"""The team on Ray: a supervisor actor, and a Serve deployment for the ingress and each agent."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import ray
from ray import serve
from ray.exceptions import (
    ActorDiedError,
    ActorUnavailableError,
    GetTimeoutError,
    RayError,
    RayTaskError,
)
from ray.serve.schema import DeploymentStatusOverview

from shoal.actors.agent.actor import AgentActor
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.team import Agent, Team
from shoal.serve.ingress import ListeningIngress
from shoal.serve.scaling.capacity import Amounts
from shoal.serve.scaling.policy import autoscaling_for
from shoal.serve.shared_model import SharedModel, host_name
from shoal.serve.site import RaySite, in_serve, named_actors

INGRESS = "shoal.ingress"
HEALTH_CHECK_S = 0.5
HAND_OVER_S = 120
"""How long a replica that is removed, or an update, may wait for the calls in flight."""
STOP_GRACE_S = 15
"""How long a stop waits for side effects in flight, whose outcome would otherwise be unknown."""
START_PATIENCE_S = 900
"""Long enough for a cloud to add a node."""
ANSWER_PATIENCE_S = HAND_OVER_S + 60
VACANCY_S = 30
"""Longer than an update leaves the team without a supervisor."""
POLL_S = 0.1


def nodes() -> list[Amounts]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def warm_up(site: RaySite) -> None:
    """Starts what the agents share while Serve is still starting them."""
    team = site.team
    for name, server in team.servers.items():
        if server.shared and any(name in team.servers_of(agent) for agent in team.agents.values()):
            from shoal.serve.shared_servers import SharedServers

            SharedServers(site).host.warm_up.remote(name)
    for spec in team.needed_models():
        if spec.provider == "local":
            SharedModel(site, spec).host.endpoint.remote()


def deploy(application: serve.Application, name: str, route_prefix: str | None = None) -> None:
    """Returns once every deployment has started."""
    target = serve.RunTarget(application, name=in_serve(name), route_prefix=route_prefix)
    serve.run_many([target], wait_for_applications_running=False)  # it looks once a second
    give_up = time.monotonic() + START_PATIENCE_S
    while (found := serve.status().applications[in_serve(name)]).status != "RUNNING":
        if found.status == "DEPLOY_FAILED" or time.monotonic() > give_up:
            problems = {it: problem_of(status) for it, status in found.deployments.items()}
            reasons = "".join(f"\n{it}: {problem}" for it, problem in problems.items() if problem)
            raise ShoalError(f"The team did not start.{reasons}")
        time.sleep(POLL_S)


def problem_of(deployment: DeploymentStatusOverview) -> str:
    """Why a deployment lacks replicas, if Serve knows of more than that they are on their way."""
    lines = deployment.message.strip().splitlines()
    if lines and deployment.status in ("DEPLOY_FAILED", "UNHEALTHY"):
        return lines[-1]
    unplaced = "to be scheduled" in deployment.message
    return "A replica is waiting for a node with room for its `resources`." if unplaced else ""


def ask(method: Any, *arguments: object) -> Any:
    """Calls the supervisor, waiting out a restart."""
    give_up = time.monotonic() + ANSWER_PATIENCE_S
    while True:
        try:
            return ray.get(method.remote(*arguments), timeout=ANSWER_PATIENCE_S)
        except GetTimeoutError:
            raise ShoalError("The supervisor does not answer.", Cause.UNAVAILABLE) from None
        except (ActorDiedError, ActorUnavailableError) as error:
            if isinstance(error, ActorDiedError) or time.monotonic() > give_up:
                reason = str(error).strip().splitlines()[-1]
                raise ShoalError(f"The supervisor is down: {reason}", Cause.UNAVAILABLE) from None
        except RayTaskError as error:
            raise error.cause from None
        time.sleep(POLL_S)


def make_way(old: RaySite, team: Team) -> None:
    """Ends the old supervisor and MCP servers, at a moment when that costs no job anything."""
    supervisor = old.supervisor()
    if refusal := ask(supervisor.make_way, set(team.offerings), HAND_OVER_S):
        raise ShoalError(f"{refusal} Nothing was changed.", Cause.REFUSED)
    models = {host_name(spec) for spec in team.models.values()}
    dismiss(old.namespace, keep=lambda name: name in models)


def check(site: RaySite) -> None:
    """Raises if the team has lost its supervisor for good."""
    for _ in range(VACANCY_S):
        try:
            ray.get(site.supervisor().check.remote(), timeout=1)
        except RayTaskError as error:
            raise error.cause from None
        except ValueError:
            time.sleep(1)
            continue
        except RayError:  # it is busy or restarting
            pass
        return
    message = "The team was taken down, or another supervisor has taken over its store."
    raise ShoalError(message, Cause.UNAVAILABLE)


def wind_down(namespace: str) -> None:
    with contextlib.suppress(RayError, ValueError):
        ray.get(ray.get_actor("supervisor", namespace).wind_down.remote(), timeout=STOP_GRACE_S)


def dismiss(namespace: str, keep: Callable[[str], bool] = lambda name: False) -> None:
    """Ends a team's named actors, and returns once their names are free."""
    while names := [it for space, it in named_actors() if space == namespace and not keep(it)]:
        for name in names:
            with contextlib.suppress(ValueError):
                ray.kill(ray.get_actor(name, namespace))
        time.sleep(POLL_S)


def listening_application(
    site: RaySite, token: str, host: str, port: int, no_auth: bool
) -> serve.Application:
    ingress: Any = serve.deployment(
        ListeningIngress,
        name=INGRESS,
        health_check_period_s=HEALTH_CHECK_S,
        graceful_shutdown_wait_loop_s=POLL_S,
        ray_actor_options={"num_cpus": 0},
    )
    application: serve.Application = ingress.bind(site, token, host, port, agents_of(site), no_auth)
    return application


def agents_of(site: RaySite) -> list[serve.Application]:
    return [_agent(site, name, agent) for name, agent in site.team.staff.items()]


def _agent(site: RaySite, name: str, agent: Agent) -> serve.Application:
    needs = agent.resources
    reserved: dict[str, Any] = {"num_cpus": needs.cpu, "num_gpus": needs.gpu}
    reserved |= {"resources": needs.custom} | (
        {"memory": int(needs.memory)} if needs.memory else {}
    )
    deployment: Any = serve.deployment(
        AgentActor,
        name=in_serve(name),
        health_check_period_s=HEALTH_CHECK_S,
        graceful_shutdown_wait_loop_s=POLL_S,
        graceful_shutdown_timeout_s=HAND_OVER_S,
        rolling_update_percentage=1.0,  # an old release's replicas get no more tasks anyway
        ray_actor_options=reserved,
        **autoscaling_for(site, name),
    )
    application: serve.Application = deployment.bind(site, name)
    return application
