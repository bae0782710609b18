import asyncio
import pickle
import subprocess
import sys

import mcp_types
import pytest
from pydantic import ValidationError

from shoal.actors.spec.chat import Image
from shoal.actors.spec.failure import Cause
from shoal.actors.spec.servers import ServerSpec
from tests.mcp.opening import (
    BEARER,
    PUPPET,
    VETERAN,
    WORKSHOP,
    accepting,
    failure,
    listening,
    opened,
    question,
    value,
)


@pytest.fixture(scope="module", params=["stdio", "http", "sse"])
async def workshop(request, tmp_path_factory, web):
    folder = tmp_path_factory.mktemp("workshop")
    if request.param == "sse":
        async with (
            listening(folder, "sse") as port,
            opened(folder, type="sse", url=f"http://127.0.0.1:{port}/sse") as servers,
        ):
            yield servers
        return
    entry = WORKSHOP if request.param == "stdio" else {"url": f"{web[1]}/mcp", "headers": BEARER}
    async with opened(folder, **entry) as servers:
        yield servers


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"command": "npx", "args": [8080], "env": {"A": True, "B": None}, "x": []}, "stdio"),
        ({"type": "local", "command": ["npx", "-y", "a"], "tools": ["*"]}, "stdio"),
        ({"type": "streamable-http", "url": "https://a.test/mcp", "oauth": {}}, "http"),
        ({"transport": "sse", "url": "https://a.test/sse", "env": None}, "sse"),
        ({"serverUrl": "https://a.test/mcp", "alwaysAllow": []}, "http"),
    ],
)
def test_entries_from_other_tools_load(entry, transport):
    spec = ServerSpec.model_validate(entry)
    assert spec.type == transport
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize(
    "entry",
    [{}, {"command": " "}, {"command": "a", "url": "http://b"}, {"url": "b.test"}, {"type": "sse"}],
)
def test_an_entry_that_leads_nowhere_is_refused(entry):
    with pytest.raises(ValidationError, match=r"`command`|`url`"):
        ServerSpec.model_validate(entry)


def test_types_load_without_the_mcp_library():
    check = "import sys, shoal.actors.agent.mcp.types; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


async def test_tools_are_described(workshop):
    tools = {tool.name: tool for tool in await workshop.list_tools("s")}
    assert tools["add"].description == "Adds two numbers."
    assert tools["add"].parameters["required"] == ["a", "b"]
    assert tools["add"].read_only and not tools["book"].read_only


async def test_concurrent_calls_get_their_own_results(workshop):
    sums = await asyncio.gather(*(value(workshop, "add", a=n, b=1) for n in range(30)))
    assert sums == list(range(1, 31))


async def test_a_real_result_key_is_not_unwrapped(workshop):
    assert await value(workshop, "echo", value={"result": 1}) == {"result": 1}


async def test_every_kind_of_content_comes_through(workshop):
    result = pickle.loads(pickle.dumps(await workshop.call_tool("s", "mixed", {})))
    assert result.value == "A chart:\n[audio/wav, 3 bytes]\n[resource notes at notes://all]"
    assert result.images == [Image("image/png", "cG5n")]


async def test_errors_of_the_tool_and_the_caller(workshop):
    assert await failure(value(workshop, "fail", text="No stock"), Cause.FAILED) == "No stock"
    assert "no tool 'nope'" in await failure(value(workshop, "nope"), Cause.NOT_FOUND)
    await failure(workshop.list_tools("other"), Cause.NOT_FOUND)
    await failure(value(workshop, "fail", text="\ud800"), Cause.INVALID)


async def test_meta_and_progress(workshop):
    about = await workshop.call_tool("s", "about", {}, meta={"shoal/caller": "analyst"})
    assert about.value["meta"]["shoal/caller"] == "analyst"
    seen = []
    await workshop.call_tool("s", "work", {"steps": 3, "pause": 0.05}, on_progress=seen.append)
    assert seen[:2] == ["1/3", "2/3"]


async def test_resources_and_prompts(workshop):
    listed = [(item.uri, item.is_template) for item in await workshop.list_resources("s")]
    assert listed == [("notes://all", False), ("notes://day/{day}", True)]
    assert (await workshop.read_resource("s", "notes://day/monday")).value == "Notes of monday"
    assert "notes://x" in await failure(workshop.read_resource("s", "notes://x"), Cause.INVALID)
    (prompt,) = await workshop.list_prompts("s")
    assert (prompt.name, prompt.parameters["required"]) == ("review", ["topic"])
    messages = (await workshop.get_prompt("s", "review", {"topic": 7})).value
    assert messages == [{"role": "user", "text": "Review 7"}]


async def test_a_changed_tool_list_is_picked_up(workshop):
    assert "sprout" not in [tool.name for tool in await workshop.list_tools("s")]
    await value(workshop, "grow")
    async with asyncio.timeout(10):
        while "sprout" not in [tool.name for tool in await workshop.list_tools("s")]:
            await asyncio.sleep(0.02)


async def test_a_request_for_input_is_returned_and_answered(workshop):
    asked = await workshop.call_tool("s", "book", {})
    assert question(asked)["message"] == "Which seat?"
    assert "seat" in question(asked)["schema"]["properties"]
    unanswered = {"state": asked.input_required["state"], "responses": {}}
    await failure(workshop.call_tool("s", "book", {}, answers=unanswered), Cause.INVALID)
    booked = await workshop.call_tool("s", "book", {}, answers=accepting(asked, seat="4A"))
    assert booked.value == "Booked 4A"


async def test_an_older_server_with_rough_edges(tmp_path, capfd):
    args = [VETERAN["args"][0], "2024-11-05", "--brittle"]
    async with opened(tmp_path, command="python", args=args) as servers:
        tools = await servers.list_tools("s")
        assert [tool.name for tool in tools] == ["pid", "book", "grow", "wait", "garble"]
        assert tools[0].parameters == {"type": "object", "properties": {}}
        assert await servers.list_resources("s") == await servers.list_prompts("s") == []
        await value(servers, "grow")
        assert (await servers.list_tools("s"))[-1].name == "sprout"
        await failure(value(servers, "garble"), Cause.INTERRUPTED)
    assert "Traceback" not in capfd.readouterr().err


async def test_nothing_that_a_result_or_an_error_says_is_lost(tmp_path):
    said = {"content": [{"type": "text", "text": "Locked."}]}
    async with opened(tmp_path, **PUPPET) as servers:
        assert await value(servers, "give", result=said | {"structuredContent": {}}) == "Locked."
        result = said | {"structuredContent": {"by": "Ann"}, "isError": True}
        message = await failure(value(servers, "give", result=result), Cause.FAILED)
        assert message == 'Locked.\n{"by":"Ann"}'
        error = {"code": -32000, "message": "Sign in.", "data": {"url": "https://a.test/in"}}
        assert "a.test/in" in await failure(value(servers, "give", error=error), Cause.FAILED)


async def test_a_current_servers_empty_cursor_leads_to_another_page(workshop):
    async def fetch(cursor):
        return mcp_types.ListToolsResult(tools=[], next_cursor="" if cursor is None else None)

    connection = await workshop._connect("s")
    is_current = connection.client.protocol_version >= "2026-07-28"
    assert len(await connection.pages(fetch)) == (2 if is_current else 1)
