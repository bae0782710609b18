"""What callers and workers are shown of a job."""

from itertools import islice

from shoal.actors.spec.team import LEAD, Agent
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Envelope, JobDetail, JobStatus, Outcome, TaskStatus
from shoal.actors.supervisor.state import Job, Task

TITLE_CHARS = 100
STATUS_QUESTIONS = 50
"""A status is stored and sent at every answer, so it must not grow with the questions."""


def status_of(job: Job) -> JobStatus:
    request, root = job.request, job.root
    return JobStatus(
        request.id,
        request.order.to,
        job.state,
        job.running,
        request.caller,
        request.context_id,
        request.order.text[:TITLE_CHARS],
        job.created,
        job.updated,
        job.seq,
        job.usage,
        list(islice(job.questions.values(), STATUS_QUESTIONS)),
        root.output,
        root.error,
        job.confidence,
    )


def detail_of(job: Job) -> JobDetail:
    status = status_of(job)
    status.questions = list(job.questions.values())
    return JobDetail(
        **vars(status),
        text=job.request.order.text,
        input=job.request.order.input,
        tasks=[_task_status(task) for task in job.root.subtree()],
        effects=job.effects,
    )


def label_of(task: Task) -> str:
    """A step's name, an item's index, or the agent that was called."""
    return task.name if task.parent and task.parent.expanded else task.agent


def _task_status(task: Task) -> TaskStatus:
    return TaskStatus(
        number=task.number,
        parent=task.parent.number if task.parent else None,
        name=label_of(task),
        agent=task.agent,
        state=task.state,
        needs=task.step.needs if task.step else [],
        attempts=task.attempt,
        worker=task.worker,
        started=task.started,
        finished=task.finished,
        usage=task.usage,
        output=task.output,
        error=task.error,
    )


def envelope_of(task: Task, agent: Agent, deadline: float, tokens_left: int) -> Envelope:
    job, request, parent = task.job, task.job.request, task.parent
    step = parent.step if parent and parent.items is not None else task.step
    step = step if step and step.has_patterns else None
    return Envelope(
        task.agent,
        task.order.text,
        task.order.input,
        _needs_of(task, unquoted=not (agent.run or (step and (step.check or step.cache)))),
        _item_of(task),
        request.caller,
        request.message_id,
        request.context_id,
        deadline,
        tokens_left,
        task.order.output or (step and step.output) or agent.output,
        step,
        task.read_only,
        request.allowed,
        request.context_id != request.id and (parent is None or parent.agent == LEAD),
        job.amendments,
        request.hops,
        request.traceparent,
    )


def _needs_of(task: Task, *, unquoted: bool = False) -> dict[str, Json]:
    """The outputs that a task needs. A nested workflow hands its own to its first steps.

    `unquoted` leaves out those that the step's templates draw on, so that a model does not
    read them twice, nor the whole list for each of its items.
    """
    while task.parent and (task.parent.expanded or task.order.rival):
        if (step := task.step) and step.needs:
            siblings = task.parent.children
            hidden = step.quoted_needs if unquoted else ()
            return {name: siblings[name].output for name in step.needs if name not in hidden}
        task = task.parent
    return {}


def _item_of(task: Task) -> Json:
    while task.parent and (task.parent.expanded or task.order.rival):
        if task.parent.items is not None:
            return task.parent.items[int(task.name)]
        task = task.parent
    return None


def journal_of(task: Task) -> dict[str, Outcome | None]:
    """The calls that a replay must make: all but those that left no trace."""
    journal: dict[str, Outcome | None] = {key: None for _, key in task.answers if key}
    for key, entry in task.journal.items():
        if entry.outcome or entry.unknown or key in task.children:
            journal[key] = entry.outcome
    return journal
