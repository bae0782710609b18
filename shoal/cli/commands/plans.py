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
    from shoal.cli.output import print_result
    from shoal.cli.reach import reach

    kept = reach(place, lambda client: client.plans())
    lines = []
    for plan in kept:
        lines.append(f"{plan.id}  {' '.join(plan.request.split())[:80]}")
        lines += [f"  {step.name} ({step.agent}): {step.task}" for step in plan.outline.steps]
    print_result(kept, lines, as_json)


@plans.command()
@click.argument("plan")
@click.argument("name")
@options.place
def promote(place: Place, plan: str, name: str, as_json: bool) -> None:
    """Add a plan to team.yaml, as the workflow NAME."""
    from shoal.cli.output import print_result
    from shoal.cli.promotion import add_workflow
    from shoal.cli.reach import reach

    kept = {it.id: it for it in reach(place, lambda client: client.plans())}
    if plan not in kept:
        raise click.BadParameter(f"there is no plan {plan}", param_hint="PLAN")
    file = add_workflow(place.team, name, kept[plan])
    print_result({"workflow": name, "file": file}, [f"Added workflow {name} to {file}."], as_json)
