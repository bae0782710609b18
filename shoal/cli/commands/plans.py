"""The plans that the team has kept."""

import click

from shoal.cli import options
from shoal.cli.options import Place


@click.command()
@click.option(
    "--promote", nargs=2, metavar="ID NAME", help="Add this plan to team.yaml as a workflow."
)
@options.place
def plans(place: Place, promote: tuple[str, str] | None, as_json: bool) -> None:
    """List the plans that succeeded, or make one a workflow."""
    from shoal.cli.output import print_json, visible
    from shoal.cli.promotion import add_workflow
    from shoal.cli.reach import reach

    kept = reach(place, lambda client: client.plans())
    if promote:
        id, name = promote
        if (plan := next((it for it in kept if it.id == id), None)) is None:
            raise click.BadParameter(f"there is no plan {id}", param_hint="--promote")
        click.echo(f"Added workflow {name} to {add_workflow(place.team, name, plan)}.")
    elif as_json:
        print_json(kept)
    else:
        for plan in kept:
            click.echo(visible(f"{plan.id}  {' '.join(plan.request.split())[:80]}"))
            for step in plan.outline.steps:
                click.echo(visible(f"  {step.name} ({step.agent}): {step.task}"))
