"""Looking after a team's store."""

from contextlib import closing
from pathlib import Path

import click

from shoal.cli import options


def _postgres(_: click.Context, __: click.Parameter, url: str) -> str:
    from shoal.actors.supervisor.database import is_postgres

    if not is_postgres(url):
        raise click.BadParameter("it must start with postgresql://")
    return url


_url = click.argument("url", callback=_postgres)


@click.group()
def store() -> None:
    """Back up, restore or move a team's store."""


@store.command()
@click.argument("file", type=options.PATH)
@options.team_here
@options.state
@options.store
def backup(file: Path, team: Path, state: Path | None, store: str | None) -> None:
    """Write the store to FILE, as SQLite. It is safe while the team is served."""
    from shoal.actors.supervisor.copying import back_up
    from shoal.actors.supervisor.database import open_database
    from shoal.serve.state_folder import StateFolder

    with closing(open_database(StateFolder.of(team, state, store).store, create=False)) as source:
        click.echo(f"Backed up {back_up(source, file)} jobs to {file}.")


@store.command()
@click.argument("file", type=options.SOURCE)
@_url
def restore(file: Path, url: str) -> None:
    """Restore a backup into the empty PostgreSQL database at URL."""
    from shoal.actors.supervisor.copying import copy_store
    from shoal.actors.supervisor.database import open_database

    with (
        closing(open_database(str(file), create=False)) as source,
        closing(open_database(url)) as target,
    ):
        _report(copy_store(source, target), target.name)


@store.command()
@_url
@options.team_here
@options.state
def move(url: str, team: Path, state: Path | None) -> None:
    """Move the SQLite store into the empty PostgreSQL database at URL."""
    from shoal.actors.supervisor import copying
    from shoal.actors.supervisor.database import open_database
    from shoal.serve.state_folder import StateFolder

    folder = StateFolder.of(team, state)
    with (
        closing(open_database(str(folder.database), create=False)) as source,
        closing(open_database(url)) as target,
        folder.owned(),
    ):
        _report(copying.move(source, target), target.name)


def _report(jobs: int, target: str) -> None:
    click.echo(f"Copied and verified {jobs} jobs. Serve with --store set to {target}.")
