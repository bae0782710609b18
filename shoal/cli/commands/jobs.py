"""Commands that talk to a team about its jobs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoal.cli import options
from shoal.cli.options import Place

if TYPE_CHECKING:
    from shoal.actors.spec.work import JobStatus
    from shoal.cli.reach import Action
    from shoal.client import Client

job_id = click.argument("job")
detach = click.option("--detach", is_flag=True, help="Return at once, and do not follow the job.")


@click.command()
@click.option("--failed", is_flag=True, help="Only jobs that failed.")
@click.option("--waiting", is_flag=True, help="Only jobs that want a person.")
@click.option("--confidence-below", type=click.FloatRange(0, 1), help="Only jobs less sure.")
@click.option("--skill", help="Only jobs that loaded NAMESPACE/NAME[@VERSION].")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@options.place
def jobs(
    place: Place,
    failed: bool,
    waiting: bool,
    confidence_below: float | None,
    skill: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List jobs, newest first."""
    from shoal.cli.output import print_result, say
    from shoal.cli.reach import reach

    if failed and waiting:
        raise click.UsageError("Choose one of --failed and --waiting.")
    if skill is not None and "/" not in skill:
        raise click.UsageError("Give the skill's full name, as `shoal skills list` shows it.")
    called = skill and f"skill:{skill}{'' if '@' in skill else '@'}"
    state = "failed" if failed else "input-required" if waiting else None
    page = reach(
        place,
        lambda client: client.jobs(
            state=state, confidence_below=confidence_below, called=called, limit=limit
        ),
    )
    print_result(page.jobs, map(_line, page.jobs), as_json)
    if not (page.jobs or as_json):
        say("No jobs found.")


@click.command()
@job_id
@click.option("--mermaid", is_flag=True, help="Print the tasks as a Mermaid flowchart.")
@options.place
def show(place: Place, job: str, mermaid: bool, as_json: bool) -> None:
    """Show a job: its tasks, questions, side effects and output."""
    from rich.console import Console

    from shoal.cli import output
    from shoal.cli.mermaid import flowchart_of
    from shoal.cli.reach import reach
    from shoal.cli.tree import tree_of

    if mermaid and as_json:
        raise click.UsageError("Choose one of --mermaid and --json.")
    detail = reach(place, lambda client: client.job(job).detail())
    if as_json:
        output.print_json(detail)
        return
    if mermaid:
        click.echo(flowchart_of(detail))
        return
    Console().print(tree_of(detail))
    for effect in detail.effects:
        click.echo(output.describe_effect(effect))
    for question in detail.questions:
        click.echo(output.visible(output.describe(job, question, place.as_options())))
    if detail.output is not None:
        output.print_value(detail.output)


@click.command()
@job_id
@options.out
@options.model
@options.place
def watch(place: Place, job: str, out: Path | None, as_json: bool) -> None:
    """Follow a job. With --json, print each event as a line."""
    from shoal.cli.follow import finish

    finish(place, job, as_json=as_json, out=out, events_as_json=as_json)


@click.command()
@job_id
@click.argument("text", required=False)
@click.option("--question", "-q", metavar="ID", help="The question's id, if several are open.")
@click.option("--approve", is_flag=True, help="Run or repeat the call, or top up.")
@click.option("--reject", is_flag=True, help="Refuse; TEXT is the reason.")
@click.option(
    "--value", type=options.JsonText(), help="JSON in place of TEXT, or edited arguments."
)
@detach
@options.out
@options.model
@options.place
def answer(
    place: Place,
    job: str,
    text: str | None,
    question: str | None,
    approve: bool,
    reject: bool,
    value: Any,
    detach: bool,
    out: Path | None,
    as_json: bool,
) -> None:
    """Answer a job's question, and follow the job."""
    from shoal.cli.reach import reach
    from shoal.client import Job

    if text is not None and value is not None:
        raise click.UsageError("Give TEXT or --value, not both.")
    if approve and reject:
        raise click.UsageError("Choose one of --approve and --reject.")
    if text is None and value is None and not (approve or reject):
        raise click.UsageError("Give an answer, --approve or --reject.")
    give = Job.approve if approve else Job.reject if reject else Job.answer
    given = value if text is None else text
    status = reach(place, lambda client: give(client.job(job), given, question=question), once=True)
    _go_on(place, status, detach, out, as_json)


@click.command()
@job_id
@click.option(
    "--from", "step", metavar="STEP", help="Fork a new job from this step of the workflow."
)
@detach
@options.out
@options.model
@options.place
def retry(
    place: Place, job: str, step: str | None, detach: bool, out: Path | None, as_json: bool
) -> None:
    """Run again only what failed, and follow the job."""
    from shoal.cli.reach import reach

    async def again(client: "Client") -> "JobStatus":
        old = client.job(job)
        return await ((await old.fork(step)).status() if step else old.retry())

    _go_on(place, reach(place, again, once=True), detach, out, as_json)


@click.command()
@job_id
@click.option("--task", default=0, help="Only this task, by its number in `show --json`.")
@options.place
def cancel(place: Place, job: str, task: int, as_json: bool) -> None:
    """Cancel a job."""
    _change(place, lambda client: client.job(job).cancel(task), as_json)


@click.command()
@job_id
@options.place
def pause(place: Place, job: str, as_json: bool) -> None:
    """Pause a job once its calls in flight have ended."""
    _change(place, lambda client: client.job(job).pause(), as_json)


@click.command()
@job_id
@options.place
def resume(place: Place, job: str, as_json: bool) -> None:
    """Resume a paused job."""
    _change(place, lambda client: client.job(job).resume(), as_json)


@click.command()
@job_id
@click.argument("text")
@options.place
def amend(place: Place, job: str, text: str, as_json: bool) -> None:
    """Send a changed requirement to a job's unfinished work."""
    _change(place, lambda client: client.job(job).amend(text), as_json)


@click.command()
@click.option("--older-than", default="30d", show_default=True, help="Such as 12h or 7d.")
@options.place
def prune(place: Place, older_than: str, as_json: bool) -> None:
    """Delete old finished jobs. Nothing else ever does."""
    from shoal.cli.output import print_result
    from shoal.cli.reach import reach

    count = reach(place, lambda client: client.prune(older_than))
    print_result({"pruned": count}, [f"Deleted {count} job(s)."], as_json)


def _go_on(
    place: Place, status: "JobStatus", detach: bool, out: Path | None, as_json: bool
) -> None:
    from shoal.cli.follow import finish

    if detach:
        _print(status, as_json)
    else:
        finish(place, status.id, as_json=as_json, out=out)


def _change(place: Place, action: "Action[JobStatus]", as_json: bool) -> None:
    from shoal.cli.reach import reach

    _print(reach(place, action, once=True), as_json)


def _print(status: "JobStatus", as_json: bool) -> None:
    from shoal.cli.output import print_result

    print_result(status, [f"{status.id} {status.state}"], as_json)


def _line(job: "JobStatus") -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(job.created))
    return f"{job.id}  {when}  {job.state:<14}  {job.to}  {' '.join(job.title.split())[:50]}"
