"""Serving a team on this machine, from start to a clean stop."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from shoal.actors.agent.models import local
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.database import open_database
from shoal.serve.embedded_ray import embedded_ray
from shoal.serve.ports import listen
from shoal.serve.state_folder import StateFolder

STOP_GRACE_S = 15
"""How long a stop waits for side effects in flight, whose outcome would otherwise be unknown."""


@contextlib.contextmanager
def serving(
    team: Team, state: StateFolder, host: str = "127.0.0.1", port: int = 0
) -> Iterator[str]:
    """Gives the team's URL. The caller owns `state`."""
    open_database(state.store).close()  # a store that cannot be used is reported before Ray starts
    for spec in team.needed_models():
        if spec.provider == "local":
            local.prepare(spec, team.folder)
        else:
            spec.find_key()
    with listen(host, port) as probe:
        port = probe.getsockname()[1]
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
    state.announce(url)
    with embedded_ray():
        import ray
        from ray import serve

        from shoal.serve.application import build_application, deploy, start_supervisor, warm_up
        from shoal.serve.site import RaySite

        logging.getLogger("ray.serve").addFilter(lambda record: False)
        site = RaySite(team, {"HOME": str(Path.home())}, state.log)
        supervisor = start_supervisor(site, state.store)
        try:
            warm_up(site)
            serve.start(proxy_location="Disabled")
            deploy(build_application(site, state.token() or "", host, port), team.name)
            yield url
        finally:
            with contextlib.suppress(ray.exceptions.RayError):
                ray.get(supervisor.wind_down.remote(), timeout=STOP_GRACE_S)
