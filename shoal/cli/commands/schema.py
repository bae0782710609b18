"""The command that gives editors the JSON Schema of team.yaml."""

import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of team.yaml, for editors."""
    from shoal.actors.spec.team_schema import team_schema

    click.echo(json.dumps(team_schema(), indent=1))
