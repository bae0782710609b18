"""The REST API over a store that nobody serves: jobs can be read and changed, and none runs."""

import contextlib
from collections.abc import Iterator

from fastapi import FastAPI

from shoal.actors.spec.link import Link
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.switchboard import Switchboard
from shoal.serve.app import build_app
from shoal.serve.gateway import Gateway
from shoal.serve.state_folder import StateFolder


@contextlib.contextmanager
def unserved(team: Team, state: StateFolder) -> Iterator[FastAPI]:
    """The caller owns `state`."""
    with contextlib.closing(Store(open_database(state.store))) as store:
        store.ownership.visit(team.name)
        # With no places, jobs stay queued and their clocks stand still.
        places = {"jobs": 0, "queue": team.limits.jobs + team.limits.queue}
        dormant = team.model_copy(update={"limits": team.limits.model_copy(update=places)})
        link = Link("command-line", Switchboard(dormant, store).exchange)
        yield build_app(Gateway(team, link), state.token() or "", served=False)
