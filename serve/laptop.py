"""Serving a team on this machine, from start to a clean stop."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shoal.actors.agent.models import local
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.ownership import check_vacant
from shoal.serve.embedded_ray import embedded_ray
from shoal.serve.ports import reserved, url_of
from shoal.serve.scaling.capacity import check_fit
from shoal.serve.state_folder import StateFolder

if TYPE_CHECKING:
    from shoal.serve.site import RaySite


@dataclass
class Laptop:
    state: StateFolder
    host: str
    port: int
    url: str
    no_auth: bool
    site: "RaySite | None" = None
    _tenure: str | None = None

    def serve(self, team: Team, variables: dict[str, str] | None = None) -> None:
        """Starts the team, or puts it in place of the one that is being served."""
        from ray import serve

        from shoal.actors.supervisor.actor import SupervisorActor
        from shoal.serve import application
        from shoal.serve.site import RaySite

        check_fit(team, application.nodes())
        if before := self.site:
            if before.team.name != team.name:
                raise ShoalError("A new `name` takes a restart.", Cause.INVALID)
            application.make_way(before, team)
        environment = (variables or {}) | {"HOME": str(Path.home())}
        site = self.site = RaySite(team, environment, self.state.log)
        self._tenure = self._tenure or site.release
        site.start(SupervisorActor, "supervisor", site, self.state.store, self._tenure)
        application.warm_up(site)
        serve.start(proxy_location="Disabled")
        door = self.state.token() or "", self.host, self.port, self.no_auth
        application.deploy(application.listening_application(site, *door), team.name)


def prepare(team: Team) -> None:
    """Whatever can go wrong without Ray is reported before Ray starts."""
    for spec in team.needed_models():
        if spec.provider == "local":
            local.prepare(spec, team.folder)
        else:
            spec.find_key()
    if team.http.tls:
        team.http.tls.context(team.folder)


@contextlib.contextmanager
def serving(
    team: Team, state: StateFolder, host: str = "127.0.0.1", port: int = 0, no_auth: bool = False
) -> Iterator[Laptop]:
    """The caller owns `state`."""
    check_vacant(state.store, team.name)
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(reserved(host, port))  # before a download of minutes
        prepare(team)
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        laptop = Laptop(state, host, port, url_of(reachable, port, bool(team.http.tls)), no_auth)
        stack.enter_context(state.announced(laptop.url))
        stack.enter_context(embedded_ray())
        from shoal.serve.application import wind_down
        from shoal.serve.site import namespace_of

        logging.getLogger("ray.serve").addFilter(lambda record: False)
        try:
            laptop.serve(team)
            yield laptop
        finally:
            wind_down(namespace_of(team.name))
