"""The promises, checked against the committed log and against what the replicas really did."""

import gc
import math
from collections import Counter, defaultdict
from dataclasses import fields
from types import FunctionType, ModuleType

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import TaskState
from shoal.actors.supervisor.state import Job, Task

MINUTE_S = 60
ROUNDING = 1e-9


class Broken(AssertionError):
    pass


def require(promise, what, *details):
    if not promise:
        raise Broken(" ".join(map(str, [what, *details])))


class Auditor:
    """A task is known by its path, so that one made twice under two numbers is seen as one."""

    def __init__(self, team, seen):
        self.team, self.seen = team, seen
        self.jobs = {}
        """Folded from the committed log alone."""
        self._paths = {}
        self._leases = {}
        self._outcomes = defaultdict(dict)
        self._intents = Counter()
        self._effects = Counter()
        self._repeats_allowed = Counter()
        self._approved = {}
        self._answers = set()
        self._must_ask = set()
        self._spent = defaultdict(lambda: [0, 0.0])
        self._topped_up = defaultdict(lambda: [0, 0.0])
        self._task_tokens = Counter()
        self._windows = defaultdict(list)
        self._in_flight = {}
        self._on_worker = {}
        self._starts = defaultdict(list)
        self._started = set()

    # What replicas do

    def assigned(self, assign):
        require(assign.lease in self._leases, "A task was sent before its lease was on disk.")
        return self._leases[assign.lease]

    def performed(self, path, call, arguments, lands, used):
        id = path, call.key
        self._intents[id] -= 1
        require(self._intents[id] >= 0, "A call was made with no intent on disk:", id)
        if call.approve:
            require(arguments == self._approved.get(id), "A call was not the one approved:", id)
        if lands and call.effect:
            self._effects[id] += 1
            allowed = 1 + self._repeats_allowed[id]
            require(self._effects[id] <= allowed, "A side effect was repeated unasked:", id)
        if lands and used:
            self._spend(path, used)

    def _spend(self, path, used):
        limits, spent, extra = self.team.limits, self._spent[path[0]], self._topped_up[path[0]]
        spent[0] += used.tokens
        spent[1] += used.cost
        require(spent[0] <= limits.tokens_per_job + extra[0], "Tokens were overspent:", path)
        cap = (limits.cost_per_job or math.inf) + extra[1] + ROUNDING
        require(spent[1] <= cap, "Money was overspent:", path)
        self._task_tokens[path] += used.tokens
        quota = self.team.agents[path[-1]].quota.tokens_per_task or math.inf
        require(self._task_tokens[path] <= quota, "A task passed its token quota:", path)

    # What reaches the disk

    def committed(self, logs, now):
        for id, events in logs.items():
            for event in events:
                self._see(id, event)
        self._check_limits(now)

    def restarted(self):
        self._starts.clear()  # an agent's tasks_per_minute starts afresh

    def _see(self, id, event):
        self.seen[event.kind] += 1
        if isinstance(event, ev.Submitted):
            require(id not in self.jobs, "A job was made twice:", id)
            self.jobs[id] = Job.begin(event)
            self._paths[id, 0] = id, event.request.order.to
            return
        job = self.jobs[id]
        require(event.seq == job.seq + 1, "The log has a gap:", id)
        if isinstance(event, ev.Created):
            self._paths[id, event.task] = *self._paths[id, event.parent], event.name, event.agent
        elif check := getattr(self, f"_{event.kind}_event", None):
            check(job.tasks[event.task], self._paths[id, event.task], event)
        job.apply(event)

    def _started_event(self, task, path, event):
        require(task.state is TaskState.READY, "A task that was not ready started:", path)
        require(not task.job.paused, "A task of a paused job started:", path)
        require(not any(it.done for it in task.lineage()), "An orphan started:", path)
        require(task not in self._must_ask, "A fallback started over unasked:", path)
        self._leases[task.job.id, task.number, task.attempt + 1] = path
        self._on_worker[task] = event.worker
        if path not in self._started:
            self._started.add(path)
            self._starts[task.agent].append(event.at)

    def _released_event(self, task, path, event):
        self.seen[event.reason] += 1
        self._on_worker.pop(task, None)

    def _began_event(self, task, path, event):
        call = event.call
        require(task.state is TaskState.RUNNING, "A task with no lease made a call:", path)
        require(call.key not in self._outcomes[path], "A recorded call was made again:", path, call)
        self._intents[path, call.key] += 1
        if call.kind == "model":
            self._in_flight[task, call.key] = ticket = [event.at, call.reserve.tokens, call.name]
            self._windows[call.name].append(ticket)

    def _ended_event(self, task, path, event):
        call = task.journal[event.key].call
        if ticket := self._in_flight.pop((task, event.key), None):
            ticket[1] = event.usage.tokens if event.usage else 0
            if event.at == ticket[0] and event.error and not event.usage:
                self._windows[call.name].remove(ticket)  # refused, with no request sent
        if event.final:
            self._outcomes[path][event.key] = event
        if call.kind != "agent" and isinstance(event.value, int):
            require(event.value == task.attempt, "A stale lease recorded a result:", path)

    def _finished_event(self, task, path, event):
        require(not task.done, "A task finished twice:", path)
        self.seen[event.error.cause.value if event.error else event.state.value] += 1
        self._on_worker.pop(task, None)
        if event.state is TaskState.COMPLETED and not task.expanded:
            require(event.value == task.attempt, "A stale lease finished a task:", path)
        if event.error and event.error.cause is Cause.TIMEOUT:
            require(task.job.request.timeout, "A job hung until its deadline:", path)

    def _answered_event(self, task, path, event):
        question, answer = task.job.questions[event.question], event.answer
        require(answer.id not in self._answers, "One answer was used twice:", path)
        self._answers.add(answer.id)
        self.seen[question.kind] += 1
        if answer.action != "approve":
            return
        if question.kind == "unknown-outcome":
            self._repeats_allowed[path, question.call] += 1
        elif question.kind == "approval":
            self._approved[path, question.call] = answer.value or question.detail["arguments"]
        elif question.kind == "redo":
            self._must_ask.discard(task)
        else:
            self._topped_up[path[0]][0] += answer.value["tokens"]
            self._topped_up[path[0]][1] += answer.value["cost"]

    def _reassigned_event(self, task, path, event):
        self._on_worker.pop(task, None)
        self._paths[task.job.id, task.number] = *path[:-1], event.agent
        if any(under[: len(path)] == path for under, _ in self._effects):
            self._must_ask.add(task)

    def _reopened_event(self, task, path, event):
        self._outcomes[path] = {k: it for k, it in self._outcomes[path].items() if not it.error}

    def _check_limits(self, now):
        team = self.team
        running = sum(job.running for job in self.jobs.values())
        require(running <= team.limits.jobs, "Too many jobs run at once.")
        capped = [job for job in self.jobs.values() if job.request.most_jobs]
        require(sum(not job.state.finished for job in capped) <= 1, "A caller has too many jobs.")
        workers = list(self._on_worker.values())
        agents = [task.agent for task in self._on_worker]
        for worker, name in zip(workers, agents, strict=True):
            agent, quota = team.agents[name], team.agents[name].quota
            require(workers.count(worker) <= agent.replicas.slots, "Too many tasks on", worker)
            require(agents.count(name) <= (quota.concurrent or math.inf), "Too many tasks of", name)
            if quota.tasks_per_minute:
                starts = sum(at > now - MINUTE_S for at in self._starts[name])
                require(starts <= quota.tasks_per_minute, "Tasks start too fast at", name)
        models = [ticket[2] for ticket in self._in_flight.values()]
        for name in models:
            limits = team.models[name].limits
            recent = [tokens for at, tokens, _ in self._windows[name] if at > now - MINUTE_S]
            require(models.count(name) <= (limits.concurrent or math.inf), "Too many calls:", name)
            require(len(recent) <= (limits.requests_per_minute or math.inf), "Too fast:", name)
            require(sum(recent) <= (limits.tokens_per_minute or math.inf), "Too wordy:", name)

    # What the scheduler holds

    def compare(self, live):
        folded = self.jobs[live.id]
        for ours, theirs in zip((folded, *folded.tasks), (live, *live.tasks), strict=True):
            for name in _COMPARED[type(ours)]:
                same = getattr(ours, name) == getattr(theirs, name)
                require(same, "The log and the memory disagree on", name, "in", live.id)
        for ours, theirs in zip(folded.tasks, live.tasks, strict=True):
            require(_shape(ours) == _shape(theirs), "The log and a journal disagree in", live.id)

    def check_empty(self, scheduler):
        """With every job over, nothing that the scheduler can reach holds a job or a place."""
        seen, frontier = set(), [scheduler]
        while frontier:
            seen.update(map(id, frontier))
            frontier = [
                it
                for it in gc.get_referents(*frontier)
                if gc.is_tracked(it) and id(it) not in seen and type(it) not in _OPAQUE
            ]
            require(not {Job, Task} & set(map(type, frontier)), "A finished job is still held.")
        calls, pools = scheduler.calls, scheduler.dispatcher.pools
        for user in (*calls.models.values(), *calls.servers.values(), *pools.values()):
            require(user.throttle.in_flight == 0, "A place was never given back.")


def _shape(task):
    journal = [
        (key, it.call, it.arguments, it.open, it.outcome, it.unknown, it.followed)
        for key, it in task.journal.items()
    ]
    return journal, list(task.children), task.plan and task.plan.steps


_LINKS = {"root", "job", "tasks", "parent", "children", "journal", "unfollowed", "plan"}
_COMPARED = {it: [f.name for f in fields(it) if f.name not in _LINKS] for it in (Job, Task)}
_OPAQUE = {type, type(Team), type(Cause), Team, FunctionType, ModuleType}
