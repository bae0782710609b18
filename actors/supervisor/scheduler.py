"""The one door to the team's state. No clock, disk or network: stimuli in, decisions out."""

from collections.abc import Iterable

from shoal.actors.spec import events as ev
from shoal.actors.spec import messages as m
from shoal.actors.spec.checks import plan_problems
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, Failure, ShoalError
from shoal.actors.spec.peers import post_of
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.team import Team
from shoal.actors.spec.work import Answer, Order, Outcome, Request, TaskState
from shoal.actors.supervisor import questions, reruns
from shoal.actors.supervisor.admission import Admission
from shoal.actors.supervisor.budgets import Budgets
from shoal.actors.supervisor.calls import Calls
from shoal.actors.supervisor.dispatch import Dispatcher, Worker
from shoal.actors.supervisor.ledger import Decisions, Ledger, lease_of
from shoal.actors.supervisor.state import Job, Task
from shoal.actors.supervisor.workflows import Workflows

MAX_DEATHS = 5
CANCELED = Failure(Cause.CANCELED, "It was canceled.")


class Scheduler:
    """Give it any number of stimuli, then call `decide`."""

    def __init__(self, team: Team, now: float, seed: int = 0) -> None:
        self.team = team
        self.ledger = Ledger(team, now, seed)
        self.admission = Admission(self.ledger)
        budgets = Budgets(team)
        self.dispatcher = Dispatcher(self.ledger, self.admission, budgets)
        self.calls = Calls(self.ledger, self.dispatcher, budgets)
        self._workflows = Workflows(self.ledger)
        self.jobs = self.ledger.jobs

    def restore(self, jobs: Iterable[Job]) -> None:
        """Takes up jobs from the store. Their leases stand until each worker is heard or lost."""
        for job in jobs:
            self.jobs[job.id] = job
            self.admission.restore(job)
            self.ledger.touched[job] = None
            for task in job.tasks:
                if task.state is TaskState.RUNNING:
                    assert task.worker
                    self.calls.restore(task)
                    if task.post in self.team.staff:
                        self.dispatcher.occupy(self.dispatcher.join(task.worker, task.post), task)
                    else:
                        self.ledger.move(job, ev.Released(task=task.number, reason="lease-lost"))
                elif task.state is TaskState.READY:
                    self.ledger.moved[task] = None

    def advance(self, now: float) -> None:
        self.ledger.advance(now)
        self._react()

    def tick(self) -> None:
        self.admission.fail_overdue(self.dispatcher.stranded(*self.team.staff))
        self.dispatcher.park_lingering()
        self._react()

    def decide(self) -> Decisions:
        ledger = self.ledger
        while True:
            self._react()
            self.admission.review()
            self._react()
            self.calls.grant()
            self._react()
            self.dispatcher.assign()
            if not ledger.moved:
                self.admission.review()
                if not ledger.moved:
                    break
        decisions, ledger.decisions = ledger.decisions, Decisions()
        for job in decisions.events:
            if job.state.finished:
                del self.jobs[job.id]
                self.admission.discharge(job)
                self.dispatcher.freight.forget(job)
        return decisions

    # What callers ask for

    def submit(self, request: Request) -> Job:
        if problem := self._problem_with(request.order):
            raise ShoalError.of(problem)
        if request.cost and (unpriced := self.team.unpriced_models()):
            raise ShoalError(f"A cost cap needs a price on model {unpriced[0]}.", Cause.INVALID)
        self.admission.admit(request)
        job = self.ledger.accept(request)
        self.admission.enter(job)
        return job

    def cancel(self, job: Job, number: int = 0) -> None:
        if not 0 <= number < len(job.tasks):
            raise ShoalError(f"Job {job.id} has no task {number}.", Cause.NOT_FOUND)
        if not job.tasks[number].done:
            self.ledger.fail(job.tasks[number], CANCELED)
            self._react()

    def pause(self, job: Job, paused: bool) -> None:
        _check_unfinished(job)
        if job.paused != paused:
            self.ledger.record(job, ev.Paused(value=paused))
            for task in job.tasks:
                if paused:
                    self.calls.hand_over_if_quiet(task)
                elif task.state is TaskState.RUNNING:
                    self.calls.reconsider(task)
            self._react()

    def amend(self, job: Job, text: str) -> None:
        _check_unfinished(job)
        if job.amendments[-1:] != [text]:
            self.ledger.record(job, ev.Amended(value=text))
            for task in job.tasks:
                if task.state is TaskState.RUNNING:
                    self.ledger.send(task.worker, m.Amend(lease_of(task), job.amendments))

    def answer(self, job: Job, question_id: str | None, answer: Answer) -> None:
        if answer.id in job.answer_ids:
            return
        question = questions.pick(job, question_id)
        answer = questions.checked(question, answer)
        self.ledger.record(
            job, ev.Answered(task=question.task, question=question.id, answer=answer)
        )
        if question.kind != "budget":
            self.calls.reconsider(job.tasks[question.task], question.call)
        elif answer.action == "approve":
            for task in job.tasks:
                self.calls.reconsider(task)
        else:
            self.ledger.fail(job.root, Failure(Cause.REFUSED, "The job's budget is used up."))
        self._react()

    def retry(self, job: Job) -> None:
        reruns.check_retry(job)
        self.admission.admit(job.request)
        self.jobs[job.id] = job
        for task in reruns.reopen(self.ledger, job.root):
            self._workflows.advance(task)
        self._react()

    # What workers report

    def report(self, worker_id: str, report: m.Report) -> None:
        if isinstance(report, m.Hello):
            self._greet(worker_id, report)
        elif (worker := self.dispatcher.workers.get(worker_id)) is None:
            return
        elif isinstance(report, m.Drain):
            worker.draining = True
            for task in list(worker.tasks):
                self.calls.hand_over_if_quiet(task)
        elif leased := self._leased(worker, report.lease):
            self._take(leased, report)
        else:
            self.ledger.send(worker_id, m.Revoke(report.lease))
        self._react()

    def lose(self, worker_id: str, *, died: bool) -> None:
        """The worker's process ended, or it has been silent for a whole lease."""
        if worker := self.dispatcher.workers.get(worker_id):
            for task in list(worker.tasks):
                self.dispatcher.vacate(task, revoke=False)
                self.calls.abandon(task)
                if died and task.deaths + 1 >= MAX_DEATHS:
                    message = f"The task's worker died {MAX_DEATHS} times while running it."
                    self._give_up(task, Failure(Cause.CRASHED, message))
                elif died:
                    self.ledger.move(task.job, ev.Released(task=task.number, reason="worker-died"))
                else:
                    self.ledger.move(task.job, ev.Released(task=task.number, reason="lease-lost"))
            self.dispatcher.leave(worker)
            self._react()

    def _greet(self, worker_id: str, hello: m.Hello) -> None:
        if hello.agent not in self.team.staff:
            return
        # The worker asks again for all that it wants, and must not get a verdict twice.
        self.ledger.recall_mail(worker_id)
        for job in self.dispatcher.stranded(hello.agent):
            self.admission.forgive_wait(job)
        worker = self.dispatcher.join(worker_id, hello.agent)
        worker.slots, held = hello.slots, set(hello.held)
        for task in worker.tasks:
            if lease_of(task) in held:
                held.remove(lease_of(task))
                self.calls.forget_wishes(task)
                if task.job.amendments:
                    self.ledger.send(worker_id, m.Amend(lease_of(task), task.job.amendments))
            else:
                self.ledger.move(task.job, ev.Released(task=task.number, reason="lease-lost"))
        for lease in sorted(held):
            self.ledger.send(worker_id, m.Revoke(lease))

    def _leased(self, worker: Worker, lease: m.Lease) -> Task | None:
        job_id, number, attempt = lease
        job = self.jobs.get(job_id)
        task = job.tasks[number] if job and number < len(job.tasks) else None
        return task if task and worker.tasks.get(task) == attempt else None

    def _take(self, task: Task, report: m.Report) -> None:
        match report:
            case m.Finish():
                self._finish(task, report.outcome, report.confidence)
            case m.Begin():
                self.calls.begin(task, report.call, report.arguments)
            case m.End():
                self.calls.end(task, report.key, report.outcome, report.usage)
            case m.Idle() if self.calls.is_waiting_on(task, report.keys):
                self.dispatcher.mark_idle(task)

    def _finish(self, task: Task, outcome: Outcome, confidence: float | None) -> None:
        self.dispatcher.vacate(task, revoke=False)
        self.calls.abandon(task)
        if outcome.error:
            self._give_up(task, outcome.error)
        else:
            self.dispatcher.pools[task.post].observe(self.ledger.now, task, None)
            self.ledger.complete(task, outcome.value, confidence)

    def _give_up(self, task: Task, error: Failure) -> None:
        pool = self.dispatcher.pools[task.post]
        pool.observe(self.ledger.now, task, error)
        if pool.agent.fallback and (error.cause in INFRASTRUCTURE or error.cause is Cause.CRASHED):
            self._cancel_descendants(task)
            self.ledger.reassign(task, pool.agent.fallback)
        else:
            self.ledger.fail(task, error)

    # What follows when a task's state changes

    def _react(self) -> None:
        while self.ledger.moved:
            moved, self.ledger.moved = self.ledger.moved, {}
            for task in moved:
                if task.attempt and task.state is not TaskState.RUNNING:
                    self.dispatcher.vacate(task, revoke=True)
                    self.calls.abandon(task)
                if task.state is TaskState.READY:
                    self._start(task)
                elif task.done:
                    self._conclude(task)

    def _start(self, task: Task) -> None:
        if not self.admission.lets_start(task):
            return
        if problem := self._problem_with(task.order):
            self.ledger.fail(task, problem)
        elif task.order.redo and not self._may_redo(task):
            return
        elif plan := task.order.plan or self.team.workflows.get(task.agent):
            self._workflows.expand(task, plan)
        else:
            self.dispatcher.enqueue(task)

    def _may_redo(self, task: Task) -> bool:
        if (answer := task.answers.get(("redo", ""))) is None:
            questions.ask_redo(self.ledger, task)
            self.ledger.move(task.job, ev.Released(task=task.number, reason="parked"))
        elif answer.action == "reject":
            self.ledger.fail(task, questions.rejection(answer))
        return answer is not None and answer.action == "approve"

    def _conclude(self, task: Task) -> None:
        if task.children:
            self._workflows.forget(task)
            self._cancel_descendants(task)
        if (parent := task.parent) and not parent.done:
            if parent.expanded:
                self._workflows.child_finished(parent, task)
            else:
                self.calls.child_finished(parent, task)

    def _cancel_descendants(self, task: Task) -> None:
        if task.open_children:
            for descendant in task.subtree():
                if descendant is not task and not descendant.done:
                    self.dispatcher.vacate(descendant, revoke=True)
                    self.calls.abandon(descendant)
                    self.ledger.fail(descendant, CANCELED)

    def _problem_with(self, order: Order) -> Failure | None:
        if order.plan:
            problem = next(plan_problems(order.plan, self.team.offerings), None)
            return Failure(Cause.INVALID, f"The plan is wrong: {problem}") if problem else None
        offering = self.team.staff.get(post_of(order.to)) or self.team.workflows.get(order.to)
        if offering is None:
            known = ", ".join(self.team.offerings)
            message = f"The team has no agent or workflow '{order.to}'. It has: {known}."
            return Failure(Cause.NOT_FOUND, message)
        if offering.input and (miss := schema_errors(offering.input, order.input)):
            return Failure(Cause.INVALID, f"The input does not fit {order.to}'s schema: {miss}")
        return None


def _check_unfinished(job: Job) -> None:
    if job.root.done:
        raise ShoalError(f"Job {job.id} is over.", Cause.INVALID)
