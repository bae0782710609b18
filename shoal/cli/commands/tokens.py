"""Named tokens."""

import time
from typing import Any

import click

from shoal.cli import options
from shoal.cli.options import Place


@click.group()
def tokens() -> None:
    """Create, list and revoke callers' tokens."""


@tokens.command()
@click.argument("name")
@click.option(
    "--agent", "agents", metavar="NAME", multiple=True, help="One that it may use.  [default: all]"
)
@click.option("--operator", is_flag=True, help="It sees all jobs, approves, and makes tokens.")
@click.option("--jobs", type=int, help="Unfinished jobs at once.")
@click.option("--requests-per-minute", type=int, help="HTTP requests.")
@click.option("--tokens-per-job", type=int, help="Model tokens.")
@click.option("--cost-per-job", type=float, help="In USD.")
@click.option("--lifetime", help="Such as 12h or 90d.  [default: until revoked]")
@options.place
def create(
    place: Place,
    name: str,
    agents: tuple[str, ...],
    operator: bool,
    lifetime: str | None,
    as_json: bool,
    **quota: float | None,
) -> None:
    """Create a token, and print it this once."""
    from shoal.cli.output import print_json

    wanted = {"name": name, "agents": agents or None, "operator": operator, "lifetime": lifetime}
    secret = _request(place, "POST", "/api/tokens", wanted | {"quota": quota})
    if as_json:
        print_json(secret)
    else:
        click.echo(secret["token"])


@tokens.command("list")
@options.place
def list_tokens(place: Place, as_json: bool) -> None:
    """Show each token's name and rights."""
    from shoal.cli.output import print_json, visible

    found = _request(place, "GET", "/api/tokens")
    if as_json:
        return print_json(found)
    width = max((len(token["name"]) for token in found), default=0)
    for token in found:
        click.echo(visible(f"{token['name']:{width}}  {'; '.join(_rights(token))}"))
    return None


@tokens.command()
@click.argument("name")
@options.place
def revoke(place: Place, name: str, as_json: bool) -> None:
    """Revoke a token. Its jobs go on."""
    from urllib.parse import quote

    from shoal.cli.output import print_json, say

    revoked = _request(place, "DELETE", f"/api/tokens/{quote(name, safe='')}")
    if as_json:
        print_json(revoked)
    else:
        say(f"Revoked {name}.")


def _request(place: Place, method: str, path: str, body: object = None) -> Any:
    import json

    from shoal.cli.reach import reach

    return json.loads(reach(place, lambda client: client.wire.request(method, path, body)))


def _rights(token: dict[str, Any]) -> list[str]:
    agents = "all agents" if token["agents"] is None else ", ".join(token["agents"])
    rights = ["operator" if token["operator"] else agents or "no agents"]
    rights += [f"{most} {it.replace('_', ' ')}" for it, most in token["quota"].items() if most]
    if token["expires"]:
        rights.append(time.strftime("until %Y-%m-%d %H:%M", time.localtime(token["expires"])))
    return rights
