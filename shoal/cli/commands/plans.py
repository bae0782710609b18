"""The plans that the team has kept."""

import click

from shoal.cli import options
from shoal.cli.options import Place


@click.group()
def plans() -> None:
    """List the plans that succeeded, or make one a workflow."""


@plans.command("list")
@options.place
def list_plans(place: Place, as_json: bool) -> None:
    """List the plans that succeeded, with their steps."""
    from shoal.cli.output import print_json, visible
    from shoal.cli.reach import reach

    kept = reach(place, lambda client: client.plans())
    if as_json:
        print_json(kept)
        return
    for plan in kept:
        click.echo(visible(f"{plan.id}  {' '.join(plan.request.split())[:80]}"))
        for step in plan.outline.steps:
            click.echo(visible(f"  {step.name} ({step.agent}): {step.task}"))


@plans.command()
@click.argument("plan")
@click.argument("name")
@options.place
def promote(place: Place, plan: str, name: str, as_json: bool) -> None:
    """Add a plan to team.yaml, as the workflow NAME."""
    from shoal.cli.output import print_json
    from shoal.cli.promotion import add_workflow
    from shoal.cli.reach import reach

    kept = {it.id: it for it in reach(place, lambda client: client.plans())}
    if plan not in kept:
        raise click.BadParameter(f"there is no plan {plan}", param_hint="PLAN")
    file = add_workflow(place.team, name, kept[plan])
    if as_json:
        print_json({"workflow": name, "file": file})
    else:
        click.echo(f"Added workflow {name} to {file}.")
