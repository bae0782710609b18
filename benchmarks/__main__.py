"""Runs Shoal and its peers side by side.

A benchmark is a module with `ROWS` and some of three phases: `shoal` on a team that they share,
`alone` on teams of its own, and `peers`.
"""

import os
import shutil
import sys
import tempfile
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

import click
import uvloop

from benchmarks import report, sizes
from benchmarks.stage import STORES, Stage, child, cluster_of, deployed, team_in, write_team

# `crowd` goes first, while the processes' memory is still at its lowest.
USUAL = ("crowd", "dags", "turns", "messages", "cold")
NAMES = (*USUAL, "features", "history", "soak", "scaling", "chaos")
BY_URL = ("crowd", "dags", "messages")
"""The others watch the team's processes, or start and stop them."""


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*NAMES, "all"]))
@click.option("--tiny", is_flag=True, help="Only show that everything still runs.")
@click.option("--size", "changes", multiple=True, metavar="NAME=NUMBER", help="See sizes.py.")
@click.option("--no-peers", is_flag=True, help="Measure Shoal alone.")
@click.option(
    "--store",
    "stores",
    multiple=True,
    type=click.Choice(STORES, case_sensitive=False),
    default=STORES,
    help="For features.  [default: both]",
)
@click.option("--url", help="A deployed copy of the team; its token is SHOAL_TOKEN.")
@click.option("--write-team", "folder", type=Path, help="Write the team here to deploy, and stop.")
@click.option("--out", type=Path, default="benchmarks/results", show_default=True)
def main(names, tiny, changes, no_peers, stores, url, folder, out):
    """By default: crowd, dags, turns, messages and cold."""
    size = resized(sizes.TINY if tiny else sizes.FULL, changes)
    if folder:
        write_team(folder, size)
        return
    if url and not (set(names) <= set(BY_URL) and os.environ.get("SHOAL_TOKEN")):
        raise click.UsageError(f"--url needs SHOAL_TOKEN, and runs only {', '.join(BY_URL)}.")
    wanted = NAMES if "all" in names else names or (BY_URL if url else USUAL)
    chosen = [import_module(f"benchmarks.{name}") for name in NAMES if name in wanted]
    scratch = Path(tempfile.mkdtemp(prefix="shoal-bench-"))
    with child("benchmarks.stage") as model_url:
        stage = Stage(size, scratch, model_url, stores)
        results = report.Results(out / ("-".join(names) or "results"), chosen, stage)
        try:
            run(stage, chosen, url, results.save, with_peers=not no_peers)
        finally:
            click.echo(results.save())
            results.draw()
    if stage.failures:
        sys.exit(f"{len(stage.failures)} failed. The stores and the logs are in {scratch}.")
    shutil.rmtree(scratch)


def resized(size, changes):
    known = asdict(size)
    for change in changes:
        name, _, number = change.partition("=")
        try:
            size = replace(size, **{name: type(known[name])(number)})
        except (KeyError, ValueError):
            message = f"'{change}' is not NAME=NUMBER. The names: {', '.join(known)}."
            raise click.BadParameter(message, param_hint="--size") from None
    return size


def run(stage, chosen, url, save, *, with_peers):
    def having(phase):
        return [module for module in chosen if hasattr(module, phase)]

    async def perform(module, phase, *arguments):
        async with stage.attempt(f"{module.__name__}.{phase}", limit_s=None):
            await getattr(module, phase)(stage, *arguments)
        save()

    async def share_a_team():
        async with stage.attempt("the shared team", limit_s=None):
            team = deployed(url) if url else cluster_of(team_in(stage, "team"))
            async with team as cluster:
                for module in having("shoal"):
                    await perform(module, "shoal", cluster)

    if having("shoal"):
        uvloop.run(share_a_team())
    # Each has the machine to itself, and a loop too: DBOS takes over its loop's threads.
    for phase in ("alone", "peers") if with_peers else ("alone",):
        for module in having(phase):
            uvloop.run(perform(module, phase))


if __name__ == "__main__":
    main()
