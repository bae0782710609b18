"""Getting a client for a team, whether someone serves it or not."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import httpx2
from pydantic_core import from_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.cli.options import Place
from shoal.cli.output import say
from shoal.client import Client, connect
from shoal.serve.state_folder import StateFolder, StateInUse

if TYPE_CHECKING:
    from shoal.actors.spec.team import Team

T = TypeVar("T")
Action = Callable[[Client], Awaitable[T]]

START_PATIENCE_S = 120
"""For another process that holds the state and is still starting."""
RESTART_PATIENCE_S = 30
"""For Ray to replace an actor of a team that this process serves."""
URL_PATIENCE_S = 10
GLANCE_S = 2


def reach(place: Place, action: Action[T], *, runs_jobs: bool = False, once: bool = False) -> T:
    """Without a server, `runs_jobs` starts one for the while; otherwise the store alone will do.

    If the server goes away the action starts again. One that is not safe to repeat asks for `once`.
    """
    state = place.state_folder()
    if place.url:
        _refuse_model(place, place.url)
        return _act(action, place.url, state.token_for(place.url), URL_PATIENCE_S)
    is_spent = False

    async def attempt(client: Client) -> T:
        nonlocal is_spent
        if once:
            await client.wire.get("/api/me")  # the server may still be starting
            is_spent = True
        return await action(client)

    give_up = time.monotonic() + START_PATIENCE_S
    while True:
        began = time.monotonic()
        with ExitStack() as stack:
            try:
                if server := state.server():
                    _refuse_model(place, server.url)
                    return _act(attempt, server.url, state.token(), GLANCE_S)
                _load(place)  # a wrong folder is reported before any state is made in it
                stack.enter_context(state.owned())
            except ShoalError as error:
                if time.monotonic() > began + 2 * GLANCE_S:  # it was there for a while
                    give_up = time.monotonic() + START_PATIENCE_S
                may_pass = isinstance(error, StateInUse) or error.cause is Cause.UNAVAILABLE
                if is_spent or not may_pass or time.monotonic() > give_up:
                    raise
            else:
                return (_serve if runs_jobs else _open_store)(place, state, action)
        time.sleep(0.1)


def ask(place: Place, method: str, path: str, body: object = None, **parameters: object) -> Any:
    """One request to the team's REST API."""

    async def send(client: Client) -> bytes:
        return await client.wire.request(method, path, body, **parameters)

    return from_json(reach(place, send, once=method != "GET"))


def check_runnable(place: Place) -> None:
    """A run that cannot start must leave no job behind, or a later one would pay for both."""
    from shoal.serve.laptop import prepare

    if not place.is_served():
        prepare(_load(place))


def _refuse_model(place: Place, url: str) -> None:
    if place.model:
        raise ShoalError(f"--model cannot apply: the team is being served at {url}.", Cause.INVALID)


@cache
def _load(place: Place) -> "Team":
    from shoal.actors.spec.loading import load_team

    return load_team(place.team, model=place.model)


def _serve(place: Place, state: StateFolder, action: Action[T]) -> T:
    from shoal.serve.laptop import serving

    team = _load(place)
    say(f"Starting {team.name} on Ray...")
    private = team.model_copy(update={"http": team.http.model_copy(update={"tls": None})})
    with serving(private, state) as laptop:
        return _act(action, laptop.url, state.token(), RESTART_PATIENCE_S)


def _open_store(place: Place, state: StateFolder, action: Action[T]) -> T:
    from shoal.serve.unserved import unserved

    with unserved(_load(place), state) as app:
        return _act(action, "http://localhost", state.token(), 0, httpx2.ASGITransport(app))


def _act(
    action: Action[T],
    url: str,
    token: str | None,
    patience: float,
    transport: httpx2.AsyncBaseTransport | None = None,
) -> T:
    async def act() -> T:
        async with connect(url, token, patience=patience, transport=transport) as client:
            return await action(client)

    return asyncio.run(act())
