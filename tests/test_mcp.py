import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
import trustme
from pydantic import ValidationError

from shoal.actors.agent.mcp.servers import McpServers
from shoal.actors.spec.chat import Image
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.servers import ServerSpec

HERE = Path(__file__).parent
WORKSHOP = {"command": "python", "args": [str(HERE / "servers/workshop.py")]}
VETERAN = {"command": "python", "args": [str(HERE / "servers/veteran.py"), "2025-06-18"]}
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


@pytest.fixture(scope="module")
async def web(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    async with listening(folder, TOKEN=TOKEN) as port:
        yield folder, f"http://127.0.0.1:{port}"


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


@pytest.mark.parametrize("entry", [WORKSHOP, VETERAN], ids=["current", "older"])
async def test_an_answer_outlives_a_restart_but_nothing_is_repeated_unasked(tmp_path, entry):
    async with opened(tmp_path, **entry) as servers:
        asked = await servers.call_tool("s", "book", {})
    before = calls(tmp_path)
    async with opened(tmp_path, **entry) as servers:
        again = await servers.call_tool("s", "book", {}, answers=accepting(asked, seat="4A"))
        assert "Start book again" in question(again)["message"]
        refusal = accepting(again) | {"responses": {"again": {"action": "decline"}}}
        await failure(servers.call_tool("s", "book", {}, answers=refusal), Cause.REFUSED)
        assert calls(tmp_path) == before
        booked = await servers.call_tool("s", "book", {}, answers=accepting(again))
    assert booked.value == "Booked 4A"
    assert calls(tmp_path) == [*before, "book"]


async def test_a_read_only_tool_starts_again_by_itself(tmp_path, web):
    async with opened(tmp_path, url=f"{web[1]}/mcp", headers=BEARER) as servers:
        asked = await servers.call_tool("s", "price", {})
    async with opened(tmp_path, **WORKSHOP) as servers:
        priced = await servers.call_tool("s", "price", {}, answers=accepting(asked, seat="4A"))
    assert priced.value == "4A costs 5"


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


async def test_held_calls_get_their_own_answers(tmp_path):
    async with opened(tmp_path, **VETERAN) as servers:
        asked = {seat: await servers.call_tool("s", "book", {}) for seat in ("1A", "2B")}
        for seat in ("2B", "1A"):
            answers = accepting(asked[seat], seat=seat)
            assert (await servers.call_tool("s", "book", {}, None, answers)).value.endswith(seat)
    assert calls(tmp_path) == ["book", "book"]


async def test_a_question_that_could_belong_to_another_call_is_not_guessed(tmp_path):
    async with opened(tmp_path, **VETERAN) as servers:
        other = asyncio.create_task(value(servers, "wait"))
        await until(lambda: calls(tmp_path))
        assert "cannot tell" in await failure(value(servers, "book"), Cause.FAILED)
    await failure(other, Cause.INTERRUPTED)


async def test_a_stdio_server_gets_its_folder_and_no_stray_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "private")
    monkeypatch.setenv("NO_PROXY", "localhost")
    (tmp_path / "inner").mkdir()
    async with opened(tmp_path, **WORKSHOP, cwd="inner", env={"PORT": 80}) as servers:
        about = await value(servers, "about")
    assert (about["cwd"], about["python"]) == (str(tmp_path / "inner"), sys.executable)
    assert (about["env"]["NO_PROXY"], about["env"]["PORT"]) == ("localhost", "80")
    assert "OPENAI_API_KEY" not in about["env"]


async def test_death_in_a_call_is_reported_once_and_the_next_call_reconnects(tmp_path, capfd):
    async with opened(tmp_path, **WORKSHOP, env={"API_KEY": "sk-very-secret"}) as servers:
        message = await failure(value(servers, "die"), Cause.INTERRUPTED)
        assert message.endswith("out of memory with ***\n[ended with status 3]")
        assert await value(servers, "add", a=1, b=2) == 3
        echoed = await failure(value(servers, "fail", text="Bad sk-very-secret"), Cause.FAILED)
        assert echoed == "Bad ***"
    assert calls(tmp_path) == ["die"]
    assert "out of memory" not in capfd.readouterr().err


async def test_a_server_that_died_while_idle_is_replaced_once(tmp_path):
    async with opened(tmp_path, **VETERAN) as servers:
        first = psutil.Process(int(await value(servers, "pid")))
        warden = first.parent().ppid()
        first.kill()
        await until(lambda: not psutil.pid_exists(warden))
        await until(lambda: servers._connections["s"].has_ended)  # the client has seen it too
        (second,) = set(await asyncio.gather(*(value(servers, "pid") for _ in range(10))))
        assert int(second) != first.pid
    await failure(value(servers, "pid"), Cause.UNAVAILABLE)


