"""One run: faults rage for a while, then stop, and every job must finish."""

import heapq
import itertools
from collections import Counter
from functools import partial
from random import Random

from shoal.actors.spec import messages as m
from shoal.actors.spec.events import EVENT
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.work import Answer, JobState, Order, Request
from shoal.actors.supervisor.questions import ACTIONS
from shoal.actors.supervisor.scheduler import Scheduler
from shoal.actors.supervisor.state import Job
from tests.simulation import scenario
from tests.simulation.auditor import Auditor, require
from tests.simulation.replica import Replica

TEAMS = 500
STORM_S = 12
CALM_S = 5000
ERRORS = [Cause.UNAVAILABLE, Cause.INTERRUPTED, Cause.RATE_LIMITED, Cause.FAILED, Cause.CANCELED]


def simulate(seed, seen=None):
    """Raises if a promise is broken. `seen` counts what happened."""
    try:
        World(seed, Counter() if seen is None else seen).run()
    except Exception as error:
        error.add_note(f"Repeat it with: python -m tests.simulation --first {seed} --seeds 1")
        raise


class World:
    def __init__(self, seed, seen):
        self.seed, self.random, self.now = seed, Random(seed), 0.0
        self.team = scenario.team(seed % TEAMS)
        self.auditor = Auditor(self.team, seen)
        self.replicas = []
        self.scheduler = Scheduler(self.team, self.now, seed)
        self._agenda, self._ids = [], itertools.count()
        self._disk = {}
        self._through_json = seed % 10 == 0
        self._sessions = {}
        self._inbox, self._commands = [], []
        self._flush_due, self._alarm = False, None
        self._down = {}
        self._harshness = self.random.choice([0, 0.02, 0.1, 0.3])

    def run(self):
        random = self.random
        for agent in scenario.AGENTS:
            for _ in range(self.team.agents[agent].replicas.min):
                self._start_replica(agent)
        for number in range(random.choice([1, 2, 2, 3])):
            self.after(random.random(), self._submit, self._request(f"job{number}"))
        for _ in range(random.randrange(8)):
            self.after(min(random.expovariate(0.5), STORM_S), self._strike)
        self.after(1, self._tick)
        while self._agenda:
            self.now, _, action, arguments = heapq.heappop(self._agenda)
            require(self.now < CALM_S, "The faults stopped, and the work never finished.")
            action(*arguments)
        self.auditor.check_empty(self.scheduler)

    def at(self, time, action, *arguments):
        heapq.heappush(self._agenda, (time, next(self._ids), action, arguments))

    def after(self, delay, action, *arguments):
        heapq.heappush(self._agenda, (self.now + delay, next(self._ids), action, arguments))

    def chance(self, probability):
        return self.random.random() < probability

    def unlucky(self, weight=1.0):
        return self.now < STORM_S and self.random.random() < self._harshness * weight

    def trouble(self, call):
        if self.now < self._down.get(call.server or call.name, 0):
            return Failure(Cause.UNAVAILABLE, "It is down.")
        if self.unlucky(1.5):
            return Failure(self.random.choice(ERRORS), "Trouble.", self.random.choice([None, 2]))
        return None

    # The network. A session keeps order; a broken one loses or repeats what was on its way.

    def _lag(self):
        return self.random.random() * (1.5 if self.unlucky() else 0.02)

    def carry(self, replica, session, messages):
        self.after(self._lag(), self._arrive, replica, session, messages)

    def _arrive(self, replica, session, messages):
        if isinstance(messages[0], m.Hello) and session == replica.session and replica.alive:
            self._hang_up(replica)
            self._sessions[replica] = session
        if self._sessions.get(replica) == session:
            self._inbox.append((replica, messages))
            self._flush_soon()
        else:
            replica.later(0.2, replica.reconnect, session)

    def _hang_up(self, replica):
        if session := self._sessions.pop(replica, None):
            self._inbox = [entry for entry in self._inbox if entry[0] is not replica]
            replica.later(self._lag(), replica.reconnect, session)

    def _post(self, replica, acknowledged, mail):
        session = self._sessions[replica]
        if self.unlucky(0.2):
            self._hang_up(replica)
            return
        start = max(self.now, replica.last_delivery, replica.frozen_until)
        replica.last_delivery = start + self._lag()
        delay = replica.last_delivery - self.now
        replica.later(delay, replica.hear, session, acknowledged, mail)

    # The supervisor's shell

    def _flush_soon(self):
        if not self._flush_due:
            self._flush_due = True
            self.after(self.random.random() * (0.5 if self.unlucky() else 0.03), self._flush)

    def _flush(self):
        scheduler, inbox, commands = self.scheduler, self._inbox, self._commands
        self._inbox, self._commands, self._flush_due = [], [], False
        scheduler.advance(self.now)
        work = [partial(self._carry_out, *command) for command in commands]
        work += [partial(self._report, *entry) for entry in inbox]
        self.random.shuffle(work)
        for step in work:
            step()
        decisions = scheduler.decide()
        if decisions.events and self.unlucky(0.1):
            self._restart(commands)  # the commit failed
            return
        self._commit(decisions.events)
        if decisions.events and self.unlucky(0.1):
            self._restart(commands)  # it is on disk, and nobody was told
            return
        acknowledged = {replica: len(messages) for replica, messages in inbox}
        for replica in list(self._sessions):
            mail = [it for worker, it in decisions.instructions if worker == replica.id]
            if mail or replica in acknowledged:
                self._post(replica, acknowledged.get(replica, 0), mail)
        if (due := scheduler.ledger.next_timer) not in (None, self._alarm):
            self._alarm = due
            self.at(due, self._flush_soon)

    def _report(self, replica, messages):
        for message in messages:
            self.scheduler.report(replica.id, message)

    def _commit(self, events):
        logs = {job.id: log for job, log in events.items()}
        for id, log in logs.items():
            if self._through_json:
                log[:] = [EVENT.validate_json(EVENT.dump_json(it, exclude_none=True)) for it in log]
            self._disk.setdefault(id, []).extend(log)
        if logs:
            self.auditor.committed(logs, self.now)
        for job in events:
            if job.state.finished or self.chance(0.05):
                self.auditor.compare(job)
            if job.state in (JobState.FAILED, JobState.CANCELED) and self._may_retry(job):
                self.after(self.random.random(), self._command, "retry", job.id)

    def _may_retry(self, job):
        return self.now < 3 * STORM_S and self.chance(0.6)

    def _restart(self, unanswered=()):
        self.auditor.seen["restart"] += 1
        self.auditor.restarted()
        for replica in list(self._sessions):
            self._hang_up(replica)
        self.scheduler = scheduler = Scheduler(self.team, self.now, self.seed)
        logs = enumerate(self._disk.values())
        scheduler.calls.recall((number, event) for number, log in logs for event in log)
        live = [id for id, job in self.auditor.jobs.items() if not job.state.finished]
        scheduler.restore(Job.replay(self._disk[id]) for id in live)
        for replica in self.replicas:
            self.after(self.team.limits.lease, self._expire, replica)
        for command in unanswered:
            self.after(self.random.random(), self._command, *command)
        self._flush_soon()

    def _expire(self, replica, died=False):
        """A replica is given up on if it is silent, or has not greeted a new supervisor."""
        if died or replica not in self._sessions or replica.frozen_until > self.now:
            self._flush()
            self._hang_up(replica)
            self.scheduler.lose(replica.id, died=died)
            self._flush_soon()

    def _tick(self):
        self.scheduler.advance(self.now)
        self.scheduler.tick()
        live = [job for job in self.auditor.jobs.values() if not job.state.finished]
        for job in live:
            self._attend(job)
        self._flush_soon()
        if live or self._commands or self._agenda[1:]:
            self.after(self.random.random() * (1 + self.now / 3), self._tick)

    # Faults

    def _start_replica(self, agent):
        replica = Replica(self, f"{agent}{len(self.replicas)}", agent)
        self.replicas.append(replica)
        replica.later(self.random.random(), replica.reconnect, 0)

    def kill(self, replica):
        if replica.alive:
            replica.alive = False
            self.after(1, self._expire, replica, True)
            self._start_replica(replica.agent)

    def _strike(self):
        random = self.random
        replica = random.choice([it for it in self.replicas if it.alive])
        job = self.auditor.jobs.get(f"job{random.randrange(2)}")
        match random.randrange(10):
            case 0:
                self.kill(replica)
            case 1:
                replica.frozen_until = self.now + random.uniform(0, 6)
                self.after(self.team.limits.lease, self._expire, replica)
            case 2:
                replica.later(0, replica.drain)
            case 3:
                replica.later(0, replica.reconnect, replica.session)
            case 4:
                self._restart()
            case 5:
                for each in list(self.replicas):
                    self.kill(each)
                self._restart()
            case 6:
                self._down[random.choice(["default", "till"])] = self.now + random.uniform(1, 30)
            case 7 if job:
                self._command("cancel", job.id, random.randrange(len(job.tasks)))
            case 8 if job:
                self._command("pause", job.id, True)
            case 9 if job:
                self._command("amend", job.id, "Otherwise.")

    # People

    def _request(self, id):
        random = self.random
        order = Order(random.choice([*scenario.AGENTS, "ant", *scenario.WORKFLOWS]), "Go.")
        timeout = random.uniform(0.5, 5) if self.chance(0.1) else None
        caller, priority = random.choice("wxxy"), random.randrange(2)
        limits = {"timeout": timeout, "most_jobs": 1 if caller == "y" else None}
        return Request(id, order, caller, id, id, priority=priority, **limits)

    def _submit(self, request):
        """Again and again until it is on disk, as a client does."""
        if request.id not in self._disk:
            self._command("submit", request.id, request)
            self.after(0.5 + self.now / 3, self._submit, request)

    def _attend(self, job):
        random = self.random
        if job.paused and self.chance(0.5):
            self._command("pause", job.id, False)
        for question in job.questions.values():
            if self.chance(0.7):
                actions = ACTIONS[question.kind]
                action = random.choice(actions) if self.chance(0.3) else actions[0]
                edit = question.kind == "approval" and action == "approve" and self.chance(0.3)
                value = {"edited": True} if edit else "So." if action == "reply" else None
                answer = Answer(action, value, id=str(next(self._ids)))
                id = None if len(job.questions) == 1 and not edit else question.id
                self.after(random.random(), self._command, "answer", job.id, id, answer)

    def _command(self, *command):
        self._commands.append(command)
        self._flush_soon()

    def _carry_out(self, name, id, *arguments):
        scheduler = self.scheduler
        known = id in scheduler.jobs or id in self._disk
        try:
            if name != "submit":
                job = scheduler.jobs.get(id) or Job.replay(self._disk[id])
                getattr(scheduler, name)(job, *arguments)
            elif not known:
                scheduler.submit(*arguments)
        except ShoalError as refusal:
            self.auditor.seen[f"{name} {refusal.cause}"] += 1
