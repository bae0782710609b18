"""The command that scores a team on a file of cases."""

import os
import sys
from pathlib import Path

import click

from shoal.cli import options


@click.command("eval")
@click.argument("team")
@click.argument("cases", type=options.PATH)
@click.option("--against", help="The trial side: another team's file or folder, or an A2A URL.")
@click.option("--allow-effects", is_flag=True, help="Let the trial side have side effects.")
@options.model
@click.option("--against-model", metavar="MODEL", help="The trial side's default model.")
@click.option(
    "--concurrent",
    type=click.IntRange(1, 1000),
    default=4,
    show_default=True,
    help="Cases at once.",
)
@click.option("--timeout", default="10m", show_default=True, help="For each case.")
@click.option("--state", type=options.PATH, help="Keep the jobs and logs under this folder.")
@options.as_json
def evaluate(
    team: str,
    cases: Path,
    against: str | None,
    allow_effects: bool,
    model: str | None,
    against_model: str | None,
    concurrent: int,
    timeout: str,
    state: Path | None,
    as_json: bool,
) -> None:
    """Run a file of cases, and report pass rate, cost and latency."""
    import asyncio
    import tempfile

    from pydantic import TypeAdapter, ValidationError

    from shoal.actors.spec.base import Seconds
    from shoal.cli.output import print_json, say
    from shoal.cli.scorecard import scorecard
    from shoal.evals.cases import read_cases
    from shoal.evals.evaluation import Evaluation
    from shoal.evals.hosting import Target
    from shoal.serve.state_folder import StateFolder

    if allow_effects and not (against or against_model):
        raise click.UsageError("--allow-effects is for the trial side, which --against names.")
    try:
        seconds: float = TypeAdapter(Seconds).validate_python(timeout)
    except ValidationError:
        raise click.UsageError("Write --timeout as a duration such as 30s or 5m.") from None
    evaluation = Evaluation(read_cases(cases), cases.parent, concurrent, seconds, say)
    with tempfile.TemporaryDirectory(prefix="shoal-eval-") as scratch:
        kept = (state or Path(scratch)).resolve()
        token = os.environ.get("SHOAL_TOKEN") or StateFolder.of(Path.cwd()).token_for(team)
        targets = {"team": Target(team, kept / "team", False, model, token)}
        if against or against_model:
            token = os.environ.get("SHOAL_AGAINST_TOKEN")
            targets["trial"] = Target(
                against or team, kept / "trial", not allow_effects, against_model, token
            )
        report = asyncio.run(evaluation.run(targets))
    if as_json:
        print_json(report)
    else:
        click.echo(scorecard(report))
    if "trial" in targets and not allow_effects:
        say(
            "The trial side was read-only, but for what its own Python does outside `task.*` calls."
        )
    if any(side.passed < side.cases for side in report.sides.values()):
        sys.exit(1)