async def test_progress_keeps_a_call_alive_up_to_the_total(tmp_path, web):
    entry = {"url": f"{web[1]}/mcp", "headers": BEARER, "timeouts": {"silence": 1, "total": 3}}
    async with opened(tmp_path, **entry) as servers:
        done, silent, endless = await asyncio.gather(
            value(servers, "work", steps=15, pause=0.1),
            failure(value(servers, "work", steps=1, pause=60), Cause.INTERRUPTED),
            failure(value(servers, "work", steps=600, pause=0.1), Cause.INTERRUPTED),
        )
    assert done == "done" and "silent for 1 s" in silent and "`timeouts.total`" in endless


async def test_one_slow_call_spares_the_server_but_a_frozen_one_is_replaced(tmp_path):
    async with opened(tmp_path, **VETERAN, timeouts={"silence": 1}) as servers:
        pid = await value(servers, "pid")
        await failure(value(servers, "wait"), Cause.INTERRUPTED)
        assert await value(servers, "pid") == pid
        psutil.Process(int(pid)).suspend()
        await failure(value(servers, "pid"), Cause.INTERRUPTED)
        assert await value(servers, "pid") != pid
        assert not is_running(int(pid))


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "no-such-server"}, "command not found, or not executable: no-such-server"),
        ({"command": "npx -y thing"}, "under `args`"),
        ({"command": "python", "cwd": "gone"}, "Correct `cwd`"),
        ({"command": "python", "args": ["-c", "import nothing"]}, "No module named 'nothing'"),
        ({"command": "python", "args": ["-c", ECHO, "--api-key", "hunter2"]}, "'--api-key', '***'"),
        (
            {"command": "sleep", "args": [60], "timeouts": {"connect": 0.2}},
            "no answer within 0.2 s",
        ),
        (VETERAN | {"args": [VETERAN["args"][0], "1999-01-01"]}, "protocol mismatch"),
    ],
)
async def test_a_failed_start_names_its_cause(tmp_path, entry, words):
    async with opened(tmp_path, **entry) as servers:
        assert words in await failure(value(servers, "pid"), Cause.UNAVAILABLE)


async def test_nothing_leaks_over_many_calls_and_restarts(tmp_path):
    me = psutil.Process()
    descriptors, children = me.num_fds(), set(me.children(recursive=True))
    for _ in range(5):
        async with opened(tmp_path, **VETERAN) as servers:
            pids = set(await asyncio.gather(*(value(servers, "pid") for _ in range(100))))
        assert len(pids) == 1 and not is_running(int(*pids))
    assert set(me.children(recursive=True)) <= children
    await until(lambda: me.num_fds() <= descriptors)


OWNER = f"""
import asyncio, pathlib
from shoal.actors.agent.mcp.servers import McpServers, ServerSpec
async def main():
    servers = McpServers({{"s": ServerSpec(**{WORKSHOP!r})}}, pathlib.Path())
    print((await servers.call_tool("s", "dig_in", {{}})).value, flush=True)
    await asyncio.sleep(600)
asyncio.run(main())
"""


@pytest.mark.parametrize("with_its_children", [False, True])
async def test_a_killed_owner_leaves_no_process(with_its_children):
    with psutil.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        stubborn = json.loads(owner.stdout.readline())
        everyone = [process.pid for process in owner.children(recursive=True)]
        for victim in [*(owner.children() if with_its_children else []), owner]:
            victim.kill()
    assert set(stubborn) < set(everyone)
    await until(lambda: not any(map(is_running, everyone)))


async def test_http_mistakes_name_their_cause(tmp_path, web):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://ann:hunter2@127.0.0.1:{unused.getsockname()[1]}/mcp?key=hunter2"
        for entry, words in [
            ({"url": nowhere}, "connection refused"),
            ({"url": nowhere, "type": "sse"}, "connection refused"),
            ({"url": f"{web[1]}/mcp", "headers": {"Authorization": "hunter2"}}, "authentication"),
            ({"url": f"{web[1]}/mcp", "headers": {"Key": "hunter2\nx"}}, "a bad header"),
            ({"url": f"{web[1]}/mcp", "headers": BEARER, "type": "sse"}, "try `type: http`"),
            ({"url": f"{web[1]}/other"}, "wrong transport or path"),
        ]:
            async with opened(tmp_path, **entry) as servers:
                message = await failure(servers.list_tools("s"), Cause.UNAVAILABLE)
            assert words in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, Cause.UNAVAILABLE),
        (403, Cause.REFUSED),
        (429, Cause.RATE_LIMITED),
        (502, Cause.INTERRUPTED),
        (202, Cause.INTERRUPTED),
    ],
)
async def test_a_gateways_status_decides_the_cause(tmp_path, web, status, cause):
    async with opened(tmp_path, url=f"{web[1]}/mcp", headers=BEARER) as servers:
        await servers.list_tools("s")
        (web[0] / "status").write_text(str(status))
        with pytest.raises(ShoalError) as raised:
            await value(servers, "add", a=1, b=2)
        (web[0] / "status").unlink()
        assert (raised.value.cause, raised.value.failure.retry_after) == (cause, 7)
        assert await value(servers, "add", a=1, b=2) == 3


