"""Runs Shoal and its peers side by side. A module may have `peers`, `shoal` and `alone`."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import click
import uvloop

import shoal
from benchmarks import cold, crowd, dags, history, messages, report, sizes, soak, turns
from benchmarks.measure import SHOAL
from benchmarks.stage import Cluster, Stage, child, cluster_of, team_in, write_team

# `crowd` goes first, while the processes' memory is still at its lowest.
BENCHMARKS = {
    it.__name__.rpartition(".")[2]: it for it in (crowd, dags, turns, messages, cold, history, soak)
}
SLOW = ("history", "soak")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*BENCHMARKS, "all"]))
@click.option("--tiny", is_flag=True, help="Only show that everything still runs.")
@click.option("--repeats", type=click.IntRange(1), help="Samples of each peer.  [default: 3]")
@click.option("--no-peers", is_flag=True, help="Measure Shoal alone.")
@click.option("--url", help="A deployed copy of the team; its token is SHOAL_TOKEN.")
@click.option("--write-team", "folder", type=Path, help="Write the team here to deploy, and stop.")
@click.option("--out", type=Path, default="benchmarks/results", show_default=True)
def main(names, tiny, repeats, no_peers, url, folder, out):
    """By default, all but history and soak."""
    size = sizes.TINY if tiny else sizes.FULL
    size = replace(size, peer_repeats=repeats or size.peer_repeats)
    if folder:
        write_team(folder, size)
        return
    wanted = BENCHMARKS if "all" in names else names or BENCHMARKS.keys() - SLOW
    chosen = [module for name, module in BENCHMARKS.items() if name in wanted]
    try:
        with tempfile.TemporaryDirectory() as scratch, child("benchmarks.stage") as model_url:
            stage = Stage(size, Path(scratch), model_url)
            uvloop.run(run_shoal(stage, chosen, url))
            # Each has the machine to itself, and a loop too: DBOS takes over its loop's threads.
            for module in [] if no_peers else chosen:
                uvloop.run(phase("peers", [module], stage))
    finally:
        if rows := [row for module in chosen for row in module.ROWS if SHOAL in row.samples]:
            click.echo(report.write(rows, out))


async def phase(name, modules, *arguments):
    for module in modules:
        if hasattr(module, name):
            click.echo(f"{time.strftime('%X')} {module.__name__}: {name}", err=True)
            await getattr(module, name)(*arguments)


async def run_shoal(stage, chosen, url):
    if url:
        async with shoal.connect(url) as client:
            cluster = Cluster(url.rstrip("/"), os.environ["SHOAL_TOKEN"], client, None)
            await phase("shoal", chosen, stage, cluster)
        return
    if any(hasattr(module, "shoal") for module in chosen):
        async with cluster_of(team_in(stage, "team")) as cluster:
            await phase("shoal", chosen, stage, cluster)
    await phase("alone", chosen, stage)


if __name__ == "__main__":
    main()
