"""Getting a client for a team, whether someone serves it or not."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import httpx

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
GLANCE_S = 2


def reach(place: Place, action: Action[T], *, runs_jobs: bool = False) -> T:
    """Without a server, `runs_jobs` starts one for the while; otherwise the store alone will do.

    If the server goes away the action starts again, so it must be safe to repeat.
    """
    state = StateFolder.of(place.team, place.state)
    if place.url:
        return _act(action, place.url, state.token_for(place.url), patience=10)
    give_up = None
    while True:
        with ExitStack() as stack:
            if state.server() is None:
                _load(place)  # a wrong folder is reported before any state is made in it
            try:
                stack.enter_context(state.owned())
            except StateInUse:
                give_up = give_up or time.monotonic() + START_PATIENCE_S
                if time.monotonic() > give_up:
                    raise
            else:
                return (_serve if runs_jobs else _open_store)(place, state, action)
        if (server := state.server()) is None:
            time.sleep(0.1)
            continue
        if place.model:
            message = f"--model cannot apply: the team is being served at {server.url}."
            raise ShoalError(message, Cause.INVALID)
        began = time.monotonic()
        try:
            return _act(action, server.url, state.token(), patience=GLANCE_S)
        except ShoalError as error:
            if error.cause is not Cause.UNAVAILABLE:
                raise
            if time.monotonic() - began > 2 * GLANCE_S:
                give_up = None  # it was there for a while
            time.sleep(0.1)


def check_runnable(place: Place) -> None:
    """A run that cannot start must leave no job behind, or a later one would pay for both."""
    from shoal.serve.laptop import prepare

    if not place.url and StateFolder.of(place.team, place.state).server() is None:
        prepare(_load(place))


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
        return _act(action, laptop.url, state.token())


def _open_store(place: Place, state: StateFolder, action: Action[T]) -> T:
    from shoal.serve.unserved import unserved

    with unserved(_load(place), state) as app:
        transport = httpx.ASGITransport(app)
        return _act(action, "http://localhost", state.token(), transport=transport, patience=0)


def _act(action: Action[T], url: str, token: str | None, **options: Any) -> T:
    async def act() -> T:
        async with connect(url, token, **options) as client:
            return await action(client)

    return asyncio.run(act())
