"""Leasing ready tasks to replicas, and taking them back."""

import math
from collections import deque
from dataclasses import dataclass, field

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Failure
from shoal.actors.spec.messages import Assign, Revoke
from shoal.actors.spec.queries import AgentLoad
from shoal.actors.spec.team import Agent
from shoal.actors.spec.work import TaskState
from shoal.actors.supervisor.admission import Admission
from shoal.actors.supervisor.budgets import Budgets
from shoal.actors.supervisor.freight import Freight
from shoal.actors.supervisor.ledger import Ledger, lease_of
from shoal.actors.supervisor.quotas import MINUTE_S, FairQueue, Throttle
from shoal.actors.supervisor.state import Job, Task
from shoal.actors.supervisor.views import envelope_of, journal_of

SUSPECT_DEATHS = 2
"""From here on a task never shares a replica with another suspect, so the guilty fails alone."""
SMOOTHING = 0.2
LINGER_S = 10.0
"""A task that waits for another stays in memory this long, unless its slot is wanted."""
LONG_REPLAY_CALLS = 100
NEXT_ANSWER_S = 1.0
"""A task with a long replay waits this long for a person, so that each answer costs no replay."""


@dataclass(eq=False)
class Worker:
    id: str
    agent: str
    slots: int = 0
    draining: bool = False
    tasks: dict[Task, int] = field(default_factory=dict)
    """With the attempt that it holds."""

    @property
    def free(self) -> int:
        return 0 if self.draining else self.slots - len(self.tasks)


@dataclass(eq=False)
class Pool:
    """One agent's replicas and the tasks that wait for them."""

    agent: Agent
    throttle: Throttle
    workers: list[Worker] = field(default_factory=list)
    queue: FairQueue[Task] = field(default_factory=FairQueue)
    suspects: deque[Task] = field(default_factory=deque)
    idle: dict[Task, float] = field(default_factory=dict)
    alarm: float = 0.0
    success_rate: float = 1.0
    seconds: float = 0.0

    @property
    def staffed(self) -> bool:
        return any(worker.slots for worker in self.workers)

    def waiting(self) -> list[Task]:
        return [task for task in (*self.queue, *self.suspects) if task.state is TaskState.READY]

    def observe(self, now: float, task: Task, error: Failure | None) -> None:
        self.throttle.observe(now, error)
        self.success_rate += SMOOTHING * ((error is None) - self.success_rate)
        self.seconds += SMOOTHING * (now - (task.started or now) - self.seconds)


