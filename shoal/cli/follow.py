"""Following a job: a live tree on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

import click
from rich.console import Console
from rich.live import Live

from shoal.actors.spec import events as ev
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.work import JobState, JobStatus, Question, TaskState
from shoal.actors.supervisor import state
from shoal.actors.supervisor.views import detail_of, label_of
from shoal.cli.options import JsonText, Place
from shoal.cli.output import describe_effect, print_json, report, say, visible
from shoal.cli.reach import reach
from shoal.cli.transfer import write_files
from shoal.cli.tree import tree_of
from shoal.client import Client, Job

Show = Callable[[state.Job, ev.Event], None]


def finish(
    place: Place, job: str, *, as_json: bool, out: Path | None, events_as_json: bool = False
) -> None:
    """Follows a job as far as it can go, serving the team meanwhile if nobody does."""

    async def to_the_end(client: Client) -> JobStatus:
        status = await _follow(client.job(job), events_as_json)
        if status.error:
            for effect in (await client.job(job).detail()).effects:
                say(describe_effect(effect))
        if out and status.state.finished:
            write_files(out, await client.job(job).files())
        return status

    where = place.as_options(out)
    over = reach(place, lambda client: client.job(job).status()).state.finished
    try:
        status = reach(place, to_the_end, runs_jobs=not over)
    except BaseException:
        say(f"The job is kept. `shoal watch {job}{where}` goes on with it.")
        raise
    log = place.state_folder().log
    if status.error and status.error.cause is Cause.FAILED and not place.url and log.exists():
        say(f"What the agents printed, and any traceback, is in {log}")
    report(status, as_json=as_json, where=where)


async def _follow(job: Job, events_as_json: bool) -> JobStatus:
    """Until the job is over, or can go no further without a person who is not at the terminal."""
    prompts = not events_as_json and sys.stdin.isatty() and sys.stderr.isatty()
    folded = None
    while True:
        with _display(events_as_json) as show:
            folded = await _until_stalled(job, folded, show)
        status = await job.status()
        if status.running or not status.settled:
            continue
        if not (status.questions and prompts):
            return status
        try:
            await _prompt(job, status.questions[0])
        except ShoalError as error:
            if error.cause is not Cause.INVALID:
                raise
            say(str(error))


async def _until_stalled(job: Job, folded: state.Job | None, show: Show) -> state.Job | None:
    present = await job.status()
    if folded and folded.seq >= present.cursor and _stalled(folded):
        return folded
    async with aclosing(job.events(folded.seq if folded else 0)) as events:
        async for event in events:
            if isinstance(event, ev.Submitted):
                folded = state.Job.begin(event)
            elif folded and event.seq:
                folded.apply(event)
            assert folded
            show(folded, event)
            if event.seq >= present.cursor and _stalled(folded):
                break
    return folded


def _stalled(job: state.Job) -> bool:
    return not job.running and job.state is not JobState.QUEUED


@contextmanager
def _display(events_as_json: bool) -> Iterator[Show]:
    console = Console(stderr=True)
    if events_as_json:
        yield lambda _, event: print_json(event)
    elif not console.is_terminal:
        yield _print_line
    else:
        seen: list[state.Job] = []

        def remember(job: state.Job, _: ev.Event) -> None:
            seen[:] = [job]

        with Live(
            console=console, get_renderable=lambda: tree_of(detail_of(seen[0])) if seen else ""
        ):
            yield remember


def _print_line(job: state.Job, event: ev.Event) -> None:
    task = job.tasks[event.task]
    path = "/".join(label_of(it) for it in reversed(list(task.lineage())))
    if isinstance(event, ev.Submitted):
        say(f"job {job.id}")
    elif isinstance(event, ev.Started):
        say(f"{path} {'started' if task.attempt == 1 else 'resumed'}")
    elif isinstance(event, ev.Noted) and event.topic == "progress":
        say(f"{path}: {event.value}")
    elif isinstance(event, ev.Finished):
        took = f" in {event.at - task.started:.1f} s" if task.started else ""
        tokens = f", {task.usage.tokens} tokens" if task.usage.tokens else ""
        why = f": {event.error.message}" if event.error and event.state is TaskState.FAILED else ""
        say(f"{path} {event.state}{took}{tokens}{why}")


async def _prompt(job: Job, question: Question) -> None:
    text = visible(question.text)
    if question.kind == "question":
        await job.answer(click.prompt(text, err=True), question=question.id)
        return
    choices = ["approve", "reject"]
    choices += {"approval": ["edit"], "unknown-outcome": ["reply"]}.get(question.kind, [])
    match click.prompt(text, type=click.Choice(choices), err=True):
        case "approve":
            await job.approve(question=question.id)
        case "reject":
            await job.reject(click.prompt("Reason", "", err=True) or None, question=question.id)
        case "edit":
            arguments = click.prompt("Arguments as JSON", type=JsonText(), err=True)
            await job.approve(arguments, question=question.id)
        case "reply":
            await job.answer(click.prompt("Result", err=True), question=question.id)
