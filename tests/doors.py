"""Plain HTTP callers, a webhook receiver, and ingress replicas that need no Ray."""

import contextlib
import json
import socket

import httpx
import uvicorn
from aiohttp import web

from shoal.actors.spec.link import Link
from shoal.actors.spec.team import Team
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.switchboard import Switchboard
from shoal.serve.app import build_app
from shoal.serve.gateway import Gateway
from tests.harness import PATIENCE_S, Served, unique


class Visitor(httpx.AsyncClient):
    """Speaks A2A's JSON by hand, as curl would."""

    def __init__(self, url, token=Served.token, agent="script", **options):
        headers = {"A2A-Version": "1.0"} | ({"Authorization": f"Bearer {token}"} if token else {})
        options.setdefault("verify", False)  # plain HTTP; loading authorities takes long
        super().__init__(
            base_url=url, headers=headers, timeout=PATIENCE_S, trust_env=False, **options
        )
        self.path = f"/agents/{agent}/" if agent else "/"

    async def rpc(self, method, **params):
        return await self.post(self.path, json=envelope(method, params))

    async def call(self, method, **params):
        reply = (await self.rpc(method, **params)).json()
        assert "result" in reply, reply
        return reply["result"]

    async def error(self, method, **params):
        return (await self.rpc(method, **params)).json()["error"]

    async def say(self, *parts, waits=True, **fields):
        settings = {"returnImmediately": not waits}
        sent = message(*parts, **fields)
        return (await self.call("SendMessage", message=sent, configuration=settings))["task"]

    async def events(self, method, **params):
        async with self.stream("POST", self.path, json=envelope(method, params)) as response:
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    yield json.loads(line[5:])["result"]

    async def new_token(self, **grant):
        response = await self.post("/api/tokens", json={"name": unique()} | grant)
        assert response.status_code == 201, response.text
        return response.json()["token"]


def envelope(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": unique(), "role": "ROLE_USER", "parts": parts} | fields


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def output_of(task):
    assert state_of(task) == "COMPLETED", task
    [part] = task["artifacts"][0]["parts"]
    return part.get("text", part.get("data"))


def said_in(task):
    return task["status"]["message"]["parts"][0]["text"]


class Site:
    """A web server on loopback that records requests. `answer` gives each one's response."""

    def __init__(self, answer=lambda request: web.Response(), host="127.0.0.1"):
        self.answer = answer
        self.heard = []
        self._socket = socket.create_server((host, 0))
        self.url = f"http://{host}:{self._socket.getsockname()[1]}"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle))
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        body, response = await request.read(), self.answer(request)
        self.heard.append((request.headers, body and json.loads(body), response.status))
        return response

    def states(self):
        return [state_of(body["task"]) for _, body, status in self.heard if status == 200]


class Lobby:
    """A real supervisor and store with no agent replicas: jobs are taken, and none runs."""

    def __init__(self, folder, **http):
        agents = {name: {"description": name, "run": "no:where"} for name in ("script", "other")}
        self.team = Team(name="lobby", agents=agents, http=http, folder=folder)
        self.store = Store(open_database(str(folder / "store.db")))
        self.store.claim()
        self._switchboard = Switchboard(self.team, self.store)

    def app(self, team=None, **options):
        link = Link(unique(), self._switchboard.exchange)
        return build_app(Gateway(team or self.team, link), Served.token, **options)

    @contextlib.asynccontextmanager
    async def ingress(self, **options):
        """One more replica, on a port of its own. Gives an operator who calls it."""
        config = uvicorn.Config(self.app(**options), port=0, log_config=None)
        server = uvicorn.Server(config)
        config.load()
        server.lifespan = config.lifespan_class(config)
        await server.startup()
        port = server.servers[0].sockets[0].getsockname()[1]
        try:
            async with Visitor(f"http://127.0.0.1:{port}") as operator:
                yield operator
        finally:
            server.servers[0].close()
            await server.lifespan.shutdown()