class Dispatcher:
    def __init__(self, ledger: Ledger, admission: Admission, budgets: Budgets) -> None:
        self._budgets = budgets
        self._ledger = ledger
        self._admission = admission
        self.workers: dict[str, Worker] = {}
        self.pools = {
            name: Pool(agent, Throttle(agent.quota.concurrent, agent.quota.tasks_per_minute))
            for name, agent in ledger.team.staff.items()
        }
        self.freight = Freight()
        self.closing = False
        self._queued: set[Task] = set()

    def enqueue(self, task: Task) -> None:
        if task in self._queued:
            return
        self._queued.add(task)
        pool = self.pools[task.post]
        if task.deaths >= SUSPECT_DEATHS:
            pool.suspects.append(task)
        else:
            pool.queue.push(task.job.request, task, resumed=task.attempt > 0)

    def join(self, id: str, agent: str) -> Worker:
        if id not in self.workers:
            self.workers[id] = Worker(id, agent)
            self.pools[agent].workers.append(self.workers[id])
        return self.workers[id]

    def leave(self, worker: Worker) -> None:
        del self.workers[worker.id]
        self.pools[worker.agent].workers.remove(worker)

    def occupy(self, worker: Worker, task: Task) -> None:
        worker.tasks[task] = task.attempt
        self.pools[worker.agent].throttle.in_flight += 1

    def vacate(self, task: Task, *, revoke: bool) -> None:
        """Frees the task's slot, if it has one."""
        worker = self.workers.get(task.worker or "")
        if worker and worker.tasks.pop(task, None):
            pool = self.pools[worker.agent]
            pool.throttle.in_flight -= 1
            pool.idle.pop(task, None)
            if revoke:
                self._ledger.send(worker.id, Revoke(lease_of(task)))

    def is_leaving(self, task: Task) -> bool:
        return self.closing or task.job.paused or self.workers[task.worker or ""].draining

    def mark_idle(self, task: Task) -> None:
        self._park_if_due(task, self.pools[task.post].idle.setdefault(task, self._ledger.now))

    def mark_busy(self, task: Task) -> None:
        self.pools[task.post].idle.pop(task, None)

    def park_lingering(self) -> None:
        for pool in self.pools.values():
            for task, since in list(pool.idle.items()):
                self._park_if_due(task, since)

    def stranded(self, *agents: str) -> dict[Job, None]:
        """The jobs that stand still because one of these agents has no replica yet."""
        pools = [self.pools[agent] for agent in agents]
        queues = (pool.waiting() for pool in pools if not pool.staffed)
        return {task.job: None for queue in queues for task in queue if not task.job.working}

    def assign(self) -> None:
        if self.closing:
            return
        for pool in self.pools.values():
            if pool.suspects:
                self._assign_suspects(pool)
            while pool.queue and self._assign_next(pool):
                pass

    def load(self) -> dict[str, AgentLoad]:
        now = self._ledger.now
        return {
            name: AgentLoad(
                replicas=sum(worker.slots > 0 for worker in pool.workers),
                running=pool.throttle.in_flight - len(pool.idle),
                backlog=int(min(len(pool.queue) + len(pool.suspects), pool.throttle.room(now))),
                breaker_open=pool.throttle.is_open(now),
                slots=sum(worker.slots for worker in pool.workers),
                success_rate=pool.success_rate,
                seconds=pool.seconds,
            )
            for name, pool in self.pools.items()
        }

    def _assign_next(self, pool: Pool) -> bool:
        """Deals with the head of the queue, and says whether there may be more to do."""
        ledger, task = self._ledger, pool.queue.peek()
        if not self._is_due(task):
            self._queued.remove(pool.queue.pop())
            return True
        if pool.agent.fallback and not task.journal and pool.throttle.is_open(ledger.now):
            self._queued.remove(pool.queue.pop())
            ledger.reassign(task, pool.agent.fallback)
            return True
        delay = pool.throttle.delay(ledger.now, counted=task.fresh)
        if 0 < delay < math.inf:
            if pool.alarm <= ledger.now:
                pool.alarm = ledger.now + delay
                ledger.after(delay)
            return False
        worker = max(pool.workers, key=_free, default=None)
        if worker and worker.free > 0 and delay == 0:
            self._start(pool, pool.queue.pop(), worker)
            return True
        if pool.idle:
            self._park(next(iter(pool.idle)))
            return True
        return False

    def _assign_suspects(self, pool: Pool) -> None:
        for worker in pool.workers:
            while pool.suspects and not self._is_due(pool.suspects[0]):
                self._queued.remove(pool.suspects.popleft())
            if not pool.suspects or pool.throttle.delay(self._ledger.now, counted=False):
                return
            if worker.free > 0 and all(task.deaths < SUSPECT_DEATHS for task in worker.tasks):
                self._start(pool, pool.suspects.popleft(), worker)

    def _is_due(self, task: Task) -> bool:
        return task.state is TaskState.READY and self._admission.lets_start(task)

    def _start(self, pool: Pool, task: Task, worker: Worker) -> None:
        self._queued.remove(task)
        if task.fresh:
            pool.throttle.count(self._ledger.now, window_s=MINUTE_S)
        self._ledger.record(task.job, ev.Started(task=task.number, worker=worker.id))
        self.occupy(worker, task)
        deadline, tokens = self._admission.deadline(task.job), self._budgets.left(task.job)[0]
        envelope = envelope_of(task, pool.agent, deadline, tokens)
        self.freight.lighten(task.job, envelope)
        self._ledger.send(worker.id, Assign(lease_of(task), envelope, journal_of(task)))

    def _park_if_due(self, task: Task, since: float) -> None:
        patience = LINGER_S
        if task.job.questions:
            patience = NEXT_ANSWER_S * (len(task.journal) + len(task.questions) > LONG_REPLAY_CALLS)
        if self._ledger.now - since >= patience or self.is_leaving(task):
            self._park(task)

    def _park(self, task: Task) -> None:
        self.vacate(task, revoke=True)
        if task.state is TaskState.RUNNING:
            self._ledger.move(task.job, ev.Released(task=task.number, reason="parked"))


def _free(worker: Worker) -> int:
    return worker.free