async def test_an_http_server_dies_stays_down_and_returns(tmp_path):
    async with (
        listening(tmp_path) as port,
        opened(tmp_path, url=f"http://127.0.0.1:{port}/mcp") as servers,
    ):
        pid = (await value(servers, "about"))["pid"]
        await failure(value(servers, "die"), Cause.INTERRUPTED)
        await until(lambda: not psutil.pid_exists(pid))
        assert "connection refused" in await failure(value(servers, "die"), Cause.UNAVAILABLE)
        async with listening(tmp_path, port=port):
            assert await value(servers, "add", a=1, b=2) == 3
    assert calls(tmp_path) == ["die"]


async def test_an_older_http_server_asks_several_callers_and_loses_its_session(tmp_path):
    async with (
        listening(tmp_path, OLDER="1") as port,
        opened(tmp_path, url=f"http://127.0.0.1:{port}/mcp") as servers,
    ):
        asked = await asyncio.gather(*(servers.call_tool("s", "book", {}) for _ in range(3)))
        for seat, one in zip("ABC", asked, strict=True):
            booked = await servers.call_tool("s", "book", {}, answers=accepting(one, seat=seat))
            assert booked.value == f"Booked {seat}"
        pid = (await value(servers, "about"))["pid"]
        psutil.Process(pid).kill()
        await until(lambda: not psutil.pid_exists(pid))
        async with listening(tmp_path, port=port, OLDER="1"):
            assert "lost its session" in await failure(value(servers, "about"), Cause.UNAVAILABLE)
            assert await value(servers, "add", a=1, b=2) == 3


async def test_oauth_client_credentials(tmp_path, web):
    client = {"issuer": web[1], "client_id": "shop", "client_secret": "sesame"}
    async with opened(tmp_path, url=f"{web[1]}/mcp", client_credentials=client) as servers:
        assert await value(servers, "add", a=1, b=2) == 3
    client["client_secret"] = "barley"
    async with opened(tmp_path, url=f"{web[1]}/mcp", client_credentials=client) as servers:
        assert "authentication failed" in await failure(servers.list_tools("s"), Cause.UNAVAILABLE)


async def test_client_certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, subject in [("server.pem", "127.0.0.1"), ("client.pem", "client.test")]:
        authority.issue_cert(subject).private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    async with listening(tmp_path, CERT="server.pem", CA="ca.pem") as port:
        url = f"https://127.0.0.1:{port}/mcp"
        async with opened(tmp_path, url=url, tls={"ca": "ca.pem", "cert": "client.pem"}) as servers:
            assert await value(servers, "add", a=1, b=2) == 3
        for tls in (None, {"ca": "ca.pem"}, {"ca": "missing.pem"}):
            async with opened(tmp_path, url=url, tls=tls) as servers:
                assert "`tls" in await failure(servers.list_tools("s"), Cause.UNAVAILABLE)


def from_npm(name):
    return str(HERE / f"node/node_modules/.bin/mcp-server-{name}")


@pytest.mark.full
async def test_official_filesystem(tmp_path):
    async with opened(tmp_path, command=from_npm("filesystem"), args=["."]) as servers:
        path = str(tmp_path / "a.png")
        await value(servers, "write_file", path=path, content="png")
        assert await value(servers, "read_text_file", path=path) == {"content": "png"}
        picture = await servers.call_tool("s", "read_media_file", {"path": path})
        assert (picture.value, picture.images) == ("", [Image("image/png", "cG5n")])
        await failure(value(servers, "read_text_file", path=path + "x"), Cause.FAILED)


@pytest.mark.full
async def test_official_memory(tmp_path):
    env = {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    entity = {"name": "Shoal", "entityType": "project", "observations": ["swims"]}
    async with opened(tmp_path, command=from_npm("memory"), env=env) as servers:
        await value(servers, "create_entities", entities=[entity])
        assert (await value(servers, "read_graph"))["entities"] == [entity]


@pytest.mark.full
async def test_official_everything(tmp_path):
    async with opened(tmp_path, command=from_npm("everything")) as servers:
        assert "3" in await value(servers, "get-sum", a=1, b=2)
        assert (await servers.call_tool("s", "get-tiny-image", {})).images
        resources = await servers.list_resources("s")
        assert resources[-1].is_template
        assert (await servers.read_resource("s", resources[0].uri)).value
        prompts = await servers.list_prompts("s")
        assert (await servers.get_prompt("s", prompts[0].name)).value[0]["text"]
        tool = "trigger-elicitation-request"
        asked = await servers.call_tool("s", tool, {})
        done = await servers.call_tool("s", tool, {}, answers=accepting(asked, name="Shoal"))
        assert "Shoal" in done.value


@pytest.mark.full
async def test_official_git_and_time(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    async with opened(tmp_path, command="mcp-server-git") as servers:
        assert "new.txt" in await value(servers, "git_status", repo_path=str(tmp_path))
    async with opened(tmp_path, command="mcp-server-time") as servers:
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        converted = await value(servers, "convert_time", time="01:00", **zones)
        assert "T10:00" in converted["target"]["datetime"]
