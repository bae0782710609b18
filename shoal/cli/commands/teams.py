"""Commands that take a team."""

import sys
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoal.cli import options
from shoal.cli.options import Place

if TYPE_CHECKING:
    from shoal.client import Client

address = click.option("--address", help="A Ray cluster: auto, HEAD:6379 or ray://HEAD:10001.")


@click.command()
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.option("--example", metavar="NAME", default="starter", help="The example team to copy.")
@options.model
def init(folder: Path, example: str, model: str | None) -> None:
    """Write a starter team."""
    from shoal.cli.scaffold import write_team

    if model is None and sys.stdin.isatty() and sys.stderr.isatty():
        click.echo("`local` needs no key, and downloads 6 GB once.", err=True)
        model = click.prompt("Model (local, openai:NAME or anthropic:NAME)", "local", err=True)
    hint = write_team(folder, example, model or "local")
    click.echo(f"Wrote {folder / 'team.yaml'}. Try it:\n  {hint}")


@click.command()
@options.team
@options.model
def check(team: Path, model: str | None) -> None:
    """Validate a team, and try its models, MCP servers and skills."""
    import asyncio

    from shoal.actors.spec.loading import load_team
    from shoal.cli.checkup import check_team

    if not asyncio.run(check_team(load_team(team, model=model))):
        sys.exit(1)


@click.command()
@options.team
@click.argument("text", default="")
@options.request
@options.model
@options.state
@address
@options.out
@options.as_json
def run(
    team: Path,
    text: str,
    model: str | None,
    state: Path | None,
    address: str | None,
    out: Path | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Run one job, with live progress."""
    from shoal.cli.follow import finish
    from shoal.cli.reach import check_runnable, reach
    from shoal.cli.serving import visiting

    message_id = uuid.uuid4().hex

    async def submit(client: "Client") -> str:
        return (await client.submit(text, message_id=message_id, **request)).id

    with visiting(Place(team, state, model=model), address) as place:
        check_runnable(place)
        # On disk first, so that a wrong name or input is refused before Ray starts.
        finish(place, reach(place, submit), as_json=as_json, out=out)


@click.command()
@options.team
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=options.PORT, default=8000, show_default=True, help="0 takes any that is free."
)
@options.model
@options.state
@options.store
@address
@click.option("--reload", is_flag=True, help="Update the team at each edit, losing no job.")
@click.option("--no-auth", is_flag=True, help="Ask for no token. Only on a loopback host.")
def serve(
    team: Path, model: str | None, state: Path | None, address: str | None, **choices: Any
) -> None:
    """Serve a team until stopped, and resume its unfinished jobs."""
    from shoal.cli.serving import Serving

    Serving(Place(team, state, model=model), **choices).until_stopped(address)
