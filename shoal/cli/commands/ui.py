"""The way in to the dashboard."""

import click

from shoal.cli import options
from shoal.cli.options import Place


@click.command()
@options.place
def ui(place: Place, as_json: bool) -> None:
    """Print a one-time link that signs in to the dashboard."""
    from shoal.cli.output import print_json
    from shoal.cli.sign_in import new_link, served_url
    from shoal.serve.state_folder import StateFolder

    state = StateFolder.of(place.team, place.state)
    if place.url:
        link = new_link(place.url, state.token_for(place.url))
    else:
        link = new_link(served_url(state), state.token())
    if as_json:
        print_json({"link": link})
    else:
        click.echo(link)
