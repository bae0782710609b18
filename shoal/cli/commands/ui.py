"""The way in to the dashboard."""

import click

from shoal.cli import options
from shoal.cli.options import Place


@click.command()
@options.place
def ui(place: Place, as_json: bool) -> None:
    """Print a one-time link that signs in to the dashboard."""
    from shoal.cli.output import print_result
    from shoal.cli.sign_in import new_link

    state = place.state_folder()
    if not (url := place.url or ((server := state.server()) and server.url)):
        raise click.ClickException(
            "No team is being served here. Start `shoal serve`, or give --url."
        )
    link = new_link(url, state.token_for(url))
    print_result({"link": link}, [link], as_json)
