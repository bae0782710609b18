"""The sandbox's guards, tried against files and servers that the tests set up."""

import asyncio
import socket
import sys
import venv
from pathlib import Path

import psutil
import pytest

from shoal.actors.agent.sandbox import MB, Command, Limits, obstacle, run_command
from shoal.actors.spec.failure import ShoalError
from tests.harness import unique, until

pytestmark = pytest.mark.full  # they need bubblewrap


async def run(line, files=None, confined=True, **limits):
    assert obstacle() is None
    command = Command(line, limits=Limits(**limits))
    return await run_command(command, files or {}, confined=confined)


def sleepers(tag):
    found = psutil.process_iter(["cmdline"])
    return [it for it in found if (it.info["cmdline"] or [])[-1:] == [tag]]


def sleep_as(tag):
    return f"python -c 'import time; time.sleep(120)' {tag}"


@pytest.mark.parametrize("confined", [True, False])
async def test_changes_come_back_and_untouched_files_do_not(confined):
    files = {"keep": b"1", "gone": b"2", "a/grow": b"\xff"}
    result = await run("rm gone; printf x >> a/grow; touch keep new; exit 3", files, confined)
    assert result.changed == {"gone": None, "a/grow": b"\xffx", "new": b""}
    assert result.exit_code == 3


async def test_pytest_runs_and_leaves_no_litter():
    result = await run("pytest -q", {"test_it.py": b"def test_it(): assert 1 + 1 == 2"})
    assert "1 passed" in result.stdout and result.changed == {}


async def test_a_server_on_loopback_is_out_of_reach():
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f'python -c "import socket; socket.create_connection({server.getsockname()}, 5)"'
        assert "ConnectionRefusedError" in (await run(line)).stderr
        assert (await run(line, confined=False)).exit_code == 0


async def test_no_variable_or_private_file_is_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", secret := unique())
    (tmp_path / "token").write_text(secret)
    line = f"env; cat /proc/[0-9]*/environ {tmp_path}/token"
    result = await run(line)
    assert "PATH=" in result.stdout and secret not in result.stdout
    assert secret not in (await run("env", confined=False)).stdout


async def test_a_team_folder_among_the_programs_is_covered(tmp_path):
    venv.create(tmp_path, symlinks=True)
    tmp_path.chmod(0o755)
    for folder in ("lib/team", "lib/other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / ".env").write_text(folder)
    (tmp_path / ".env").write_text("beside")
    command = Command(f"cd {tmp_path}; cat .env lib/*/.env", python=tmp_path)
    result = await run_command(command, {}, confined=True, hidden=[tmp_path / "lib/team"])
    assert result.stdout == "lib/other"


async def test_a_venv_inside_a_covered_folder_still_runs(tmp_path, monkeypatch):
    team = tmp_path / "lib/team"
    venv.create(team / ".venv", symlinks=True)
    (team / ".env").write_text("secret")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(Path(sys.executable).resolve())
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    command = Command(f"command -v python; ls -A {team}", python=team / ".venv")
    result = await run_command(command, {}, confined=True, hidden=[team])
    assert result.stdout.split() == [f"{team}/.venv/bin/python", ".venv"]


async def test_only_its_own_folders_are_writable():
    folders = f"/ /dev /usr/bin {sys.prefix}/lib /tmp /job"
    result = await run(f'for it in {folders}; do test -w "$it" && echo "$it"; done')
    assert result.stdout.split() == ["/tmp", "/job"]


@pytest.mark.parametrize("confined", [True, False])
async def test_links_and_special_files_are_not_followed(tmp_path, confined):
    (tmp_path / "private").write_text("secret")
    line = f"rm -r a b; ln -s {tmp_path}/private a; ln -s {tmp_path} b; mkfifo pipe"
    result = await run(line, {"a": b"1", "b/private": b"2"}, confined)
    assert result.changed == {} and sorted(result.skipped) == ["'a'", "'b'", "'pipe'"]


@pytest.mark.parametrize("confined", [True, False])
async def test_a_slow_command_is_stopped_and_its_changes_dropped(confined):
    tag = unique()
    result = await run(f"touch half; {sleep_as(tag)}", confined=confined, seconds=0.5)
    assert (result.stopped, result.changed) == ("it ran for more than 0.5 s", {})
    await until(lambda: not sleepers(tag))


async def test_no_process_outlives_the_command():
    tag = unique()
    assert (await run(f"setsid {sleep_as(tag)} & sleep 0.3; echo done")).stdout == "done\n"
    assert sleepers(tag) == []


async def test_no_process_outlives_a_canceled_call():
    running = asyncio.create_task(run(sleep_as(tag := unique())))
    await until(lambda: sleepers(tag))
    running.cancel()
    await asyncio.wait([running])
    assert sleepers(tag) == []


async def test_no_process_outlives_a_killed_caller():
    code = (
        "import asyncio, sys; from shoal.actors.agent.sandbox import *;"
        "asyncio.run(run_command(Command(sys.argv[1]), {}, confined=True))"
    )
    tag = unique()
    caller = await asyncio.create_subprocess_exec(sys.executable, "-P", "-c", code, sleep_as(tag))
    found = await until(lambda: sleepers(tag))
    caller.kill()
    await caller.wait()
    assert psutil.wait_procs(found, timeout=30)[1] == []


async def test_memory_is_limited_for_each_process_and_for_all():
    hold = "python -c 'import time; it = b\"x\" * {} * 2**20; time.sleep(30)'"
    assert "MemoryError" in (await run(hold.format(200), memory_bytes=100 * MB)).stderr
    together = await run(f"{hold.format(60)} & {hold.format(60)}", memory_bytes=100 * MB)
    assert together.stopped == "it used more than 100 MB of memory"


async def test_processes_are_limited():
    result = await run("for it in $(seq 40); do sleep 5 & echo $it; done", processes=10)
    assert "fork" in result.stderr and 0 < len(result.stdout.split()) < 10


async def test_output_disk_and_changes_are_limited():
    printed = (await run("seq 100000", output_bytes=100)).stdout
    assert printed.startswith("1\n2\n") and printed.endswith("100000\n") and len(printed) < 150
    full = await run("for it in a b; do head -c 800000 /dev/zero > $it; done", disk_bytes=MB)
    assert "No space left" in full.stderr
    assert "more than 2 files" in (await run("touch a b c", changed_files=2)).stopped


@pytest.mark.parametrize(
    ("line", "files", "said"),
    [("true", {"a": b"", "a/b": b""}, "File exists"), ("echo \0", {}, "NUL")],
)
async def test_what_cannot_run_names_its_cause(line, files, said):
    with pytest.raises(ShoalError, match=said):
        await run(line, files)


async def test_the_project_itself_is_not_in_view():
    assert (await run(f"test -e {Path(__file__)}")).exit_code == 1
