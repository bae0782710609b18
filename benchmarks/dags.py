"""Durable DAGs: every step is committed before its dependants start."""

import asyncio
import shutil
from importlib import import_module

from benchmarks import graphs
from benchmarks.graphs import DIAMOND, PAYLOAD
from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.messages import send_messages
from benchmarks.sizes import Size
from benchmarks.stage import LIMIT_S, Cluster, Stage

BEST = ("LangGraph", "DBOS")
CRITICAL_PATH = "the critical path"
DIAMONDS = Row("Diamond jobs, by the Python client", "steps/s", [Target(10, BEST)])
DIAMONDS_A2A = Row("Diamond jobs, one A2A request each", "steps/s", [Target(5, BEST)])
FAN_OUT = Row("Fan-out and a join", "s", [Target(10, BEST)])
CHAIN = Row("Chain", "ms a hop", [Target(1 / 2.5, ("LangGraph",)), Target(5, ("Temporal",))])
UNEVEN = Row("Random DAGs of uneven steps", "x critical path", [Target(1 / 1.05, (CRITICAL_PATH,))])
ROWS = [DIAMONDS, DIAMONDS_A2A, FAN_OUT, CHAIN, UNEVEN]


async def diamonds(run, count: int, repeats: int) -> list[float]:
    async def work():
        verify(await asyncio.gather(*(run(PAYLOAD) for _ in range(count))), [PAYLOAD] * count)

    await run(PAYLOAD)
    return [count * len(DIAMOND) / took for took in await seconds(work, repeats)]


async def _fan_out(run, size: Size, repeats: int) -> list[float]:
    async def work():
        verify(int(await run([PAYLOAD] * size.fan_out)), len(PAYLOAD) * size.fan_out)

    return await seconds(work, repeats)


async def _chain(run, size: Size, repeats: int) -> list[float]:
    async def work():
        verify(await run(PAYLOAD), PAYLOAD)

    return [1000 * took / size.chain for took in await seconds(work, repeats)]


async def _uneven(runs, size: Size) -> list[float]:
    ratios = []
    for run, graph in zip(runs, size.uneven, strict=True):

        async def work(run=run):
            verify(await run(PAYLOAD), PAYLOAD)

        ratios += [took / graphs.critical_path(graph) for took in await seconds(work, 1)]
    return ratios


async def peers(stage: Stage) -> None:
    size, repeats = stage.size, stage.size.peer_repeats
    # DBOS goes last, since it takes over the loop's threads.
    for name in (*(["Temporal"] if shutil.which("temporal") else []), *BEST):
        async with (
            stage.attempt(f"DAGs on {name}", limit_s=2 * LIMIT_S),
            import_module(f"benchmarks.peers.{name.lower()}").runner(stage.scratch) as peer,
        ):
            await peer.graph(DIAMOND)(PAYLOAD)
            CHAIN.samples[name] = await _chain(peer.graph(graphs.chain(size.chain)), size, repeats)
            if name in BEST:
                rates = await diamonds(peer.graph(DIAMOND), size.diamonds, repeats)
                DIAMONDS.samples[name] = DIAMONDS_A2A.samples[name] = rates
                FAN_OUT.samples[name] = await _fan_out(peer.fan_out, size, repeats)
            if name == "LangGraph":
                UNEVEN.samples[name] = await _uneven(map(peer.graph, size.uneven), size)


def workflow(cluster: Cluster, name: str):
    async def run(text, input=None):
        return await (await cluster.client.submit(text, to=name, input=input)).result()

    return run


async def shoal(stage: Stage, cluster: Cluster) -> None:
    size, repeats, count = stage.size, stage.size.repeats, stage.size.diamonds
    async with stage.attempt("diamonds"):
        DIAMONDS.samples[SHOAL] = await diamonds(workflow(cluster, "diamond"), count, repeats)
    async with stage.attempt("diamonds by A2A"):
        url = f"{cluster.url}/agents/diamond/"
        await send_messages(url, cluster.token, 1, 1)
        took = await seconds(lambda: send_messages(url, cluster.token, count, count), repeats)
        DIAMONDS_A2A.samples[SHOAL] = [count * len(DIAMOND) / it for it in took]
    async with stage.attempt("fan-out"):
        fan_out = workflow(cluster, "fan-out")
        FAN_OUT.samples[SHOAL] = await _fan_out(lambda items: fan_out("", items), size, repeats)
    async with stage.attempt("chain"):
        CHAIN.samples[SHOAL] = await _chain(workflow(cluster, "chain"), size, repeats)
    async with stage.attempt("random DAGs"):
        runs = [workflow(cluster, f"uneven-{n}") for n in range(len(size.uneven))]
        UNEVEN.samples = {SHOAL: await _uneven(runs, size), CRITICAL_PATH: [1]}
