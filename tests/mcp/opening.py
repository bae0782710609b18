"""MCP servers for tests, reached with no cluster."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from shoal.actors.agent.mcp.servers import McpServers
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.servers import ServerSpec

HERE = Path(__file__).parents[1]
WORKSHOP = {"command": "python", "args": [str(HERE / "servers/workshop.py")]}
VETERAN = {"command": "python", "args": [str(HERE / "servers/veteran.py"), "2025-06-18"]}
PUPPET = {"command": "python", "args": [str(HERE / "servers/puppet.py")]}
ECHO = "import sys; sys.exit(sys.argv)"
TOKEN = "token-of-the-shop"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@asynccontextmanager
async def opened(folder, **entry):
    """One server, named `s`."""
    servers = McpServers({"s": ServerSpec(**entry)}, folder)
    try:
        yield servers
    finally:
        await servers.close()


@asynccontextmanager
async def listening(folder, kind="http", port=0, **env):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, *WORKSHOP["args"], kind, str(port)),
        stdout=subprocess.PIPE,
        cwd=folder,
        env=os.environ | env,
    )
    try:
        yield int(await process.stdout.readline())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def failure(call, cause):
    with pytest.raises(ShoalError) as raised:
        await call
    assert raised.value.cause is cause, str(raised.value)
    return str(raised.value)


async def value(servers, tool, **arguments):
    return (await servers.call_tool("s", tool, arguments)).value


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def calls(folder):
    log = folder / "calls.log"
    return log.read_text().split() if log.exists() else []


def accepting(result, **content):
    asked = json.loads(json.dumps(result.input_required))
    responses = {key: {"action": "accept", "content": content} for key in asked["requests"]}
    return {"state": asked["state"], "responses": responses}


def question(result):
    (request,) = result.input_required["requests"].values()
    return request
