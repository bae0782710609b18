"""Getting a side ready: a team file is served by a child process, and a URL is looked into."""

import asyncio
import os
import secrets
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic_core import from_json

from shoal.actors.agent.remote.connection import Connection, open_http
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.loading import load_team
from shoal.client import Client, connect
from shoal.evals.cases import Case
from shoal.evals.sides import Side, ask_agent, ask_team
from shoal.serve.state_folder import StateFolder

POLL_S = 0.2
LOOK_S = 30
LAST_WORDS_CHARS = 2000
WITHHELD = ("RAY_ADDRESS", "SHOAL_AGAINST_TOKEN")
NO_TOKEN = "none"
"""Sent in place of a missing token, for which the client would take SHOAL_TOKEN."""


@dataclass(frozen=True)
class Target:
    where: str
    """A team's file or folder, or a URL."""
    state: Path
    read_only: bool = False
    model: str | None = None
    token: str | None = field(default=None, repr=False)

    @property
    def is_url(self) -> bool:
        return "://" in self.where


def vet(target: Target, cases: list[Case]) -> None:
    """Refuses what would fail, before anything has started."""
    if target.is_url:
        if target.model:
            raise ShoalError("A model can be chosen only for a team's file.", Cause.INVALID)
        return
    with _own_environment():
        team = load_team(Path(target.where), model=target.model)
    for case in cases:
        if case.to and "/" not in case.to and case.to not in team.offerings:
            message = f"{target.where} has no agent or workflow '{case.to}' for case '{case.name}'."
            raise ShoalError(message, Cause.INVALID)


@asynccontextmanager
async def opened(target: Target, timeout: float) -> AsyncIterator[Side]:
    read_only = target.read_only
    if not target.is_url:
        async with _served(target) as client:
            yield partial(ask_team, client, read_only=read_only, timeout=timeout)
        return
    async with connect(target.where, target.token or NO_TOKEN, patience=0) as client:
        is_shoal = await _is_shoal(client)
    if is_shoal:
        async with connect(target.where, target.token or NO_TOKEN) as client:
            yield partial(ask_team, client, read_only=read_only, timeout=timeout)
        return
    async with open_http() as http:
        connection = Connection(http, "The agent", target.where, target.token)
        await connection.card()
        if read_only:
            raise ShoalError(
                "Shoal cannot keep an A2A agent from having side effects. If it may do whatever"
                " the cases ask, add `--allow-effects`. A Shoal team can be held back: give its"
                " own URL, and its token in SHOAL_AGAINST_TOKEN.",
                Cause.REFUSED,
            )
        yield partial(ask_agent, connection, timeout=timeout)


async def _is_shoal(client: Client) -> bool:
    try:
        api = from_json(await asyncio.wait_for(client.wire.get("/openapi.json"), LOOK_S))
        return "read_only" in api["components"]["schemas"]["Submission"]["properties"]
    except (ShoalError, ValueError, KeyError, TypeError, TimeoutError):
        return False


@asynccontextmanager
async def _served(target: Target) -> AsyncIterator[Client]:
    """Ray starts once in a process. The child never opens the store that the team really uses."""
    state, token = StateFolder(target.state), secrets.token_urlsafe(32)
    state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    output = state.path / "serve.out"
    options = ["--port", "0", "--state", str(state.path)]
    options += ["--model", target.model] if target.model else []
    inherited = {name: it for name, it in os.environ.items() if name not in WITHHELD}
    with output.open("wb") as stream:
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "shoal", "serve", *options, "--", target.where),
            env=inherited | {"SHOAL_TOKEN": token, "SHOAL_STORE": ""},  # set, so .env cannot
            stdin=asyncio.subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,  # so that at Ctrl-C its jobs are canceled before it stops
        )
    try:
        while not (url := await _url_if_ready(state, child.pid, token)):
            if child.returncode is not None:
                said = output.read_text(errors="replace")[-LAST_WORDS_CHARS:]
                raise ShoalError(f"{target.where} did not start.\n{said.strip()}")
            await asyncio.sleep(POLL_S)
        async with connect(url, token) as client:
            yield client
    finally:
        with suppress(ProcessLookupError):
            child.terminate()
        await child.wait()


async def _url_if_ready(state: StateFolder, pid: int, token: str) -> str | None:
    if (server := state.server()) and server.pid == pid:
        with suppress(ShoalError):
            async with connect(server.url, token, patience=0) as client:
                await client.wire.get("/healthz")
                return server.url
    return None


@contextmanager
def _own_environment() -> Iterator[None]:
    """Loading a team reads its .env, which must not reach the other side."""
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
