"""The command that shows how a team is doing."""

import click

from shoal.cli import options
from shoal.cli.options import Place


@click.command()
@options.place
def stats(place: Place, as_json: bool) -> None:
    """Show load, success rate, latency and cost, for each agent, model and MCP server."""
    from pydantic import TypeAdapter

    from shoal.actors.spec.stats import Stats
    from shoal.cli.output import print_json
    from shoal.cli.reach import reach
    from shoal.cli.tables import print_stats

    body = reach(place, lambda client: client.wire.get("/api/stats"))
    (print_json if as_json else print_stats)(TypeAdapter(Stats).validate_json(body))
