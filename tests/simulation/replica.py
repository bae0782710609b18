"""A replica with no event loop: it speaks as `Link`, `Worker` and `Journal` do."""

from dataclasses import dataclass, field
from zlib import crc32

from shoal.actors.spec import messages as m
from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.work import Outcome
from tests.simulation import scenario

PROGRAMS = 2000
ARGUMENTS = {"ask": {"text": "Well?"}, "agent": {"text": "Help."}}


@dataclass(eq=False)
class Run:
    lease: m.Lease
    path: tuple
    program: scenario.Program
    recorded: dict
    stage: int = 0
    calls: dict = field(default_factory=dict)
    """Those of this stage that have no outcome yet."""
    waits: dict = field(default_factory=dict)
    held: set = field(default_factory=set)
    error: Failure | None = None


class Replica:
    def __init__(self, world, id, agent):
        self.world, self.id, self.agent = world, id, agent
        self.alive, self.draining, self.frozen_until = True, False, 0.0
        self.runs = {}
        self.session = 0
        self.last_delivery = 0.0
        self._outbox, self._sending = [], False

    def later(self, delay, action, *arguments):
        self.world.after(delay, self._when_awake, action, arguments)

    def _when_awake(self, action, arguments):
        if self.frozen_until > self.world.now:
            self.world.at(self.frozen_until, self._when_awake, action, arguments)
        elif self.alive:
            action(*arguments)
            self._transmit()

    # The link

    def reconnect(self, broken):
        if broken != self.session:
            return
        self.session += 1
        results = [it for it in self._outbox if isinstance(it, m.End | m.Finish)]
        held = [*self.runs, *(it.lease for it in results if isinstance(it, m.Finish))]
        slots = self.world.team.agents[self.agent].replicas.slots
        self._outbox = [m.Hello(self.agent, slots, held), *[m.Drain()] * self.draining, *results]
        for run in self.runs.values():
            run.held.clear()
            self._outbox += run.waits.values()
        self._sending = False

    def drain(self):
        self.draining = True
        self._outbox.append(m.Drain())

    def _transmit(self):
        if self._outbox and not self._sending:
            self._sending = True
            self.world.carry(self, self.session, list(self._outbox))
        elif self.draining and not (self._outbox or self.runs):
            self.world.kill(self)

    def hear(self, session, acknowledged, instructions):
        if session != self.session:
            return
        if acknowledged:
            del self._outbox[:acknowledged]
            self._sending = False
        granted = [self._receive(instruction) for instruction in instructions]
        # As on an event loop, nothing wakes until the whole batch has been read.
        for action, *arguments in filter(None, granted):
            if self.alive and arguments[0].lease in self.runs:
                action(*arguments)

    # The worker

    def _receive(self, instruction):
        lease = instruction.lease
        if isinstance(instruction, m.Assign):
            path = self.world.auditor.assigned(instruction)
            variant = crc32(repr((self.world.seed, path)).encode()) % PROGRAMS
            run = self.runs[lease] = Run(
                lease, path, scenario.program(variant), instruction.journal
            )
            return self._go_on, run
        if (run := self.runs.get(lease)) is None or isinstance(instruction, m.Amend):
            return None
        if isinstance(instruction, m.Revoke):
            del self.runs[lease]
        elif instruction.key not in run.waits:
            if isinstance(instruction, m.Proceed):
                self._outbox.append(m.End(lease, instruction.key, Outcome(error=m.WITHDRAWN)))
        elif isinstance(instruction, m.Hold):
            run.held.add(instruction.key)
            return self._check_idle, run
        else:
            run.held.discard(instruction.key)
            begin = run.waits.pop(instruction.key)
            if isinstance(instruction, m.Resolve):
                return self._conclude, run, instruction.key, instruction.outcome
            return self._perform, run, begin, instruction.edited
        return None

    def _go_on(self, run):
        program = run.program
        if program.poisonous:
            self.world.kill(self)
            return
        while not run.calls and not run.error and run.stage < len(program.stages):
            for call in program.stages[run.stage]:
                if outcome := run.recorded.get(call.key):
                    self._note(run, call.key, outcome)
                else:
                    run.calls[call.key] = call
                    # Arguments that differ between attempts, as a hook's may.
                    arguments = ARGUMENTS.get(call.kind, {"attempt": run.lease[2]})
                    self._begin(run, m.Begin(run.lease, call, arguments))
            run.stage += 1
        if not run.calls:
            del self.runs[run.lease]
            outcome = Outcome(error=run.error) if run.error else Outcome(run.lease[2])
            self._outbox.append(m.Finish(run.lease, outcome))

    def _begin(self, run, begin):
        run.waits[begin.call.key] = begin
        self._outbox.append(begin)

    def _perform(self, run, begin, edited):
        world, call = self.world, begin.call
        error = world.trouble(call)
        lands = error is None or (error.cause is Cause.INTERRUPTED and world.chance(0.5))
        share = world.random.choice([0.3, 0.6, 1])
        used = call.reserve and Usage(
            int(call.reserve.tokens * share), 0, call.reserve.cost * share
        )
        world.auditor.performed(run.path, call, edited or begin.arguments, lands, used)
        outcome = Outcome(error=error) if error else Outcome(run.lease[2])
        end = m.End(run.lease, call.key, outcome, None if error else used)
        self.later(world.random.expovariate(3), self._end, run, begin, end)

    def _end(self, run, begin, end):
        self._outbox.append(end)
        if run.lease not in self.runs:
            return
        if end.outcome.error:
            self._begin(run, begin)
        else:
            self._conclude(run, end.key, end.outcome)

    def _conclude(self, run, key, outcome):
        del run.calls[key]
        self._note(run, key, outcome)
        if run.calls:
            self._check_idle(run)
        else:
            self._go_on(run)

    def _note(self, run, key, outcome):
        if outcome.error and not run.program.stubborn:
            run.error = run.error or Failure(outcome.error.cause, outcome.error.message, call=key)

    def _check_idle(self, run):
        if run.held and len(run.held) == len(run.calls):
            self._outbox.append(m.Idle(run.lease, sorted(run.held)))
