"""Running a plan: each step starts the moment its own needs are met."""

from itertools import repeat

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.plan import Plan, Step
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.templates import evaluate, render, render_each
from shoal.actors.spec.values import Json, plain
from shoal.actors.spec.work import TaskState
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.state import UNDO_SUFFIX, Task


class Workflows:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unmet: dict[Task, dict[str, list[str]]] = {}
        """For steps that wait, the needs not yet seen to finish; so a wide join stays linear."""

    def expand(self, task: Task, plan: Plan) -> None:
        self._ledger.record(task.job, ev.Expanded(task=task.number, plan=plan))
        self.advance(task)

    def advance(self, task: Task) -> None:
        """Creates every child that is due and missing."""
        if task.plan:
            for name in task.plan.steps:
                self._start_if_due(task, task.plan, name)
        else:
            self._start_items(task)
        self._finish_if_over(task)

    def child_finished(self, parent: Task, child: Task) -> None:
        if parent.plan:
            for name in parent.plan.dependants.get(child.name, ()):
                self._start_if_due(parent, parent.plan, name)
        self._finish_if_over(parent)

    def forget(self, task: Task) -> None:
        self._unmet.pop(task, None)

    def _start_if_due(self, workflow: Task, plan: Plan, name: str) -> None:
        step, siblings = plan.steps[name], workflow.children
        if name in siblings:
            return
        if step.needs:
            waiting = self._unmet.setdefault(workflow, {})
            if (unmet := waiting.get(name)) is None:
                unmet = waiting[name] = list(step.needs)
            while unmet and unmet[-1] in siblings and siblings[unmet[-1]].done:
                unmet.pop()
            if unmet:
                return
        self._start_step(workflow, name, step)

    def _start_step(self, workflow: Task, name: str, step: Step) -> None:
        ledger, reuse = self._ledger, workflow.order.reuse or {}
        if name in reuse:
            ledger.complete(ledger.create(workflow, name, step.agent), reuse[name])
            return
        if any(workflow.children[need].state is not TaskState.COMPLETED for need in step.needs):
            task = ledger.create(workflow, name, step.agent)
            ledger.move(task.job, ev.Finished(task=task.number, state=TaskState.SKIPPED))
            return
        try:
            self._check_room(workflow, 1)
            scope = _scope(workflow, step)
            if not (evaluate(step.if_, scope) if isinstance(step.if_, str) else step.if_):
                ledger.complete(ledger.create(workflow, name, step.agent), None)
            elif step.each is None:
                ledger.create(workflow, name, step.agent, step.task and render(step.task, scope))
            else:
                items = self._items(workflow, step, scope)
                group = ledger.create(workflow, name, step.agent)
                ledger.record(group.job, ev.Expanded(task=group.number, value=items))
                self.advance(group)
        except ShoalError as error:
            ledger.fail(ledger.create(workflow, name, step.agent), error.failure)

    def _items(self, workflow: Task, step: Step, scope: dict[str, Json]) -> list[Json]:
        items = evaluate(step.each, scope) if isinstance(step.each, str) else step.each
        if not isinstance(items, list):
            kind = type(items).__name__
            raise ShoalError(f"`each` needs a list, and {step.each} is a {kind}.", Cause.INVALID)
        if len(items) > (most := self._ledger.team.limits.fan_out):
            message = f"`each` has {len(items)} items; limits.fan_out allows {most}."
            raise ShoalError(message, Cause.REFUSED)
        self._check_room(workflow, len(items))
        return items

    def _check_room(self, workflow: Task, more: int) -> None:
        if len(workflow.job.tasks) + more > (most := self._ledger.team.limits.tasks_per_job):
            raise ShoalError(f"The job is past limits.tasks_per_job ({most}).", Cause.REFUSED)

    def _start_items(self, group: Task) -> None:
        assert group.parent and group.step and group.items is not None
        ledger, step = self._ledger, group.step
        due = {str(n): item for n, item in enumerate(group.items) if str(n) not in group.children}
        scope = _scope(group.parent, step)
        texts = render_each(step.task, scope, due.values()) if step.task else repeat(step.task)
        for name, text in zip(due, texts, strict=False):
            if isinstance(text, Failure):
                ledger.fail(ledger.create(group, name, step.agent), text)
            else:
                ledger.create(group, name, step.agent, text)

    def _finish_if_over(self, task: Task) -> None:
        expected = len(task.plan.steps if task.plan else task.items or ())
        if task.done or task.open_children or len(task.children) < expected:
            return
        if failed := [child for child in task.children.values() if child.error]:
            failure = _blame(task, failed)
            if not self._undo_next(task, failure):
                self._ledger.fail(task, failure)
        elif task.plan is None:
            self._gather(task, [task.children[str(i)].output for i in range(expected)])
        elif len(names := task.plan.final_steps) > 1:
            self._gather(task, {name: task.children[name].output for name in names})
        else:
            self._deliver(task, task.children[names[0]].output)

    def _gather(self, task: Task, outputs: Json) -> None:
        """Outputs that could each be stored may be too large or too deep together."""
        try:
            plain(outputs)
        except ShoalError as error:
            message = f"The outputs of {task.name} cannot be gathered. {error}"
            self._ledger.fail(task, Failure(Cause.INVALID, message))
        else:
            self._deliver(task, outputs)

    def _deliver(self, task: Task, output: Json) -> None:
        workflow = self._ledger.team.workflows.get(task.agent) if task.plan else None
        if workflow and workflow.output and (miss := schema_errors(workflow.output, output)):
            message = f"The output of {task.agent} does not fit its schema: {miss}"
            self._ledger.fail(task, Failure(Cause.FAILED, message))
        else:
            self._ledger.complete(task, output)

    def _undo_next(self, workflow: Task, failure: Failure) -> bool:
        """Starts one `on_failure` agent, taking the steps in reverse order of their effects."""
        if workflow.plan is None:
            return False
        for effect in reversed(workflow.job.effects):
            lineage = workflow.job.tasks[effect.task].lineage()
            task = next((task for task in lineage if task.parent is workflow), None)
            if not (task and task.step and task.step.on_failure):
                continue
            if (name := task.name + UNDO_SUFFIX) not in workflow.children:
                self._start_undo(workflow, task, name, task.step.on_failure, failure)
                return True
        return False

    def _start_undo(self, workflow: Task, step: Task, name: str, agent: str, why: Failure) -> None:
        ledger = self._ledger
        text = f"Undo the side effects of step {step.name}, as listed in the input."
        try:
            given = plain({"step": step.name, "effects": step.effects(), "error": why.message})
        except ShoalError as error:
            ledger.fail(ledger.create(workflow, name, agent, text), error.failure)
        else:
            ledger.create(workflow, name, agent, text, given)


def _scope(workflow: Task, step: Step) -> dict[str, Json]:
    needs = {name: workflow.children[name].output for name in step.needs}
    return {"text": workflow.order.text, "input": workflow.order.input, "needs": needs}


def _blame(task: Task, failed: list[Task]) -> Failure:
    first = failed[0]
    assert first.error
    noun = "step" if task.plan else "item"
    others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
    cause = Cause.FAILED if first.state is TaskState.CANCELED else first.error.cause
    return Failure(cause, f"{noun} {first.name}{others}: {first.error.message}")
