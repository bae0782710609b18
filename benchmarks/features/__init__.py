"""Each feature at a usual size and at ten times that: does the cost of a unit grow?"""

import math
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import psycopg

from benchmarks.doors import Door, doors_of
from benchmarks.features.catalogue import FEATURES, Feature, traced_features
from benchmarks.measure import SHOAL, Processes, Row, Target, costs
from benchmarks.stage import Stage, cluster_of
from tests.harness import Served
from tests.postgres import Postgres
from tests.receivers import Receiver

ROWS: list[Row] = []
TEAM = Path(__file__).with_name("team")
USUAL = "at a tenth"
FLAT = [Target(1 / 1.25, (USUAL,))]


@dataclass
class Store:
    name: str
    options: tuple[str, ...] = ()
    processes: Processes = list


async def alone(stage: Stage) -> None:
    for name in stage.stores:
        async with stage.attempt(f"features on {name}", limit_s=None):
            with _store(name) as store:
                await _measure_all(stage, store, FEATURES, {})
            with _store(name) as store, Receiver() as receiver:
                # By default the last spans would wait for 5 s.
                env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
                await _measure_all(stage, store, traced_features(receiver), env)


@contextmanager
def _store(name: str) -> Iterator[Store]:
    if name == "SQLite":
        yield Store(name)
        return
    postgres = Postgres()
    postgres.start()
    try:
        with psycopg.connect(url := postgres.new_database()) as connection:
            server = psutil.Process(connection.info.backend_pid).parent()
        yield Store(name, ("--store", url), lambda: [server, *server.children()])
    finally:
        postgres.remove()


async def _measure_all(stage: Stage, store: Store, features: list[Feature], env: dict) -> None:
    folder = tempfile.mkdtemp(prefix="features-", dir=stage.scratch)
    served = Served(shutil.copytree(TEAM, folder, dirs_exist_ok=True), *store.options, env=env)
    async with cluster_of(served) as cluster, doors_of(cluster) as doors:
        for feature in features:
            for door in map(doors.get, feature.doors):
                title = f"{feature.title}, by {door}, on {store.name}"
                async with stage.attempt(title):
                    ROWS.append(await _measure(title, stage, store, feature, door))


async def _measure(title: str, stage: Stage, store: Store, feature: Feature, door: Door) -> Row:
    def processes() -> list[psutil.Process]:
        return [*door.cluster.processes, *store.processes()]

    usual = math.ceil(feature.usual * stage.size.features)
    row, notes = Row(title, f"CPU ms per {feature.unit}", FLAT), []
    await feature.work(door, 1)
    for name, count in ((USUAL, usual), (SHOAL, 10 * usual)):
        spent = await costs(partial(feature.work, door, count), stage.size.peer_repeats, processes)
        row.samples[name] = [1000 * it.cpu_seconds / count for it in spent]
        notes.append(f"{count:,} in {statistics.median(it.seconds for it in spent):.2f} s")
    row.note = "; ".join(notes)
    return row
