"""One attempt at one task, and what all of an agent's attempts on a replica share."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from shoal.actors.agent.journal import Journal
from shoal.actors.agent.models import Model
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.functions import load_function
from shoal.actors.spec.link import Link
from shoal.actors.spec.queries import GetHistory
from shoal.actors.spec.team import Agent, Team
from shoal.actors.spec.tracing import origin_of, span_id
from shoal.actors.spec.values import Json, digest
from shoal.actors.spec.work import Call, Envelope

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
    _functions: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Room for parallel tools too, and for threads that outlive a canceled task.
        self.threads = ThreadPoolExecutor(4 * self.agent.replicas.slots + 32, "shoal")

    @property
    def agent(self) -> Agent:
        return self.team.staff[self.name]

    def function(self, reference: str) -> Callable[..., Any]:
        if reference not in self._functions:
            self._functions[reference] = load_function(reference, self.team.folder)
        return self._functions[reference]

    async def hook(self, reference: str, *arguments: Json) -> Json:
        """The last argument, or what the hook returned in its place. Any exception refuses."""
        try:
            changed = await self.invoke(self.function(reference), *arguments)
        except Exception as error:
            raise ShoalError(f"Refused by {reference}: {error}", Cause.REFUSED) from None
        return arguments[-1] if changed is None else changed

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
    confidence: float | None = None
    seen_files: dict[str, int] = field(default_factory=dict)
    """The version of each job file as this task last read or wrote it."""
    parked: dict[str, str] = field(default_factory=dict)
    """Texts too big for the prompt, by path. They are in the journal, so no file is stored."""

    @property
    def job(self) -> str:
        return self.journal.lease[0]

    def idempotency_key(self, call_key: str) -> str:
        """The same for every try of one call, through crashes and retries."""
        job, task, _ = self.journal.lease
        return digest([job, task, self.kit.name, call_key])

    def traceparent(self, call_key: str) -> str:
        """What to send with a call, so that the other side's spans join the job's trace."""
        job, task, _ = self.journal.lease
        origin = origin_of(job, self.envelope.traceparent)
        return f"00-{origin.trace}-{span_id(job, task, call_key)}-{origin.sampled:02x}"

    async def look_up(self, key: str, look: Callable[[], Awaitable[object]]) -> Json:
        """Journals a read of something that may change, so that a replay sees what this run saw."""
        return await self.journal.call(
            Call(key, "step", key.partition("#")[0]), None, lambda _: look()
        )

    async def history(self) -> list[dict[str, Json]]:
        """The `text` and `output` of the conversation's earlier jobs."""
        if not self.envelope.continues:
            return []
        query = GetHistory(self.job, None)
        return list(await self.look_up("history", lambda: self.kit.link.ask(query)))

    async def amendments(self, key: str) -> list[str]:
        """The changed requirements that the job has been sent."""

        async def look() -> list[str]:
            return list(self.envelope.amendments)

        return list(await self.look_up(key, look))


Draft = Callable[[str | None], Awaitable[Json]]
"""Gives the task's output. Called again with feedback, it gives a better one."""


class Behaviour(Protocol):
    """What an agent does with a task."""

    strict: bool
    """Whether a replay must make exactly the recorded calls."""

    def begin(self, run: Run) -> Draft: ...
