"""Submitting one job, or a file of them."""

import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoal.cli import options
from shoal.cli.options import Place

if TYPE_CHECKING:
    from shoal.actors.spec.work import JobStatus
    from shoal.client import Client


@click.command()
@click.argument("text", default="")
@options.request
@click.option(
    "--batch", type=options.SOURCE, help="A job for each row of a CSV or JSON Lines file."
)
@click.option("--results", type=options.PATH, help="For --batch.  [default: FILE.results.jsonl]")
@options.model
@options.place
def submit(
    place: Place, text: str, batch: Path | None, results: Path | None, as_json: bool, **request: Any
) -> None:
    """Submit a job and print its id, or run a batch."""
    from shoal.cli.output import print_result, say
    from shoal.cli.reach import reach

    if results and not batch:
        raise click.UsageError("--results is for --batch.")
    if batch:
        _run_batch(
            place, batch, results or batch.with_suffix(".results.jsonl"), text, request, as_json
        )
        return
    message_id = uuid.uuid4().hex

    async def send(client: "Client") -> "JobStatus":
        return await (await client.submit(text, message_id=message_id, **request)).status()

    status = reach(place, send)
    print_result(status, [status.id], as_json)
    if not place.is_served():
        say(f"The team is not being served. `shoal watch {status.id}{place.as_options()}` runs it.")


def _run_batch(
    place: Place, file: Path, results: Path, text: str, request: dict[str, Any], as_json: bool
) -> None:
    from shoal.cli.batch import BatchRun
    from shoal.cli.batch_file import read_batch
    from shoal.cli.output import print_result
    from shoal.cli.reach import reach

    if request["input"] is not None:
        raise click.UsageError("With --batch, each row gives the input.")
    states = reach(place, BatchRun(read_batch(file), results, text, request).run, runs_jobs=True)
    counts = ", ".join(f"{n} {state}" for state, n in states.items())
    print_result({"results": results, "states": states}, [f"{counts}: {results}"], as_json)
    if set(states) != {"completed"}:
        sys.exit(1)
