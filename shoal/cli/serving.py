"""Where `shoal serve` and `shoal run` put a team: on this machine, or on a Ray cluster."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.http import is_loopback
from shoal.actors.spec.loading import load_team, team_name
from shoal.actors.spec.team import Team
from shoal.cli.options import Place
from shoal.cli.output import say
from shoal.cli.sign_in import announce_dashboard
from shoal.serve import logs
from shoal.serve.cluster.connection import address_of_job, connected
from shoal.serve.cluster.release import Release, check_name, is_uploaded
from shoal.serve.state_folder import StateFolder

if TYPE_CHECKING:
    from shoal.serve.site import RaySite

T = TypeVar("T")


@contextmanager
def visiting(place: Place, address: str | None) -> Iterator[Place]:
    """Where one job should go."""
    if not (address := address or address_of_job()):
        yield place
        return
    name = team_name(place.team)
    check_name(name)
    release = partial(Release.of, place.team, model=place.model, state=place.state)
    with connected(address) as cluster, cluster.visiting(name, release) as deployed:
        if not deployed.temporary:
            if place.model or place.state:
                message = f"--model and --state cannot apply: {name} is deployed."
                raise ShoalError(message, Cause.INVALID)
            say(f"{name} is deployed, so the job runs there, with the files that were deployed.")
        os.environ["SHOAL_TOKEN"] = deployed.token
        yield Place(Path(), url=deployed.url)


@dataclass
class Serving:
    place: Place
    host: str
    port: int
    store: str | None = field(repr=False)
    reload: bool
    no_auth: bool
    _before_dotenv: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)

    def until_stopped(self, address: str | None) -> None:
        address = address or address_of_job()
        if self.no_auth and (address or not is_loopback(self.host)):
            raise ShoalError(
                "--no-auth is only for a loopback --host on one machine.", Cause.INVALID
            )
        if address:
            self._on_cluster(address)
        else:
            self._here()

    def _here(self) -> None:
        from shoal.serve.laptop import serving

        team = load_team(self.place.team, model=self.place.model)
        state = StateFolder.of(self.place.team, self.place.state, self.store)
        with (
            state.owned(),
            logs.shown(state.log, say),
            serving(team, state, self.host, self.port, self.no_auth) as laptop,
        ):
            say(f"Serving {team.name} at {laptop.url}")
            if not self.no_auth:
                is_set = os.environ.get("SHOAL_TOKEN")
                say(f"The token is in {'SHOAL_TOKEN' if is_set else state.path / 'token'}")
            announce_dashboard(laptop.url, state.token())
            assert laptop.site
            self._stay(
                laptop.site, partial(_read_team, self.place), lambda read: laptop.serve(*read)
            )

    def _on_cluster(self, address: str) -> None:
        path, state = self.place.team, self.place.state
        if not (address.startswith("ray://") or is_uploaded(state or path)):
            state = StateFolder.of(path, state).path  # so that the job commands find it here
        read = partial(Release.of, path, model=self.place.model, state=state, store=self.store)
        name = (release := read()).team.name

        def update(changed: Release) -> None:
            if changed.team.name != name:
                raise ShoalError("A new `name` takes a restart.", Cause.INVALID)
            cluster.deploy(changed, self.host, self.port)

        with connected(address) as cluster:
            if any(team.name == name for team in cluster.statuses()):
                message = f"{name} is deployed already. Use `shoal deploy`, or `shoal down` first."
                raise ShoalError(message, Cause.REFUSED)
            try:
                deployed = cluster.deploy(release, self.host, self.port)
                say(f"Serving {name} at {deployed.url}")
                say(f"The token is in {deployed.state.path / 'token'} on the head node")
                announce_dashboard(deployed.url, deployed.token)
                self._stay(deployed.site, read, update)
            finally:
                with suppress(ShoalError):  # it never started, or someone has taken it down
                    cluster.down(name)

    def _stay(self, site: "RaySite", read: Callable[[], T], update: Callable[[T], None]) -> None:
        from shoal.serve.application import check

        while not self.reload:
            check(site)
            time.sleep(1)
        from shoal.serve.reloading import afresh, edits

        for edited in edits(self.place.team):
            check(site)
            if not edited:
                continue
            try:
                update(afresh(read, self._before_dotenv))
                say("Reloaded.")
            except ShoalError as error:
                say(f"Not reloaded: {error}")


def _read_team(place: Place) -> tuple[Team, dict[str, str]]:
    """The team, and its variables with those that .env adds."""
    from shoal.serve.laptop import prepare

    before = set(os.environ)
    team = load_team(place.team, model=place.model)
    prepare(team)
    return team, {name: os.environ[name] for name in os.environ.keys() - before}
