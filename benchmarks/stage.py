"""What the benchmarks run on: a model server in its own process, and a served team."""

import asyncio
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml

import shoal
from benchmarks import graphs
from benchmarks.sizes import Size
from shoal.testing import Answer, ScriptedModel, call
from tests.harness import Served

TEAM = Path(__file__).with_name("team")
ANSWER = " ".join(["word"] * 40)
STORES = ("SQLite", "PostgreSQL")
LIMIT_S = 180
"""For one contender's samples of one row."""


@dataclass
class Stage:
    size: Size
    scratch: Path
    model_url: str
    stores: Sequence[str] = STORES
    failures: list[str] = field(default_factory=list)

    @asynccontextmanager
    async def attempt(self, what: str, limit_s: float | None = LIMIT_S) -> AsyncIterator[None]:
        """A part that fails or hangs is noted, and the run goes on."""
        start = time.monotonic()
        try:
            async with asyncio.timeout(limit_s):
                yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{what}: {error!r:.500}")
        print(f"{time.strftime('%X')} {what}: {time.monotonic() - start:.1f} s", file=sys.stderr)


@dataclass
class Cluster:
    url: str
    token: str
    client: shoal.Client
    served: Served | None
    """None for a deployed cluster, whose processes cannot be seen from here."""

    @property
    def processes(self) -> list[psutil.Process]:
        return self.served.processes() if self.served else []

    def total(self, figure: Callable[[psutil.Process], int]) -> int:
        total = 0
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):  # Ray ends its idle workers
                total += figure(process)
        return total

    def resident_bytes(self) -> int:
        return self.total(lambda process: process.memory_info().rss)


def script(request):
    """The request's text is the number of tool calls, and the seconds that a reply takes."""
    calls, latency = request.text.split()
    if request.turn < int(calls):
        return Answer(calls=[call("lookup", key=str(request.turn))], latency=float(latency))
    return Answer(ANSWER, latency=float(latency))


@contextmanager
def child(*arguments: str) -> Iterator[str]:
    """Runs a module of this package until the block ends, and gives the first line it prints."""
    with subprocess.Popen(
        [sys.executable, "-m", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


async def command(*arguments: object, env: dict[str, str] | None = None) -> str:
    """Runs a module to its end, and gives what it printed."""
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-m", *map(str, arguments)],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=LIMIT_S,
    )
    if done.returncode:
        raise RuntimeError(f"{arguments[:2]} exited with {done.returncode}: {done.stderr[-400:]}")
    return done.stdout


def write_team(folder: Path, size: Size) -> Path:
    shutil.copytree(TEAM, folder)
    named = {"diamond": graphs.DIAMOND, "chain": graphs.chain(size.chain)}
    named |= {f"uneven-{n}": graph for n, graph in enumerate(size.uneven)}
    workflows = {name: graphs.as_workflow(graph) for name, graph in named.items()}
    with (folder / "team.yaml").open("a") as file:
        yaml.safe_dump(
            {"workflows": workflows | {"fan-out": graphs.FAN_OUT}}, file, sort_keys=False
        )
    return folder


def team_in(stage: Stage, name: str, env: dict[str, str] | None = None) -> Served:
    return Served(
        write_team(stage.scratch / name, stage.size),
        env={"MODEL_URL": stage.model_url, **(env or {})},
    )


@asynccontextmanager
async def cluster_of(served: Served) -> AsyncIterator[Cluster]:
    await asyncio.to_thread(served.start)
    try:
        async with served.connect() as client:
            yield Cluster(served.url, served.token, client, served)
    finally:
        served.stop()


@asynccontextmanager
async def deployed(url: str) -> AsyncIterator[Cluster]:
    async with shoal.connect(url) as client:
        yield Cluster(url.rstrip("/"), os.environ["SHOAL_TOKEN"], client, None)


if __name__ == "__main__":
    with ScriptedModel(script, record=False) as model:
        print(model.url, flush=True)
        threading.Event().wait()
