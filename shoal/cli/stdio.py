"""`shoal mcp`: the team as an MCP server on stdio."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from mcp.server.stdio import stdio_server

from shoal.actors.spec.events import Event
from shoal.actors.spec.loading import load_team
from shoal.actors.spec.submission import Reply, Submission
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import JobStatus
from shoal.cli.options import Place
from shoal.cli.reach import reach
from shoal.client import Client, connect
from shoal.serve.mcp.server import Jobs, team_server

CHECK_EVERY_S = 0.5


@dataclass
class _ClientsJobs:
    client: Client

    async def submit(self, submission: Submission) -> str:
        return (await self.client.submit(**submission.model_dump(exclude_unset=True))).id

    async def status(self, job: str) -> JobStatus:
        return await self.client.job(job).status()

    async def reply(self, job: str, reply: Reply) -> JobStatus:
        if reply.action == "reject":
            return await self.client.job(job).reject(question=reply.question)
        return await self.client.job(job).answer(reply.value, question=reply.question)

    async def cancel(self, job: str) -> JobStatus:
        return await self.client.job(job).cancel()

    def events(self, job: str, after: int) -> AsyncGenerator[Event]:
        return self.client.job(job).events(after)


class Stdio:
    """A thread speaks MCP from the first moment, while the main one keeps the team served."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._state = place.state_folder()
        self._has_pipes = threading.Event()
        self._is_served = threading.Event()

    def run(self) -> None:
        """Until the client closes stdin."""
        team = load_team(self._place.team, model=self._place.model)
        speaker = threading.Thread(target=lambda: asyncio.run(self._speak(team)), daemon=True)
        speaker.start()
        self._has_pipes.wait()  # so that Ray's processes inherit neither

        async def stay(client: Client) -> None:
            """Fails if another process's server stops, and `reach` then starts one here."""
            try:
                while speaker.is_alive():
                    await client.jobs(limit=1)
                    self._is_served.set()
                    await asyncio.sleep(CHECK_EVERY_S)
            finally:
                self._is_served.clear()

        reach(self._place, stay, runs_jobs=True)

    async def _speak(self, team: Team) -> None:
        try:
            server = team_server(team, self._jobs)
            async with stdio_server() as (incoming, outgoing):
                self._has_pipes.set()
                await server.run(incoming, outgoing, server.create_initialization_options())
        finally:
            self._has_pipes.set()

    @asynccontextmanager
    async def _jobs(self) -> AsyncIterator[Jobs]:
        while not (self._is_served.is_set() and (served := self._state.server())):
            await asyncio.sleep(CHECK_EVERY_S)
        async with connect(served.url, self._state.token()) as client:
            yield _ClientsJobs(client)
