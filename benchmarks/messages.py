"""A2A SendMessage, durable, against the SDK's own server."""

import asyncio

import aiohttp

from benchmarks.doors import a2a_message, rpc, session
from benchmarks.graphs import PAYLOAD
from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import Cluster, Stage, child

MEMORY, SQLITE = "a2a-sdk in memory", "a2a-sdk on SQLite"
SEND = Row("A2A SendMessage", "requests/s", [Target(2, (MEMORY,)), Target(15, (SQLITE,))])
ROWS = [SEND]


async def send_messages(url: str, token: str, count: int, connections: int) -> None:
    left = iter(range(count))

    async def connection(http: aiohttp.ClientSession) -> None:
        for _ in left:
            call = rpc("SendMessage", message=a2a_message({"text": PAYLOAD}))
            async with http.post(url, json=call) as response:
                task = (await response.json())["result"]["task"]
            verify(task["artifacts"][0]["parts"][0]["text"], PAYLOAD)

    async with session(token) as http:
        await asyncio.gather(*(connection(http) for _ in range(connections)))


async def _rate(stage: Stage, url: str, token: str, count: int, repeats: int) -> list[float]:
    await send_messages(url, token, 8, 1)
    took = await seconds(lambda: send_messages(url, token, count, stage.size.connections), repeats)
    return [count / it for it in took]


async def peers(stage: Stage) -> None:
    size = stage.size
    for name, where, share in ((MEMORY, "memory", 2), (SQLITE, stage.scratch / "a2a.db", 8)):
        async with stage.attempt(name):
            with child("benchmarks.peers.a2a_server", str(where)) as url:
                count = size.messages // share
                SEND.samples[name] = await _rate(stage, url, "", count, size.peer_repeats)


async def shoal(stage: Stage, cluster: Cluster) -> None:
    url, size = f"{cluster.url}/agents/step/", stage.size
    async with stage.attempt("SendMessage"):
        SEND.samples[SHOAL] = await _rate(stage, url, cluster.token, size.messages, size.repeats)
