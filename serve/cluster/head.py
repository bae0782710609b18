"""Putting a team on the cluster and taking it off. All of this runs on the head node."""

import contextlib
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import ray
import yaml
from filelock import FileLock
from ray import serve
from ray.exceptions import RayError
from ray.serve.context import _get_global_client

from shoal.actors.agent.models import local
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.http import is_loopback
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.ownership import check_vacant
from shoal.serve import application
from shoal.serve.cluster import bundle
from shoal.serve.cluster.proxied import proxied_application
from shoal.serve.cluster.release import Release, is_uploaded
from shoal.serve.cluster.resident import STATE_PATIENCE_S, Deployed, Resident
from shoal.serve.ports import listen, url_of
from shoal.serve.scaling.capacity import Amounts, check_fit
from shoal.serve.site import RaySite, in_serve, named_actors, namespace_of
from shoal.serve.state_folder import StateFolder

ROUTE_PATIENCE_S = 60
USUAL_PORT = 8000

Door = tuple[str, int]
"""The host and port at which Serve listens, if it has yet to be started."""


@dataclass(frozen=True)
class AgentStatus:
    replicas: int
    running: int
    backlog: int
    problem: str
    """Why Serve cannot give it the replicas that it should have."""


@dataclass(frozen=True)
class TeamStatus:
    name: str
    version: str
    status: str
    url: str
    state: str
    agents: dict[str, AgentStatus]


def deploy(release: Release, door: Door | None, visitor: str | None = None) -> Deployed:
    """Returns once the team serves. A `visitor` only comes to run a job."""
    name = release.team.name
    with _turn(name):
        if visitor and (guest := _visit(name, visitor, release)):
            return guest
        if not _serve_runs():
            _start_serve(*door or _any_door())
        others, before = _applications(), _find(name)
        if in_serve(name) in others and not before and not _is_team(name):
            raise ShoalError(f"Serve has another application called {name}.", Cause.INVALID)
        free = "/" if "/" not in others.values() else f"/teams/{in_serve(name)}"
        prefix = others.get(in_serve(name)) or free
        try:
            deployed = _install(release, prefix, temporary=bool(visitor))
            if deployed != before or not _is_running(name):
                app = proxied_application(deployed.site, deployed.token)
                application.deploy(app, name, prefix)
                _await_route(deployed.url)
        except ShoalError:
            if not before:
                _remove(name)
            raise
        if visitor:
            application.ask(deployed.site.supervisor().arrive, visitor)
        return deployed


def install(release: Release, prefix: str) -> Deployed:
    """All but the Serve application, for when Serve deploys that itself."""
    with _turn(release.team.name):
        return _install(release, prefix, temporary=False)


def join(name: str, visitor: str) -> Deployed | None:
    """The team, if someone deployed it to stay."""
    with _turn(name):
        found = _find(name)
        return _visit(name, visitor) if found and not found.temporary else None


def leave(name: str, visitor: str) -> None:
    with _turn(name):
        found = _find(name)
        if found and not application.ask(found.site.supervisor().leave, visitor):
            _remove(name)


def down(name: str) -> None:
    with _turn(name):
        if name not in _team_names() and not _is_team(name):
            known = ", ".join(_team_names()) or "none"
            raise ShoalError(f"No team {name} is deployed. Deployed: {known}.", Cause.NOT_FOUND)
        _remove(name)


def statuses() -> list[TeamStatus]:
    return [_status(found) for name in _team_names() if (found := _find(name))]


def _start_serve(host: str, port: int) -> None:
    with listen(host, port, patience_s=0) as probe:
        port = probe.getsockname()[1]
    try:
        serve.start(proxy_location="EveryNode", http_options={"host": host, "port": port})
    except (TimeoutError, RayError) as error:
        serve.shutdown()  # or the next try would be held to this port
        reason = str(error).strip().rpartition("\n")[2]
        raise ShoalError(f"Serve did not start: {reason}", Cause.UNAVAILABLE) from None


def _any_door() -> Door:
    """One that a run can reach from any node, and that a later `shoal deploy` would expect."""
    host = "127.0.0.1" if is_loopback(ray.util.get_node_ip_address()) else "0.0.0.0"
    try:
        listen(host, USUAL_PORT, patience_s=0).close()
    except ShoalError:
        return host, 0
    return host, USUAL_PORT


def _home_of(name: str) -> Path:
    return Path.home() / ".shoal" / name


def _turn(name: str) -> FileLock:
    """One change to a team at a time."""
    (Path.home() / ".shoal").mkdir(mode=0o700, exist_ok=True)
    return FileLock(Path.home() / ".shoal" / f"{name}.lock")


def _visit(name: str, visitor: str, release: Release | None = None) -> Deployed | None:
    """Joins the team if it is there. One that other runs are using is never changed under them."""
    if (found := _find(name)) is None:
        return None
    supervisor = found.site.supervisor()
    if release and found.temporary and _site(release) != found.site:
        if not application.ask(supervisor.is_busy):
            return None
        message = f"Another version of {name} is running jobs here. Wait, or use `shoal deploy`."
        raise ShoalError(message, Cause.REFUSED)
    application.ask(supervisor.arrive, visitor)
    return found


def _site(release: Release) -> RaySite:
    team = release.team_at(_home_of(release.team.name) / "team")
    return RaySite(team, release.variables, files=bundle.fingerprint(release.bundle))


