"""CPU for a model turn, against a model server that answers at once. Shoal journals each turn."""

import asyncio
from dataclasses import replace

from benchmarks.measure import SHOAL, Row, Target, costs, verify
from benchmarks.sizes import Size
from benchmarks.stage import ANSWER, LIMIT_S, Cluster, Stage

FRAMEWORKS = ("openai-agents", "pydantic-ai", "deepagents")
HALF = Target(2, FRAMEWORKS)
PLAIN = Row("A model turn", "CPU ms", [HALF, Target(5, ("deepagents",))])
STREAMED = Row("A streamed model turn", "CPU ms", [HALF])
LONG = Row("A model turn in a long task", "CPU ms", [HALF])
ROWS = [PLAIN, STREAMED, LONG]
TOOL_CALLS = 3


async def _measure(name: str, run, size: Size, repeats: int, others=list) -> None:
    async def per_turn(runs: int, calls: int, streamed: bool) -> list[float]:
        room = asyncio.Semaphore(size.at_once)

        async def one():
            async with room:
                verify(await run(f"{calls} 0", streamed), ANSWER)

        verify(await run("1 0", streamed), ANSWER)
        used = await costs(lambda: asyncio.gather(*(one() for _ in range(runs))), repeats, others)
        return [1000 * it.cpu_seconds / (runs * (calls + 1)) for it in used]

    PLAIN.samples[name] = await per_turn(size.runs, TOOL_CALLS, streamed=False)
    STREAMED.samples[name] = await per_turn(size.runs, TOOL_CALLS, streamed=True)
    LONG.samples[name] = await per_turn(size.long_runs, size.long_turns - 1, streamed=False)


async def peers(stage: Stage) -> None:
    from benchmarks.peers import agents

    # They batch nothing across runs, so half as many give the same cost for a turn.
    size = replace(stage.size, runs=stage.size.runs // 2)
    for name in FRAMEWORKS:
        async with stage.attempt(f"turns of {name}", limit_s=2 * LIMIT_S):
            run = agents.FRAMEWORKS[name](stage.model_url)
            await _measure(name, run, size, size.peer_repeats)


async def shoal(stage: Stage, cluster: Cluster) -> None:
    async def run(text: str, streamed: bool):
        job = await cluster.client.submit(text, to="looper")
        if not streamed:
            return await job.result()
        return [event.value async for event in job.events() if event.kind == "finished"][-1]

    async with stage.attempt("turns"):
        await _measure(SHOAL, run, stage.size, stage.size.repeats, lambda: cluster.processes)
