"""One attempt at one task, and what all of an agent's attempts on a replica share."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shoal.actors.agent.journal import Journal
from shoal.actors.agent.models import Model
from shoal.actors.spec.link import Link
from shoal.actors.spec.team import Agent, Team
from shoal.actors.spec.values import digest
from shoal.actors.spec.work import Envelope

if TYPE_CHECKING:
    from shoal.actors.agent.mcp.servers import McpServers


@dataclass
class Kit:
    team: Team
    name: str
    link: Link
    model: Callable[[str], Model]
    servers: Callable[[str], "McpServers"]
    """Gives the way to reach the named MCP server."""
    threads: ThreadPoolExecutor = field(init=False)

    def __post_init__(self) -> None:
        # Room for parallel tools too, and for threads that outlive a canceled task.
        self.threads = ThreadPoolExecutor(4 * self.agent.replicas.slots + 32, "shoal")

    @property
    def agent(self) -> Agent:
        return self.team.agents[self.name]

    async def invoke(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls a user's function. A plain one gets a thread, so that it stalls nobody."""
        try:
            if inspect.iscoroutinefunction(function):
                return await function(*arguments)
            result = await asyncio.get_running_loop().run_in_executor(
                self.threads, contextvars.copy_context().run, function, *arguments
            )
            return await result if inspect.isawaitable(result) else result
        except SystemExit as error:
            raise RuntimeError(f"the function called sys.exit({error.code!r})") from error


@dataclass
class Run:
    kit: Kit
    envelope: Envelope
    journal: Journal

    @property
    def job(self) -> str:
        return self.journal.lease[0]

    def idempotency_key(self, call_key: str) -> str:
        """The same for every try of one call, through crashes and retries."""
        job, task, _ = self.journal.lease
        return digest([job, task, self.kit.name, call_key])
