"""The team's skills."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoal.cli import options
from shoal.cli.options import Place

if TYPE_CHECKING:
    from shoal.actors.spec.skills import Upload
    from shoal.client import Client

API = "/api/skills"


@click.group()
def skills() -> None:
    """List, search, add, update and test skills."""


@skills.command("list")
@click.argument("name", required=False)
@options.place
def list_skills(place: Place, name: str | None, as_json: bool) -> None:
    """List the skills, or the versions of one."""
    from shoal.cli.output import say

    if name:
        entry = _ask(place, "GET", "/versions", name=name)
        lines = [
            f"{'*' if version == entry['version'] else ' '} {entry['name']}@{version}  {it['note']}"
            for version, it in entry["releases"].items()
        ]
        _show(entry, lines, as_json)
        return
    listing = _ask(place, "GET", "")
    _show(listing, [f"{_label(it)}  {it['description'][:80]}" for it in listing["skills"]], as_json)
    for problem in listing["problems"]:
        say(f"Left out: {problem}")


@skills.command()
@click.argument("query")
@click.option("--limit", type=click.IntRange(1, 50), default=10, show_default=True)
@options.place
def search(place: Place, query: str, limit: int, as_json: bool) -> None:
    """Rank the skills by match, then by how their jobs went."""
    found = _ask(place, "GET", "/search", query=query, limit=limit)
    lines = [
        f"{it['score']:.2f}  {it['name']}  {it['completed']}/{it['jobs']} jobs completed"
        f"  {it['description'][:60]}"
        for it in found
    ]
    _show(found, lines, as_json)


@skills.command()
@click.argument("source")
@click.option("--only", multiple=True, metavar="NAME", help="Just this one of its skills.")
@click.option("--namespace", metavar="NAME", help="[default: that of the folder or repository]")
@options.place
def add(
    place: Place, source: str, only: Sequence[str], namespace: str | None, as_json: bool
) -> None:
    """Add the skills in a folder or at a git URL[#REF], as they are now."""
    from shoal.cli.skillwork import to_add

    _publish(place, to_add(source, only, namespace), as_json)


@skills.command()
@click.argument("names", nargs=-1)
@options.place
def update(place: Place, names: Sequence[str], as_json: bool) -> None:
    """Take new versions from the skills' sources. Jobs that loaded one keep theirs."""
    from shoal.actors.spec.skills import Listing
    from shoal.cli.skillwork import to_update

    listed = Listing.model_validate(_ask(place, "GET", "")).skills
    _publish(place, to_update(place, listed, names), as_json)


@skills.command()
@click.argument("name")
@click.argument("version", required=False)
@options.place
def rollback(place: Place, name: str, version: str | None, as_json: bool) -> None:
    """Go back to the version before, or to any other."""
    entry = _ask(place, "POST", "/rollback", {"name": name, "version": version})
    _show(entry, [_label(entry)], as_json)


@skills.command()
@click.argument("name")
@options.place
def remove(place: Place, name: str, as_json: bool) -> None:
    """Withdraw a skill that was added."""
    entry = _ask(place, "DELETE", "", name=name)
    _show(entry, [f"Removed {entry['name']}."], as_json)


@skills.command()
@click.option("--accept", metavar="ID", help="Apply this one, as a new version.")
@click.option("--reject", metavar="ID", help="Drop this one.")
@options.place
def lessons(place: Place, accept: str | None, reject: str | None, as_json: bool) -> None:
    """Show the changes that agents have proposed, or decide on one."""
    from urllib.parse import quote

    if accept and reject:
        raise click.UsageError("Choose one of --accept and --reject.")
    if id := accept or reject:
        it = _ask(place, "POST", f"/lessons/{quote(id, '')}/{'accept' if accept else 'reject'}")
        _show(it, [f"{it['skill']}@{it['became']}" if accept else f"Rejected {id}."], as_json)
        return
    proposed = _ask(place, "GET", "/lessons")
    lines = [
        f"{it['id']}  {it['skill']}@{it['version']}, by {it['agent']} in job {it['job']}:"
        f" {' '.join(it['reason'].split())}\n{it['diff']}\n"
        for it in proposed
    ]
    _show(proposed, lines, as_json)


@skills.command()
@click.argument("name")
@click.option("--out", type=options.PATH, default="skills", show_default=True, help="Its parent.")
def init(name: str, out: Path) -> None:
    """Write a starter skill."""
    from shoal.cli.skillwork import scaffold

    click.echo(f"Wrote {scaffold(name, out)}. The team finds it with `skills: [{out}]`.")


@skills.command()
@click.argument("names", nargs=-1)
@options.team_here
@click.option("--answers", is_flag=True, help="Also ask the default model, and check `says`.")
@click.option("--trust", is_flag=True, help="Run scripts even where there is no sandbox.")
@options.model
@options.as_json
def test(
    names: Sequence[str], team: Path, answers: bool, trust: bool, model: str | None, as_json: bool
) -> None:
    """Run the cases of the skills in the team's folders."""
    import asyncio

    from shoal.actors.agent.skills.cases import Verdict
    from shoal.actors.spec.loading import load_team
    from shoal.cli.skillwork import examine

    loaded = load_team(team, model=model)

    async def collect() -> list[Verdict]:
        return [it async for it in examine(loaded, names, answers=answers, trusted=trust)]

    verdicts = asyncio.run(collect())
    lines = [
        f"FAIL  {it.skill} {it.case}: {it.fault}" if it.fault else f"ok    {it.skill} {it.case}"
        for it in verdicts
    ]
    _show(verdicts, lines or ["The team has no skills of its own."], as_json)
    if any(it.fault for it in verdicts):
        sys.exit(1)


def _ask(place: Place, method: str, path: str, body: object = None, **parameters: object) -> Any:
    from shoal.cli.reach import ask

    return ask(place, method, API + path, body, **parameters)


def _publish(place: Place, uploads: list["Upload"], as_json: bool) -> None:
    from pydantic_core import from_json

    from shoal.cli.reach import reach

    async def send(client: "Client") -> list[Any]:
        # One a request, so that a large collection stays within the limit on a request's size.
        return [from_json(await client.wire.request("POST", API, it)) for it in uploads]

    entries = reach(place, send)
    _show(entries, [_label(entry) for entry in entries], as_json)


def _label(skill: dict[str, Any]) -> str:
    return f"{skill['name']}@{skill['version']}" if skill["version"] else str(skill["name"])


def _show(value: object, lines: list[str], as_json: bool) -> None:
    from shoal.cli.output import print_result

    print_result(value, lines, as_json)
