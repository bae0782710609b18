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
    from shoal.cli.output import print_result
    from shoal.cli.reach import ask

    wanted = {"name": name, "agents": agents or None, "operator": operator, "lifetime": lifetime}
    secret = ask(place, "POST", "/api/tokens", wanted | {"quota": quota})
    print_result(secret, [secret["token"]], as_json)


@tokens.command("list")
@options.place
def list_tokens(place: Place, as_json: bool) -> None:
    """Show each token's name and rights."""
    from shoal.cli.output import print_result
    from shoal.cli.reach import ask

    found = ask(place, "GET", "/api/tokens")
    width = max((len(token["name"]) for token in found), default=0)
    lines = (f"{token['name']:{width}}  {'; '.join(_rights(token))}" for token in found)
    print_result(found, lines, as_json)


@tokens.command()
@click.argument("name")
@options.place
def revoke(place: Place, name: str, as_json: bool) -> None:
    """Revoke a token. Its jobs go on."""
    from urllib.parse import quote

    from shoal.cli.output import print_result
    from shoal.cli.reach import ask

    revoked = ask(place, "DELETE", f"/api/tokens/{quote(name, safe='')}")
    print_result(revoked, [f"Revoked {name}."], as_json)


def _rights(token: dict[str, Any]) -> list[str]:
    agents = "all agents" if token["agents"] is None else ", ".join(token["agents"])
    rights = ["operator" if token["operator"] else agents or "no agents"]
    rights += [f"{most} {it.replace('_', ' ')}" for it, most in token["quota"].items() if most]
    if token["expires"]:
        rights.append(time.strftime("until %Y-%m-%d %H:%M", time.localtime(token["expires"])))
    return rights
