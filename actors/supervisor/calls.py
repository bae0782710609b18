"""The gates that every call passes: people first, then backoff, breaker, rate limit and budget."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from shoal.actors.spec import events as ev
from shoal.actors.spec.chat import NO_USAGE, Usage
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, Failure, ShoalError
from shoal.actors.spec.messages import Hold, Proceed, Resolve
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Call, Outcome, TaskState
from shoal.actors.supervisor import delegation, questions
from shoal.actors.supervisor.budgets import Budgets
from shoal.actors.supervisor.dispatch import Dispatcher
from shoal.actors.supervisor.ledger import Ledger, lease_of
from shoal.actors.supervisor.quotas import FairQueue, Throttle, Ticket
from shoal.actors.supervisor.state import Job, Task

BACKOFF_S = 0.5
MAX_BACKOFF_S = 30.0
RETRIES_BEFORE_FALLBACK = 1
CUT_OFF = Failure(Cause.INTERRUPTED, "The call was cut off before it answered.")


@dataclass(eq=False, slots=True)
class Wish:
    """A call for which a worker awaits a verdict."""

    task: Task
    call: Call
    arguments: Json
    held: bool = False


@dataclass(slots=True)
class Desk:
    """What a running task has under way. It goes with the lease."""

    wishes: dict[str, Wish] = field(default_factory=dict)
    in_flight: dict[str, Ticket] = field(default_factory=dict)
    tries: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False)
class Service:
    """A model or an MCP server, and the calls that wait for it."""

    throttle: Throttle
    queue: FairQueue[Wish] = field(default_factory=FairQueue)
    alarm: float = 0.0


class Calls:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, budgets: Budgets) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._budgets = budgets
        self.models = {
            name: Service(Throttle(**model.effective_limits.model_dump()))
            for name, model in ledger.team.models.items()
        }
        self.servers = {name: Service(Throttle()) for name in ledger.team.servers}
        self._desks: dict[Task, Desk] = {}
        self._awaiting_budget: dict[Job, deque[Wish]] = {}

    def begin(self, task: Task, call: Call, arguments: Json) -> None:
        desk = self._desks.setdefault(task, Desk())
        wish = desk.wishes[call.key] = Wish(task, call, arguments)
        self._dispatcher.mark_busy(task)
        if call.key in desk.in_flight:
            self._send_proceed(wish)  # the first one was lost with its session
        elif tries := desk.tries.get(call.key):
            self._back_off(wish, tries)
        else:
            self._consider(wish)

    def end(self, task: Task, key: str, outcome: Outcome, usage: Usage | None) -> None:
        desk = self._desks.get(task)
        if desk is None or key not in desk.in_flight:
            return  # sent again after a reconnect
        call, error = task.journal[key].call, outcome.error
        withdrawn = error is not None and error.cause is Cause.CANCELED
        if (service := self._service(call)) and not withdrawn:
            service.throttle.observe(self._ledger.now, error)
        final = not (withdrawn or (error and self._may_try_again(task, call, error)))
        if final:
            desk.tries.pop(key, None)
        self._close(task, desk, key, outcome, usage, final=final)
        self.hand_over_if_quiet(task)

    def is_waiting_on(self, task: Task, keys: list[str]) -> bool:
        """Whether these are all of the task's calls, and each is still held."""
        desk = self._desks.get(task)
        if desk is None or desk.in_flight:
            return False
        return desk.wishes.keys() == set(keys) and all(w.held for w in desk.wishes.values())

    def has_effects_in_flight(self) -> bool:
        desks = self._desks.items()
        return any(task.journal[key].call.effect for task, desk in desks for key in desk.in_flight)

    def child_finished(self, parent: Task, child: Task) -> None:
        entry = parent.journal.get(child.name)
        if entry and not entry.outcome and parent.children.get(child.name) is child:
            error = (
                child.error
                and ShoalError(f"{child.agent} {child.state}: {child.error.message}").failure
            )
            ended = ev.Ended(task=parent.number, key=child.name, value=child.output, error=error)
            self._ledger.record(parent.job, ended)
            self.reconsider(parent, child.name)

    def reconsider(self, task: Task, key: str | None = None) -> None:
        """Something happened that a held call, or any of the task's, may be waiting for."""
        self._ledger.wake(task)
        if task.state is TaskState.RUNNING and (desk := self._desks.get(task)):
            wishes = list(desk.wishes.values()) if key is None else [desk.wishes.get(key)]
            for wish in wishes:
                if wish and wish.held:
                    wish.held = False
                    self._dispatcher.mark_busy(task)
                    self._consider(wish)

    def forget_wishes(self, task: Task) -> None:
        """The worker has reconnected, and will ask again for what it still wants."""
        self._dispatcher.mark_busy(task)
        if desk := self._desks.get(task):
            desk.wishes.clear()

    def abandon(self, task: Task) -> None:
        """The task has lost its worker. A call in flight is charged at its reservation."""
        if desk := self._desks.pop(task, None):
            for key in list(desk.in_flight):
                self._close(task, desk, key, Outcome(error=CUT_OFF), None, final=False)

    def restore(self, task: Task) -> None:
        for entry in task.journal.values():
            if entry.open and entry.call.kind != "agent":
                self._take_flight(task, entry.call)

    def recall(self, log: Iterable[tuple[int, ev.Event]]) -> None:
        """Counts recent model calls, by job, so that a restart opens no fresh rate window."""
        begun: dict[tuple[int, int, str], ev.Began] = {}
        made = []
        for job, event in log:
            if isinstance(event, ev.Began) and event.call.kind == "model":
                begun[job, event.task, event.call.key] = event
            elif isinstance(event, ev.Ended) and (
                began := begun.pop((job, event.task, event.key), None)
            ):
                made.append((began.at, began.call.name, (event.usage or NO_USAGE).tokens))
        for at, model, tokens in sorted(made):
            if model in self.models:
                self.models[model].throttle.count(at, tokens)

    def hand_over_if_quiet(self, task: Task) -> None:
        """Takes a task off a leaving replica, or out of a paused job, between two calls."""
        if task.state is not TaskState.RUNNING or not self._dispatcher.is_leaving(task):
            return
        if (desk := self._desks.get(task)) and desk.wishes and not desk.in_flight:
            self._ledger.move(task.job, ev.Released(task=task.number, reason="handed-over"))

    def grant(self) -> None:
        for service in (*self.models.values(), *self.servers.values()):
            while service.queue and self._grant_next(service):
                pass

    def _consider(self, wish: Wish) -> None:
        if not self._is_current(wish):
            return
        task, call = wish.task, wish.call
        entry = task.journal.get(call.key)
        if entry and entry.outcome:
            self._resolve(wish, entry.outcome)
        elif call.kind == "agent":
            self._delegate(wish)
        elif call.effect and task.read_only:
            message = f"{call.name} has side effects, and a competing task may only read."
            self._decide(wish, Outcome(error=Failure(Cause.REFUSED, message)))
        elif self._cleared_by_people(wish):
            if service := self._service(call):
                service.queue.push(task.job.request, wish)
            else:
                self._proceed(wish)

    def _delegate(self, wish: Wish) -> None:
        ledger, task, call = self._ledger, wish.task, wish.call
        if call.key not in task.children:
            if error := delegation.refusal(ledger.team, task, call.name):
                self._decide(wish, Outcome(error=error))
                return
            ledger.record(task.job, ev.Began(task=task.number, call=call, value=wish.arguments))
            ledger.create(task, call.key, call.name)
        self._hold(wish)
        if (child := task.children[call.key]).done:
            self.child_finished(task, child)

    def _cleared_by_people(self, wish: Wish) -> bool:
        """If not, the call has been held for an answer, or settled by one."""
        ledger, task, call = self._ledger, wish.task, wish.call
        entry = task.journal.get(call.key)
        if call.approve and (approval := task.answers.get(("approval", call.key))):
            edited = approval.value if approval.action == "approve" else None
            wish.arguments = wish.arguments if edited is None else edited
        if call.kind == "ask":
            if not (answer := task.answers.get(("question", call.key))):
                ledger.ask(task, "question", call.key, **wish.arguments)
        elif entry and entry.unknown:
            if not (answer := task.answers.get(("unknown-outcome", call.key))):
                questions.ask_outcome(ledger, task, call, wish.arguments)
        elif call.approve:
            if not (answer := task.answers.get(("approval", call.key))):
                questions.ask_approval(ledger, task, call, wish.arguments)
        else:
            return True
        if answer is None:
            self._hold(wish)
        elif answer.action == "reply":
            self._decide(wish, Outcome(answer.value))
        elif answer.action == "reject":
            self._decide(wish, Outcome(error=questions.rejection(answer)))
        return answer is not None and answer.action == "approve"

    def _grant_next(self, service: Service) -> bool:
        """Deals with the head of the queue, and says whether there may be more to do."""
        ledger, throttle, wish = self._ledger, service.throttle, service.queue.peek()
        if not self._is_current(wish):
            service.queue.pop()
        elif throttle.is_open(ledger.now):
            self._turn_away(service.queue.pop(), throttle)
        elif delay := throttle.delay(ledger.now, (wish.call.reserve or NO_USAGE).tokens):
            if delay < math.inf and not ledger.now < service.alarm <= ledger.now + delay:
                service.alarm = ledger.now + delay
                ledger.after(delay, self.grant)
            return False
        elif self._is_affordable(service.queue.pop()):
            self._proceed(wish)
        return True

    def _turn_away(self, wish: Wish, throttle: Throttle) -> None:
        """An open breaker costs the call a try, without troubling the service."""
        assert throttle.last_failure
        error = Failure(Cause.UNAVAILABLE, throttle.last_failure.message)
        if self._may_try_again(wish.task, wish.call, error):
            self._back_off(wish, self._desks[wish.task].tries[wish.call.key])
        else:
            self._decide(wish, Outcome(error=error))

    def _is_affordable(self, wish: Wish) -> bool:
        task, wanted = wish.task, wish.call.reserve
        fit = self._budgets.fit(task, wanted) if wanted else "fits"
        if fit == "wait":
            self._awaiting_budget.setdefault(task.job, deque()).append(wish)
        elif wanted and fit == "job-exhausted":
            questions.ask_budget(self._ledger, self._budgets, task.job, wanted)
            self._hold(wish)
        elif wanted and fit == "task-exhausted":
            message = (
                f"{task.agent} would pass its quota.tokens_per_task: it has used"
                f" {task.usage.tokens}, and the next call could take {wanted.tokens}."
            )
            self._decide(wish, Outcome(error=Failure(Cause.REFUSED, message)))
        if fit != "wait" and task.job in self._awaiting_budget:
            self._offer_budget(task.job)
        return fit == "fits"

    def _offer_budget(self, job: Job) -> None:
        """Lets the next waiting call try again. If it gets anywhere, it calls this in turn."""
        waiting = self._awaiting_budget.get(job)
        while waiting and not self._is_current(waiting[0]):
            waiting.popleft()
        if waiting:
            self._consider(waiting.popleft())
        else:
            self._awaiting_budget.pop(job, None)

    def _may_try_again(self, task: Task, call: Call, error: Failure) -> bool:
        if error.cause not in INFRASTRUCTURE:
            return False
        if error.cause is Cause.INTERRUPTED and call.effect:
            return True  # once a person says so
        if error.cause is Cause.RATE_LIMITED and self._service(call):
            return True  # the throttle sets the pace, and the job's deadline the end
        team, tries = self._ledger.team, self._desks[task].tries
        tries[call.key] = tries.get(call.key, 0) + 1
        retries = team.limits.retries
        model = team.models.get(call.name) if call.kind == "model" else None
        if (model and model.fallback) or team.staff[task.post].fallback:
            down = (service := self._service(call)) and service.throttle.is_open(self._ledger.now)
            retries = 0 if down else min(retries, RETRIES_BEFORE_FALLBACK)
        return tries[call.key] <= retries

    def _back_off(self, wish: Wish, tries: int) -> None:
        ceiling = min(BACKOFF_S * 2 ** min(tries - 1, 16), MAX_BACKOFF_S)
        delay = self._ledger.random.uniform(ceiling / 2, ceiling)
        self._ledger.after(delay, partial(self._consider, wish))

    def _proceed(self, wish: Wish) -> None:
        task = wish.task
        if self._dispatcher.is_leaving(task):
            wish.held = True
            self.hand_over_if_quiet(task)
            return
        began = ev.Began(task=task.number, call=wish.call, value=wish.arguments)
        self._ledger.record(task.job, began)
        self._take_flight(task, wish.call)
        self._send_proceed(wish)

    def _take_flight(self, task: Task, call: Call) -> None:
        ticket = Ticket(self._ledger.now, 0)
        if service := self._service(call):
            service.throttle.in_flight += 1
            ticket = service.throttle.count(self._ledger.now, (call.reserve or NO_USAGE).tokens)
        if call.reserve:
            self._budgets.reserve(task, call.reserve)
        self._desks.setdefault(task, Desk()).in_flight[call.key] = ticket

    def _close(
        self,
        task: Task,
        desk: Desk,
        key: str,
        outcome: Outcome,
        usage: Usage | None,
        *,
        final: bool,
    ) -> None:
        ticket, call, error = desk.in_flight.pop(key), task.journal[key].call, outcome.error
        if usage is None and (error is None or error.cause is Cause.INTERRUPTED):
            usage = call.reserve
        if service := self._service(call):
            service.throttle.in_flight -= 1
            service.throttle.settle(ticket, (usage or NO_USAGE).tokens)
        ended = ev.Ended(
            task=task.number, key=key, value=outcome.value, error=error, usage=usage, final=final
        )
        self._ledger.record(task.job, ended)
        if call.reserve:
            self._budgets.release(task, call.reserve)
            self._offer_budget(task.job)

    def _decide(self, wish: Wish, outcome: Outcome) -> None:
        """Settles a call that no worker makes."""
        task, call = wish.task, wish.call
        self._ledger.record(task.job, ev.Began(task=task.number, call=call, value=wish.arguments))
        ended = ev.Ended(task=task.number, key=call.key, value=outcome.value, error=outcome.error)
        self._ledger.record(task.job, ended)
        self._resolve(wish, outcome)

    def _send_proceed(self, wish: Wish) -> None:
        task, call = wish.task, wish.call
        del self._desks[task].wishes[call.key]
        edited = task.journal[call.key].arguments if call.approve else None
        self._ledger.send(task.worker, Proceed(lease_of(task), call.key, edited))

    def _resolve(self, wish: Wish, outcome: Outcome) -> None:
        del self._desks[wish.task].wishes[wish.call.key]
        self._ledger.send(wish.task.worker, Resolve(lease_of(wish.task), wish.call.key, outcome))

    def _hold(self, wish: Wish) -> None:
        wish.held = True
        self._ledger.send(wish.task.worker, Hold(lease_of(wish.task), wish.call.key))

    def _is_current(self, wish: Wish) -> bool:
        desk = self._desks.get(wish.task)
        running = wish.task.state is TaskState.RUNNING
        return running and desk is not None and desk.wishes.get(wish.call.key) is wish

    def _service(self, call: Call) -> Service | None:
        if call.kind == "model":
            return self.models.get(call.name)
        return self.servers.get(call.server) if call.server else None
