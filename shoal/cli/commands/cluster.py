"""Commands that manage teams on a Ray cluster."""

from pathlib import Path
from typing import Any

import click

from shoal.cli import options

address = click.option(
    "--address",
    envvar="RAY_ADDRESS",
    default="auto",
    show_default=True,
    help="HEAD:6379 on one of the cluster's nodes, or ray://HEAD:10001.  [env: RAY_ADDRESS]",
)


@click.command()
@options.team
@address
@click.option("--host", default="0.0.0.0", show_default=True, help="Unless Serve is running.")
@click.option(
    "--port", type=options.PORT, default=8000, show_default=True, help="Unless Serve is running."
)
@options.model
@click.option("--state", type=options.PATH, help="On the head.  [default: ~/.shoal/NAME/state]")
@options.store
@click.option("--env", "variables", metavar="NAME", multiple=True, help="Pass this variable too.")
@options.as_json
def deploy(team: Path, address: str, host: str, port: int, as_json: bool, **choices: Any) -> None:
    """Leave a team running on a Ray cluster, or update it there."""
    from shoal.cli.output import print_json, say
    from shoal.serve.cluster import connection
    from shoal.serve.cluster.release import Release

    release = Release.of(team, **choices)
    with connection.connected(address) as cluster:
        say(f"Deploying {release.team.name}...")
        deployed = cluster.deploy(release, host, port)
    if as_json:
        print_json({"name": release.team.name, "url": deployed.url, "state": deployed.state.path})
    else:
        click.echo(f"Serving {release.team.name} at {deployed.url}")
        say(f"The token is in {deployed.state.path / 'token'} on the head node")


@click.command()
@address
@options.as_json
def status(address: str, as_json: bool) -> None:
    """Show the teams on a Ray cluster, and their agents' replicas."""
    from shoal.cli.output import print_json, say, visible
    from shoal.serve.cluster import connection

    with connection.connected(address) as cluster:
        teams = cluster.statuses()
    if as_json:
        print_json(teams)
        return
    if not teams:
        say("No team is deployed.")
    for team in teams:
        click.echo(f"{team.name}  {team.version}  {team.status}  {team.url}")
        width = max(map(len, team.agents), default=0)
        for name, it in team.agents.items():
            counts = f"{it.replicas} replicas  {it.running} running  {it.backlog} waiting"
            click.echo(visible(f"  {name:<{width}}  {counts}  {it.problem}".rstrip()))


@click.command()
@click.argument("team")
@address
def down(team: str, address: str) -> None:
    """Take a team off a Ray cluster, by its name or folder. Its jobs stay in its store."""
    from shoal.actors.spec.loading import team_name
    from shoal.cli.output import say
    from shoal.serve.cluster import connection

    path = Path(team)
    name = team_name(path) if path.is_file() or any(path.glob("team.y*ml")) else team
    with connection.connected(address) as cluster:
        cluster.down(name)
    say(f"{name} is down. Deploying it again resumes its jobs.")
