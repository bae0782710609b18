"""The five ways into a team, with the same methods as far as each goes.

A2A, REST and MCP are spoken by hand, so that little of the cost is the caller's.
"""

import asyncio
import base64
import json
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.stage import Cluster, command

AT_ONCE = 32
Files = dict[str, bytes]


def session(token: str) -> aiohttp.ClientSession:
    headers = {"A2A-Version": "1.0", "Authorization": f"Bearer {token}"}
    # The server closes a connection that is idle for 5 s, and a request could meet that moment.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    return aiohttp.ClientSession(headers=headers, connector=connector, raise_for_status=True)


def rpc(method: str, **params) -> dict:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def a2a_message(*parts: dict, **fields) -> dict:
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts, **fields}


async def each(work: Callable[..., Awaitable], items: Iterable) -> list:
    room = asyncio.Semaphore(AT_ONCE)

    async def one(item):
        async with room:
            return await work(item)

    return await asyncio.gather(*map(one, items))


@dataclass
class Door:
    """`run` gives a job's output, and `copy` the files that it wrote. `follow` gives the output
    from a stream, and calls `opened` on the way. `approve` answers a job's one question.
    """

    cluster: Cluster
    http: aiohttp.ClientSession

    def __str__(self) -> str:
        return type(self).__name__

    async def run_all(self, to: str, texts: list[str]) -> list:
        return await each(lambda text: self.run(to, text), texts)

    async def _post(self, path: str, body: dict, **options) -> bytes:
        async with self.http.post(self.cluster.url + path, json=body, **options) as response:
            return await response.read()

    async def _frames(self, method: str, path: str, body: dict | None = None) -> AsyncIterator:
        async with self.http.request(method, self.cluster.url + path, json=body) as response:
            async for line in response.content:
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])


class Client(Door):
    def __str__(self) -> str:
        return "the client"

    async def run_all(self, to, texts):
        return await self.cluster.client.map(texts, to=to)

    async def follow(self, to, text, opened):
        async for event in (await self.cluster.client.submit(text, to=to)).events():
            if event.kind == "submitted":
                opened()
            elif event.kind == "finished":
                output = event.value
        return output

    async def approve(self, job):
        await self.cluster.client.job(job).approve()

    async def copy(self, to, text, files):
        job = await self.cluster.client.submit(text, to=to, files=files)
        await job.result()
        return await job.files()


class CLI(Door):
    def __str__(self) -> str:
        return "the CLI"

    async def run_all(self, to, texts):
        with tempfile.TemporaryDirectory() as folder:
            batch, results = Path(folder, "batch.jsonl"), Path(folder, "results.jsonl")
            batch.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
            await self._shoal("submit", "--batch", batch, "--results", results, "--to", to)
            return [json.loads(line)["output"] for line in results.read_text().splitlines()]

    async def follow(self, to, text, opened):
        job = await self.cluster.client.submit(text, to=to)
        opened()
        return (await self._shoal("watch", job.id)).strip()

    async def approve(self, job):
        await self._shoal("answer", job, "--approve", "--detach")

    async def copy(self, to, text, files):
        with tempfile.TemporaryDirectory() as folder:
            given, out = Path(folder, "in"), Path(folder, "out")
            given.mkdir()
            for path, content in files.items():
                Path(folder, path).write_bytes(content)
            job = await self._shoal("submit", text, "--to", to, "--file", given)
            await self._shoal("watch", job.strip(), "--out", out)
            return {str(it.relative_to(out)): it.read_bytes() for it in out.rglob("*.txt")}

    async def _shoal(self, *arguments):
        env = {"SHOAL_URL": self.cluster.url, "SHOAL_TOKEN": self.cluster.token}
        return await command("shoal", *arguments, env=env)


class A2A(Door):
    async def run(self, to, text):
        return (await self._send(to, {"text": text}))["artifacts"][0]["parts"][0]["text"]

    async def follow(self, to, text, opened):
        call = rpc("SendStreamingMessage", message=a2a_message({"text": text}))
        async for frame in self._frames("POST", f"/agents/{to}/", call):
            if task := frame["result"].get("task"):
                artifacts = task.get("artifacts", [])
                opened()
            elif update := frame["result"].get("artifactUpdate"):
                artifacts.append(update["artifact"])
        return artifacts[0]["parts"][0]["text"]

    async def approve(self, job):
        await self._send(None, {"data": {"action": "approve"}}, taskId=job)

    async def copy(self, to, text, files):
        parts = (
            {"filename": path, "raw": base64.b64encode(it).decode()} for path, it in files.items()
        )
        _, *written = (await self._send(to, {"text": text}, *parts))["artifacts"]
        return {it["name"]: base64.b64decode(it["parts"][0]["raw"]) for it in written}

    async def _send(self, to, *parts, **fields):
        call = rpc("SendMessage", message=a2a_message(*parts, **fields))
        return json.loads(await self._post(f"/agents/{to}/" if to else "/", call))["result"]["task"]


class REST(Door):
    async def run(self, to, text):
        return await self._output(await self._submit(to=to, text=text))

    async def follow(self, to, text, opened):
        job = await self._submit(to=to, text=text)
        async for event in self._frames("GET", f"/api/jobs/{job}/events"):
            if event["kind"] == "submitted":
                opened()
            elif event["kind"] == "finished":
                output = event["value"]
        return output

    async def approve(self, job):
        await self._post(f"/api/jobs/{job}/answers", {"action": "approve"})

    async def copy(self, to, text, files):
        given = {path: {"text": content.decode()} for path, content in files.items()}
        job = await self._submit(to=to, text=text, files=given)
        paths = (await self._output(job)).split()

        async def download(path):
            async with self.http.get(f"{self.cluster.url}/api/jobs/{job}/files/{path}") as response:
                return path, await response.read()

        return dict(await each(download, paths))

    async def _submit(self, **submission):
        return json.loads(await self._post("/api/jobs", submission))["id"]

    async def _output(self, job):
        return json.loads(await self._post("/api/waits", {"jobs": [job]}))[job]["job"]["output"]


class MCP(Door):
    HEADERS = {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-11-25",
    }

    async def run(self, to, text):
        call = rpc("tools/call", name=to, arguments={"text": text, "wait": 3600})
        lines = (await self._post("/mcp", call, headers=self.HEADERS)).splitlines()
        *_, last = (line[5:] for line in lines if line.startswith(b"data:"))
        return json.loads(last)["result"]["structuredContent"]["output"]

    async def follow(self, to, text, opened):
        opened()  # the call is the stream
        return await self.run(to, text)


@asynccontextmanager
async def doors_of(cluster: Cluster) -> AsyncIterator[dict[type[Door], Door]]:
    async with session(cluster.token) as http:
        yield {kind: kind(cluster, http) for kind in (Client, CLI, A2A, REST, MCP)}