def _install(release: Release, prefix: str, *, temporary: bool) -> Deployed:
    site, before = _site(release), _find(release.team.name)
    check_fit(site.team, application.nodes(), _launchable(site.team))
    state, token = _state(release, before)
    http = _controller().http_config
    everywhere = http.host in ("0.0.0.0", "::")
    url = url_of(ray.util.get_node_ip_address() if everywhere else http.host, http.port)
    tenure = before.tenure if before else site.release
    deployed = Deployed(site, state, url + prefix.rstrip("/"), token, tenure, temporary)
    if before == deployed:
        return before
    _prepare_models(site.team)
    if before:
        application.make_way(before.site, site.team)
    bundle.unpack(site.team.folder, str(site.files), lambda: release.bundle)
    application.ask(site.start(Resident, "supervisor", deployed).deployed)
    application.warm_up(site)
    return deployed


def _await_route(url: str) -> None:
    """Serve's proxies hear of a route a moment after its replicas are up."""
    give_up = time.monotonic() + ROUTE_PATIENCE_S
    while time.monotonic() < give_up:
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(f"{url}/healthz", trust_env=False).is_success:
                return
        time.sleep(application.POLL_S)
    raise ShoalError(f"The team started, but {url} does not answer.", Cause.UNAVAILABLE)


def _prepare_models(team: Team) -> None:
    for spec in team.needed_models():
        if spec.use == "local":
            local.prepare(spec, team.folder)


def _state(release: Release, before: Deployed | None) -> tuple[StateFolder, str]:
    """A team keeps its store through every update: its jobs are there."""
    path = release.state.expanduser() if release.state else None
    if path and (not path.is_absolute() or is_uploaded(path)):
        problem = "is not an absolute path outside the folders that Ray deletes"
        raise ShoalError(f"The state folder {path} {problem}.", Cause.INVALID)
    if before:
        moved = path not in (None, before.state.path)
        if moved or release.store not in (None, before.state.store_url):
            raise ShoalError(
                f"{release.team.name} is deployed with another state folder or store, which holds"
                " its jobs. Leave out --state and --store, or run `shoal down` first.",
                Cause.REFUSED,
            )
        return before.state, release.token or before.token
    state = StateFolder(path or _home_of(release.team.name) / "state", release.store)
    with state.owned(STATE_PATIENCE_S, release.token):
        check_vacant(state.store, release.team.name)
        return state, release.token or state.token() or ""


def _launchable(team: Team) -> list[Amounts]:
    """The kinds of node that the cluster's autoscaler may add."""
    if "KUBERNETES_SERVICE_HOST" in os.environ:  # its worker groups cannot be read from here
        wanted = [agent.resources.amounts for agent in team.agents.values()]
        return [{key: math.inf for amounts in wanted for key in amounts}]
    launcher = Path.home() / "ray_bootstrap_config.yaml"
    config = (launcher.exists() and yaml.safe_load(launcher.read_text())) or {}
    return [
        kind.get("resources", {})
        for kind in config.get("available_node_types", {}).values()
        if kind.get("max_workers")
    ]


def _remove(name: str) -> None:
    """Unfinished jobs stay in the store."""
    application.wind_down(namespace_of(name))
    if in_serve(name) in _applications():
        serve.delete(in_serve(name))
    application.dismiss(namespace_of(name))
    if _serve_runs() and not _applications() and not _team_names():
        serve.shutdown()  # its proxies hold the port


def _find(name: str) -> Deployed | None:
    try:
        supervisor = ray.get_actor("supervisor", namespace_of(name))
    except ValueError:
        return None
    found: Deployed = application.ask(supervisor.deployed)
    return found


def _team_names() -> list[str]:
    spaces = [space for space, name in named_actors() if name == "supervisor"]
    start = namespace_of("")
    return sorted(it.removeprefix(start) for it in spaces if it.startswith(start))


def _controller() -> Any:
    """Serve has no public way to tell its HTTP options or its routes."""
    return _get_global_client()


def _serve_runs() -> bool:
    try:
        ray.get_actor("SERVE_CONTROLLER_ACTOR", "serve")
    except ValueError:
        return False
    return True


def _applications() -> dict[str, str | None]:
    """Serve's applications, and their route prefixes."""
    if not _serve_runs():
        return {}
    details = _controller().get_serve_details()
    return {name: it.get("route_prefix") for name, it in details["applications"].items()}


def _is_team(name: str) -> bool:
    app = serve.status().applications.get(in_serve(name)) if _serve_runs() else None
    return app is not None and application.INGRESS in app.deployments


def _is_running(name: str) -> bool:
    app = serve.status().applications.get(in_serve(name))
    return app is not None and app.status == "RUNNING"


def _status(found: Deployed) -> TeamStatus:
    team = found.site.team
    app = serve.status().applications.get(in_serve(team.name))
    deployments = app.deployments if app else {}
    status = app.status.value.lower() if app else "not served"
    try:
        loads = application.ask(found.site.supervisor().load)
    except ShoalError as error:
        loads, status = {}, str(error)
    agents = {}
    for name, load in loads.items():
        deployment = deployments.get(in_serve(name))
        problem = application.problem_of(deployment) if deployment else ""
        agents[name] = AgentStatus(load.replicas, load.running, load.backlog, problem)
    return TeamStatus(team.name, team.version, status, found.url, str(found.state.path), agents)
