"""One replica's tasks: taken from the supervisor, run side by side, and reported back."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Protocol

from shoal.actors.agent.journal import Journal
from shoal.actors.agent.run import Kit, Run
from shoal.actors.spec import messages as m
from shoal.actors.spec.failure import Cause, Failure, ShoalError, failure_of
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Outcome

log = logging.getLogger(__name__)


class Behaviour(Protocol):
    """What an agent does with a task."""

    strict: bool
    """Whether a replay must make exactly the recorded calls."""

    def __call__(self, run: Run) -> Awaitable[Json]: ...


class Worker:
    def __init__(self, kit: Kit, behaviour: Behaviour) -> None:
        self._kit = kit
        self._behaviour = behaviour
        self._link = kit.link
        self._running: dict[m.Lease, tuple[Journal, asyncio.Task[None]]] = {}
        self._draining = False

    async def serve(self) -> None:
        await self._link.run(self._receive, self._resume)

    async def drain(self) -> None:
        """Returns once every task has finished, or been handed over between two calls."""
        self._draining = True
        self._link.send(m.Drain())
        await self._link.flush()
        while self._running:
            await asyncio.wait([task for _, task in self._running.values()])
            await self._link.flush()

    def _receive(self, instruction: m.Instruction) -> None:
        if isinstance(instruction, m.Assign):
            journal = Journal(instruction, self._link.send, strict=self._behaviour.strict)
            attempt = asyncio.create_task(
                self._attempt(Run(self._kit, instruction.envelope, journal))
            )
            self._running[instruction.lease] = journal, attempt
        elif isinstance(instruction, m.Revoke):
            if running := self._running.pop(instruction.lease, None):
                running[0].close()
                running[1].cancel()
        elif running := self._running.get(instruction.lease):
            running[0].hear(instruction)

    def _resume(self, unsent: list[m.Report]) -> list[m.Report]:
        results = [report for report in unsent if isinstance(report, m.End | m.Finish)]
        held = [*self._running, *(it.lease for it in results if isinstance(it, m.Finish))]
        return [
            m.Hello(self._kit.name, self._kit.agent.replicas.slots, held),
            *([m.Drain()] if self._draining else []),
            *results,
            *(begin for journal, _ in self._running.values() for begin in journal.unanswered()),
        ]

    async def _attempt(self, run: Run) -> None:
        lease = run.journal.lease
        try:
            outcome = Outcome(self._checked(await self._behaviour(run)))
        except asyncio.CancelledError:
            if lease not in self._running:
                raise
            outcome = Outcome(error=Failure(Cause.FAILED, "The function raised CancelledError."))
        except Exception as error:
            if not isinstance(error, ShoalError):
                log.exception("Task %s of job %s failed", lease[1], lease[0])
            outcome = Outcome(error=failure_of(error))
        if divergence := await run.journal.settle():
            outcome = Outcome(error=divergence)  # even if the function caught it
        if self._running.pop(lease, None):
            self._link.send(m.Finish(lease, outcome))

    def _checked(self, output: Json) -> Json:
        if (schema := self._kit.agent.output) and (miss := schema_errors(schema, output)):
            raise ShoalError(f"The output does not fit {self._kit.name}'s schema: {miss}")
        return output
