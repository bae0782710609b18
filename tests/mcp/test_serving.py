"""A team as an MCP server."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import httpx
import httpx2
import mcp
import mcp_types
import psutil
import pytest
from mcp.client.streamable_http import streamable_http_client

from tests.harness import SHOAL, until
from tests.mcp.opening import is_running

pytestmark = pytest.mark.full


@asynccontextmanager
async def mcp_client(shed, way, headers=None, **options):
    if way == "stdio":
        target = mcp.StdioServerParameters(
            command=SHOAL[0], args=[*SHOAL[1:], "mcp", str(shed.folder)], env=os.environ | shed.env
        )
        async with mcp.Client(target, **options) as client:
            yield client
        return
    async with (
        httpx2.AsyncClient(headers=headers or shed.headers, trust_env=False, timeout=None) as http,
        mcp.Client(
            streamable_http_client(f"{shed.url}/mcp", http_client=http), **options
        ) as client,
    ):
        yield client


@pytest.mark.parametrize(("way", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "auto")])
async def test_the_official_client_runs_a_workflow_and_long_jobs(shed, way, mode):
    async with mcp_client(shed, way, mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names[:5] == ["hand", "clerk", "seeker", "stranded", "sums"]
        summed = await client.call_tool("sums", {"input": {"a": 1, "b": 2}})
        assert (summed.content[0].text, summed.structured_content["output"]) == ("6", 6)
        wrong = await client.call_tool("sums", {"input": {"a": "one"}})
        assert wrong.is_error and "integer" in wrong.content[0].text

        long = {"text": "web.work", "input": {"steps": 600, "pause": 0.1}, "wait": 0}
        handle = {"job": (await client.call_tool("hand", long)).structured_content["job"]}
        heard = asyncio.Event()

        async def hear(progress, total, message):
            if message.startswith("web.work: "):
                heard.set()

        waiting = asyncio.create_task(client.call_tool("job_wait", handle, progress_callback=hear))
        await until(heard.is_set)
        await client.call_tool("job_cancel", handle)
        assert (await waiting).structured_content["state"] == "canceled"

        asked = (await client.call_tool("hand", {"text": "ask"})).structured_content
        reply = {"job": asked["job"], "question": asked["questions"][0]["id"], "answer": "W1"}
        assert (await client.call_tool("job_answer", reply)).content[0].text == "W1"


async def test_a_client_with_forms_is_asked_questions_and_no_client_approves(shed):
    async def fill(context, params):
        return mcp_types.ElicitResult(action="accept", content={"answer": params.message.upper()})

    async with mcp_client(shed, "http", elicitation_callback=fill) as client:
        assert (await client.call_tool("hand", {"text": "ask"})).content[0].text == "WHICH WEEK?"
        held = (await client.call_tool("hand", {"text": "web.price"})).structured_content
        reply = {"job": held["job"], "question": "q1", "answer": "approve"}
        refused = await client.call_tool("job_answer", reply)
        assert refused.is_error and "An operator decides" in refused.content[0].text
    assert httpx.post(f"{shed.url}/mcp", json={}, trust_env=False).status_code == 401


async def test_a_caller_reaches_only_its_own_tools_and_jobs(team, shed):
    other = await team.submit("ask", to="hand")
    await other.wait()
    wanted = {"name": "partner", "agents": ["sums"]}
    token = json.loads(await team.wire.request("POST", "/api/tokens", wanted))["token"]
    async with mcp_client(shed, "http", {"Authorization": f"Bearer {token}"}) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["sums", "job_wait", "job_answer", "job_cancel"]
        with pytest.raises(mcp.MCPError, match="no tool hand"):
            await client.call_tool("hand", {"text": "ask"})
        for tool in names[1:]:
            more = {"question": "q1", "answer": "W1"} if tool == "job_answer" else {}
            refused = await client.call_tool(tool, {"job": other.id, **more})
            assert refused.is_error and "no job" in refused.content[0].text
    assert (await other.status()).state == "input-required"


async def test_shoal_mcp_starts_a_team_that_nobody_serves(tmp_path):
    (tmp_path / "steps.py").write_text("def shout(task): print('noise'); return task.text.upper()")
    (tmp_path / "team.yaml").write_text("agents: {loud: {description: Shouts., run: steps:shout}}")
    before = set(psutil.Process().children(recursive=True))
    target = mcp.StdioServerParameters(command=SHOAL[0], args=[*SHOAL[1:], "mcp", str(tmp_path)])
    async with mcp.Client(target) as client:
        assert (await client.call_tool("loud", {"text": "hi", "wait": 180})).content[0].text == "HI"
        started = set(psutil.Process().children(recursive=True)) - before
    await until(lambda: not any(is_running(it.pid) for it in started))
