import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from shoal.actors.spec.failure import Cause
from tests.mcp.opening import (
    BEARER,
    ECHO,
    PUPPET,
    VETERAN,
    WORKSHOP,
    calls,
    failure,
    is_running,
    opened,
    until,
    value,
)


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


async def test_an_error_shows_no_stderr_of_another_call(tmp_path):
    async with opened(tmp_path, **PUPPET) as servers:
        await value(servers, "give", log="Ann's record")
        await until(lambda: b"Ann" in servers._connections["s"].diagnosis.stderr)
        alone = await failure(value(servers, "give", log="my trouble", die=True), Cause.INTERRUPTED)
        other = asyncio.create_task(value(servers, "give", log="Ann's record", tag="calls", hang=1))
        await until(lambda: calls(tmp_path))
        beside = await failure(value(servers, "give", die=True), Cause.INTERRUPTED)
        await failure(other, Cause.INTERRUPTED)
    assert "my trouble" in alone and "Ann" not in alone + beside


async def test_a_servers_credential_stays_out_of_its_results(tmp_path):
    env = {"API_TOKEN": "ghp_0123456789abcdef", "REGION": "europe-west-and-north"}
    async with opened(tmp_path, **PUPPET, env=env) as servers:
        result = {"content": [], "structuredContent": env}
        assert await value(servers, "give", result=result) == env | {"API_TOKEN": "***"}
