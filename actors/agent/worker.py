"""One replica's tasks: taken from the supervisor, run side by side, and reported back."""

import asyncio
import logging

from shoal.actors.agent.freight import Freight
from shoal.actors.agent.journal import Journal
from shoal.actors.agent.patterns import with_patterns
from shoal.actors.agent.run import Behaviour, Kit, Run
from shoal.actors.spec import messages as m
from shoal.actors.spec.failure import Cause, Failure, ShoalError, failure_of
from shoal.actors.spec.tracing import working_on
from shoal.actors.spec.work import Outcome

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, kit: Kit, behaviour: Behaviour) -> None:
        self._kit = kit
        self._behaviour = behaviour
        self._link = kit.link
        self._freight = Freight(kit.link)
        self._running: dict[m.Lease, tuple[Run, asyncio.Task[None]]] = {}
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
            run = Run(self._kit, instruction.envelope, journal)
            self._running[instruction.lease] = run, asyncio.create_task(self._attempt(run))
        elif instruction.lease in self._running:
            run, attempt = self._running[instruction.lease]
            if isinstance(instruction, m.Revoke):
                del self._running[instruction.lease]
                run.journal.close()
                attempt.cancel()
            elif isinstance(instruction, m.Amend):
                run.envelope.amendments = instruction.amendments
            else:
                run.journal.hear(instruction)

    def _resume(self, unsent: list[m.Report]) -> list[m.Report]:
        results = [report for report in unsent if isinstance(report, m.End | m.Finish)]
        held = [*self._running, *(it.lease for it in results if isinstance(it, m.Finish))]
        return [
            m.Hello(self._kit.name, self._kit.agent.replicas.slots, held),
            *([m.Drain()] if self._draining else []),
            *results,
            *(begin for run, _ in self._running.values() for begin in run.journal.unanswered()),
        ]

    async def _attempt(self, run: Run) -> None:
        lease = run.journal.lease
        working_on.set((lease[0], lease[1], run.envelope.traceparent))
        try:
            _held = await self._freight.fill_in(run.envelope)
            outcome = Outcome(await with_patterns(run, self._behaviour.begin(run))(None))
            run.journal.check_replayed()
        except asyncio.CancelledError:
            if lease not in self._running:
                raise
            outcome = Outcome(error=Failure(Cause.FAILED, "The function raised CancelledError."))
        except Exception as error:
            if not isinstance(error, ShoalError):
                log.exception("The task failed")
            outcome = Outcome(error=failure_of(error))
        if divergence := await run.journal.settle():
            outcome = Outcome(error=divergence)  # even if the function caught it
        if self._running.pop(lease, None):
            self._link.send(m.Finish(lease, outcome, run.confidence))
