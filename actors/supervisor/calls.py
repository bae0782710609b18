"""The gates that every call passes: backoff, people, budget, then breaker and rate limit."""

from collections import deque
from collections.abc import Iterable
from functools import partial

from shoal.actors.spec import events as ev
from shoal.actors.spec.chat import NO_USAGE, Usage
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, Failure, ShoalError
from shoal.actors.spec.messages import WITHDRAWN
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Call, Outcome, TaskState
from shoal.actors.supervisor import clearance, delegation, questions
from shoal.actors.supervisor.budgets import Budgets
from shoal.actors.supervisor.desks import Desks, Wish
from shoal.actors.supervisor.dispatch import Dispatcher
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.quotas import Throttle, Ticket
from shoal.actors.supervisor.services import Service, past_model_calls
from shoal.actors.supervisor.state import Job, Task

BACKOFF_S = 0.5
MAX_BACKOFF_S = 30.0
RETRIES_BEFORE_FALLBACK = 1
CUT_OFF = Outcome(error=Failure(Cause.INTERRUPTED, "The call was cut off before it answered."))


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
        self._desks = Desks(ledger)
        self._awaiting_budget: dict[Job, deque[Wish]] = {}

    # What workers report

    def begin(self, task: Task, call: Call, arguments: Json) -> None:
        desk = self._desks.open(task)
        wish = desk.wishes[call.key] = Wish(task, call, arguments)
        self._dispatcher.mark_busy(task)
        if call.key in desk.in_flight:
            self._desks.proceed(wish)  # the first verdict was lost with its session
        elif call.key in desk.tries:
            self._back_off(wish)
        else:
            self._consider(wish)

    def end(self, task: Task, key: str, outcome: Outcome, usage: Usage | None) -> None:
        desk = self._desks.get(task)
        if desk is None or key not in desk.in_flight:
            return  # sent again after a reconnect
        call, error = task.journal[key].call, outcome.error
        withdrawn = error is not None and error == WITHDRAWN
        if (service := self._service(call)) and not withdrawn:
            service.throttle.observe(self._ledger.now, error)
        final = not (withdrawn or (error and self._may_try_again(task, call, error)))
        if final:
            desk.tries.pop(key, None)
        self._land(task, call, desk.in_flight.pop(key), outcome, usage, final=final)
        self.hand_over_if_quiet(task)

    def is_waiting_on(self, task: Task, keys: list[str]) -> bool:
        """Whether these are all of the task's calls, and each is still held."""
        desk = self._desks.get(task)
        if desk is None or desk.in_flight:
            return False
        return desk.wishes.keys() == set(keys) and all(w.held for w in desk.wishes.values())

    def forget_wishes(self, task: Task) -> None:
        """The worker has reconnected, and will ask again for what it still wants."""
        self._dispatcher.mark_busy(task)
        if desk := self._desks.get(task):
            desk.wishes.clear()

    # What happens around a task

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

    def hand_over_if_quiet(self, task: Task) -> None:
        """Takes a task off a leaving replica, or out of a paused job, between two calls."""
        if task.state is not TaskState.RUNNING or not self._dispatcher.is_leaving(task):
            return
        if (desk := self._desks.get(task)) and desk.wishes and not desk.in_flight:
            self._ledger.move(task.job, ev.Released(task=task.number, reason="handed-over"))

    def abandon(self, task: Task) -> None:
        """The task has lost its worker. A call in flight is charged at its reservation."""
        if desk := self._desks.pop(task, None):
            for key, ticket in desk.in_flight.items():
                self._land(task, task.journal[key].call, ticket, CUT_OFF, None, final=False)

    def restore(self, task: Task) -> None:
        for entry in task.journal.values():
            if entry.open and entry.call.kind != "agent":
                self._take_flight(task, entry.call)

    def recall(self, log: Iterable[tuple[int, ev.Event]]) -> None:
        """Counts recent model calls, by job, so that a restart opens no fresh rate window."""
        for at, model, tokens in past_model_calls(log):
            if model in self.models:
                self.models[model].throttle.count(at, tokens)

    def has_effects_in_flight(self) -> bool:
        desks = self._desks.items()
        return any(task.journal[key].call.effect for task, desk in desks for key in desk.in_flight)

    # The gates

    def grant(self) -> None:
        for job, waiting in list(self._awaiting_budget.items()):
            while waiting and self._leaves_budget_gate(waiting[0]):
                waiting.popleft()
            if not waiting:
                del self._awaiting_budget[job]
        for service in (*self.models.values(), *self.servers.values()):
            if service.queue:
                for wish in service.due(self._ledger, self._desks):
                    self._take_turn(wish, service.throttle)

    def _back_off(self, wish: Wish) -> None:
        tries = self._desks[wish.task].tries[wish.call.key]
        ceiling = min(BACKOFF_S * 2 ** min(tries - 1, 16), MAX_BACKOFF_S)
        delay = self._ledger.random.uniform(ceiling / 2, ceiling)
        self._ledger.after(delay, partial(self._consider, wish))

    def _consider(self, wish: Wish) -> None:
        if not self._desks.is_current(wish):
            return
        task, call = wish.task, wish.call
        entry = task.journal.get(call.key)
        if entry and entry.outcome:
            self._desks.resolve(wish, entry.outcome)
        elif call.kind == "agent":
            self._delegate(wish)
        elif call.effect and task.read_only:
            self._refuse(wish, f"{call.name} has side effects, and this task may only read.")
        elif not clearance.is_cleared(self._ledger, self._desks, wish):
            return
        elif not call.reserve:
            self._line_up(wish)
        elif task.job in self._awaiting_budget or not self._leaves_budget_gate(wish):
            self._awaiting_budget.setdefault(task.job, deque()).append(wish)

    def _delegate(self, wish: Wish) -> None:
        ledger, task, call = self._ledger, wish.task, wish.call
        if call.key not in task.children:
            if error := delegation.refusal(ledger.team, task, call.name):
                self._desks.decide(wish, Outcome(error=error))
                return
            self._desks.record_intent(wish)
            ledger.create(task, call.key, call.name)
        self._desks.hold(wish)
        if (child := task.children[call.key]).done:
            self.child_finished(task, child)

    def _leaves_budget_gate(self, wish: Wish) -> bool:
        """False while other calls may yet hand back enough of what they reserved."""
        if not self._desks.is_current(wish):
            return True
        task, wanted = wish.task, wish.call.reserve
        assert wanted
        fit = self._budgets.fit(task, wanted)
        if fit == "fits":
            self._line_up(wish)
        elif fit == "job-exhausted":
            questions.ask_budget(self._ledger, self._budgets, task.job, wanted)
            self._desks.hold(wish)
        elif fit == "task-exhausted":
            self._refuse(
                wish,
                f"{task.agent} would pass its quota.tokens_per_task: it has used"
                f" {task.usage.tokens}, and the next call could take {wanted.tokens}.",
            )
        return fit != "wait"

    def _line_up(self, wish: Wish) -> None:
        """A call holds its share of the budget while it is in a queue, and while in flight."""
        if service := self._service(wish.call):
            self._budgets.reserve(wish.task, wish.call)
            service.queue.push(wish.task.job.request, wish)
        else:
            self._proceed(wish)

    def _take_turn(self, wish: Wish, throttle: Throttle) -> None:
        self._budgets.release(wish.task, wish.call)
        if not self._desks.is_current(wish):
            return
        if not throttle.is_open(self._ledger.now):
            self._proceed(wish)
            return
        # An open breaker costs the call a try, without troubling the service.
        assert throttle.last_failure
        error = Failure(Cause.UNAVAILABLE, throttle.last_failure.message)
        if self._may_try_again(wish.task, wish.call, error):
            self._back_off(wish)
        else:
            self._desks.decide(wish, Outcome(error=error))

    def _refuse(self, wish: Wish, message: str) -> None:
        self._desks.decide(wish, Outcome(error=Failure(Cause.REFUSED, message)))

    def _proceed(self, wish: Wish) -> None:
        if self._dispatcher.is_leaving(wish.task):
            wish.held = True
            self.hand_over_if_quiet(wish.task)
        else:
            self._desks.record_intent(wish)
            self._take_flight(wish.task, wish.call)
            self._desks.proceed(wish)

    # Calls in flight

    def _take_flight(self, task: Task, call: Call) -> None:
        ticket = Ticket()
        if service := self._service(call):
            service.throttle.in_flight += 1
            ticket = service.throttle.count(self._ledger.now, (call.reserve or NO_USAGE).tokens)
        self._budgets.reserve(task, call)
        self._desks.open(task).in_flight[call.key] = ticket

    def _land(
        self,
        task: Task,
        call: Call,
        ticket: Ticket,
        outcome: Outcome,
        usage: Usage | None,
        *,
        final: bool,
    ) -> None:
        value, error = outcome.value, outcome.error
        if usage is None and (error is None or error.cause is Cause.INTERRUPTED):
            usage = call.reserve
        if service := self._service(call):
            service.throttle.in_flight -= 1
            service.throttle.settle(self._ledger.now, ticket, (usage or NO_USAGE).tokens)
        self._ledger.record(
            task.job,
            ev.Ended(
                task=task.number, key=call.key, value=value, error=error, usage=usage, final=final
            ),
        )
        self._budgets.release(task, call)

    def _may_try_again(self, task: Task, call: Call, error: Failure) -> bool:
        if error.cause not in INFRASTRUCTURE:
            return False
        if error.cause is Cause.INTERRUPTED and call.effect and not call.deduplicated:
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

    def _service(self, call: Call) -> Service | None:
        if call.kind == "model":
            return self.models.get(call.name)
        if call.server and call.server not in self.servers:  # a remote agent
            self.servers[call.server] = Service(Throttle())
        return self.servers[call.server] if call.server else None
