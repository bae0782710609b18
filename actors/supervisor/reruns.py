"""Running a job again: a retry of what failed, or a fork from one step."""

from dataclasses import replace

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.work import JobState, Request, TaskState
from shoal.actors.supervisor.ledger import Ledger
from shoal.actors.supervisor.state import UNDO_SUFFIX, Job, Task


def check_retry(job: Job) -> None:
    if job.state not in (JobState.FAILED, JobState.CANCELED) or not job.root.done:
        message = f"Only a failed or canceled job can be retried; {job.id} is {job.state}."
        raise ShoalError(message, Cause.INVALID)
    if undone := _undone(job.root):
        message = (
            f"The side effects of step {undone[0]} were undone, so the job cannot go on from its"
            " journal. Fork it from a step instead."
        )
        raise ShoalError(message, Cause.INVALID)


def reopen(ledger: Ledger, task: Task) -> list[Task]:
    """Reopens the task and what failed under it. Returns the workflows among them."""
    ledger.move(task.job, ev.Reopened(task=task.number))
    workflows = [task] if task.expanded else []
    for name, child in task.children.items():
        awaited = task.expanded or task.journal[name].outcome is None
        if awaited and child.state is not TaskState.COMPLETED:
            workflows += reopen(ledger, child)
    return workflows


def fork(job: Job, step: str, new_id: str) -> Request:
    """A request that keeps the outputs of the completed steps that do not depend on `step`."""
    root = job.root
    if not job.state.finished:
        raise ShoalError(f"Job {job.id} is still {job.state}; cancel it first.", Cause.INVALID)
    if root.plan is None or step not in root.plan.steps:
        steps = ", ".join(root.plan.steps) if root.plan else "none, as it is not a workflow"
        raise ShoalError(f"Job {job.id} has no step '{step}'. Its steps: {steps}.", Cause.INVALID)
    steps_run = {name: task for name, task in root.children.items() if name in root.plan.steps}
    stale = root.plan.downstream(step, *(name for name in steps_run if _was_undone(root, name)))
    reuse = {
        name: task.output
        for name, task in steps_run.items()
        if name not in stale and task.state is TaskState.COMPLETED
    }
    redo = [
        effect for name, task in steps_run.items() if name not in reuse for effect in task.effects()
    ]
    inherited = root.order.redo or []
    order = replace(job.request.order, reuse=reuse, redo=[*inherited, *redo])
    return replace(job.request, id=new_id, order=order)


def _was_undone(workflow: Task, step: str) -> bool:
    return step + UNDO_SUFFIX in workflow.children


def _undone(task: Task) -> list[str]:
    return [name for under in task.subtree() for name in under.children if _was_undone(under, name)]
