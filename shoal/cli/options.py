"""Options that several commands share."""

import functools
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from shoal.serve.state_folder import StateFolder

Command = Callable[..., None]
PATH = click.Path(path_type=Path)
PORT = click.IntRange(0, 65535)
SOURCE = click.Path(exists=True, path_type=Path)


class JsonText(click.ParamType[Any]):
    name = "JSON"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            self.fail(f"it is not JSON: {error}", param, ctx)


@dataclass(frozen=True)
class Place:
    """Where a team is: at a URL, or else in a folder, served or not."""

    team: Path
    state: Path | None = None
    url: str | None = None
    model: str | None = None

    def state_folder(self) -> "StateFolder":
        from shoal.serve.state_folder import StateFolder

        return StateFolder.of(self.team, self.state)

    def is_served(self) -> bool:
        return bool(self.url or self.state_folder().server())

    def as_options(self, out: Path | None = None) -> str:
        """Those with which another command reaches the same team, each after a space."""
        team = None if self.team == Path() else self.team
        given = {
            "url": self.url,
            "team": team,
            "state": self.state,
            "model": self.model,
            "out": out,
        }
        return "".join(f" --{name} {shlex.quote(str(it))}" for name, it in given.items() if it)


team = click.argument("team", type=PATH)
team_here = click.option(
    "--team", type=PATH, default=".", show_default=True, help="The team's file or folder."
)
state = click.option("--state", type=PATH, help="The state folder.  [default: .shoal by the team]")
store = click.option(
    "--store", metavar="URL", help="PostgreSQL, in place of SQLite.  [env: SHOAL_STORE]"
)
model = click.option("--model", metavar="MODEL", help="The default model, such as openai:NAME.")
out = click.option("--out", type=PATH, help="A folder for the files that the job wrote.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout.")


def _read_files(_: click.Context, __: click.Parameter, paths: tuple[Path, ...]) -> dict[str, bytes]:
    from shoal.cli.transfer import read_files

    return read_files(paths)


def request(command: Command) -> Command:
    """The options that describe a job, named as the client names them."""
    for option in (
        click.option("--priority", type=int, default=0, help="Higher goes first."),
        click.option("--context", "context_id", metavar="ID", help="Continue this conversation."),
        click.option(
            "--file",
            "files",
            type=SOURCE,
            multiple=True,
            callback=_read_files,
            help="A file or folder for the job.",
        ),
        click.option("--input", type=JsonText(), help="The job's input."),
        click.option(
            "--to", metavar="NAME", help="An agent or workflow.  [default: the team decides]"
        ),
    ):
        command = option(command)
    return command


def place(command: Command) -> Command:
    """Gives the command a `Place`, and `as_json`. One that may run jobs adds `model`."""

    @click.option(
        "--url", metavar="URL", envvar="SHOAL_URL", help="A served team.  [env: SHOAL_URL]"
    )
    @team_here
    @state
    @as_json
    @functools.wraps(command)
    def located(
        url: str | None, team: Path, state: Path | None, model: str | None = None, **options: Any
    ) -> None:
        place = Place(team, state, url, model)
        if team == Path() and not (any(team.glob("team.y*ml")) or place.is_served()):
            raise click.UsageError("This folder has no team.yaml. Name one with --team or --url.")
        command(place, **options)

    return located
