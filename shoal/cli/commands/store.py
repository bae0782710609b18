"""Looking after a team's store."""

from contextlib import closing
from pathlib import Path

import click

from shoal.cli import options

_team = click.option("--team", type=options.PATH, default=".", help="The team's folder.")


@click.group()
def store() -> None:
    """Backs up a team's store, or moves it to PostgreSQL."""


@store.command()
@click.argument("file", type=options.PATH)
@_team
@options.state
@click.option("--store", "url", help="A postgresql:// URL, in place of SQLite.  [env: SHOAL_STORE]")
def backup(file: Path, team: Path, state: Path | None, url: str | None) -> None:
    """Writes the store to FILE, a SQLite store. It is safe while the team is served."""
    from shoal.actors.supervisor.copying import back_up
    from shoal.actors.supervisor.database import open_database
    from shoal.serve.state_folder import StateFolder

    with closing(open_database(StateFolder.of(team, state, url).store, create=False)) as source:
        click.echo(f"Backed up {back_up(source, file)} jobs to {file}.")


@store.command()
@click.argument("url")
@_team
@options.state
@click.option("--from", "file", type=options.SOURCE, help="A backup to restore instead.")
def copy(url: str, team: Path, state: Path | None, file: Path | None) -> None:
    """Copies the team's SQLite store into the empty PostgreSQL database at URL."""
    from shoal.actors.supervisor.copying import copy_store, move
    from shoal.actors.supervisor.database import is_postgres, open_database
    from shoal.serve.state_folder import StateFolder

    if not is_postgres(url):
        raise click.BadParameter("it must start with postgresql://", param_hint="URL")
    folder = StateFolder.of(team, state)
    with (
        closing(open_database(str(file or folder.database), create=False)) as source,
        closing(open_database(url)) as target,
    ):
        if file:
            jobs = copy_store(source, target)
        else:
            with folder.owned():
                jobs = move(source, target)
        click.echo(f"Copied and verified {jobs} jobs. Serve with --store set to {target.name}.")
