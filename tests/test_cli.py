import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from shoal import ShoalError
from shoal.actors.spec.files import MAX_FILE_BYTES
from shoal.actors.spec.loading import load_team
from shoal.actors.spec.outline import KeptPlan, Outline
from shoal.cli.promotion import add_workflow
from shoal.cli.transfer import read_files
from shoal.testing import call
from tests.harness import SHOAL, cli, copy_team, unique, until

ADDRESS = re.compile(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"')
SOLO = "agents:\n  独: {description: Asks., run: 'solo:solo'}\n"
SOLO_CODE = """
import asyncio, os, pathlib
async def solo(task):
    if task.text == "hang":
        pathlib.Path(__file__).with_name("started").touch()
        await asyncio.Event().wait()
    return [await task.ask("Name?"), os.environ["HOME"]]
"""


@pytest.fixture
def solo(tmp_path):
    folder = tmp_path / "my 团队"
    folder.mkdir()
    (folder / "team.yaml").write_text(SOLO)
    (folder / "solo.py").write_text(SOLO_CODE)
    return folder


def test_help_imports_nothing_heavy():
    code = "import sys, shoal.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"ray", "pydantic", "fastapi", "httpx", "rich"} & set(loaded)
    assert all(name in cli("--help").stdout for name in ("init", "check", "run", "serve", "watch"))


def test_init_writes_a_team_and_never_overwrites_one(tmp_path):
    assert cli("init", tmp_path, "--model", "openai:gpt-5").returncode == 0
    written = (tmp_path / "team.yaml").read_text()
    assert 'default: "openai:gpt-5"' in written and (tmp_path / "team.schema.json").exists()
    assert "exists already" in cli("init", tmp_path).stderr
    assert (tmp_path / "team.yaml").read_text() == written


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["init", "new", "--example", "order"], "did you mean 'orders'"),
        (["init", "new", "--model", "gpt"], "is not a model"),
        (["run", "nowhere", "hi"], "nowhere"),
        (["run", ".", "hi", "--to", "nobody"], "no agent or workflow 'nobody'"),
        (["run", ".", "hi", "--input", "{"], "not JSON"),
        (["show", "missing"], "no job missing"),
        (["jobs", "--url", "localhost:8000"], "is not a URL"),
        (["watch", "j", "--url", "http://127.0.0.1:9", "--model", "local"], "cannot apply"),
        (["answer", "j", "--reject", "--approve"], "Choose one"),
        (["submit", "hi", "--results", "r.jsonl"], "is for --batch"),
        (["serve", ".", "--port", "70000"], "not in the range"),
        (["ui"], "No team is being served"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(solo, arguments, said):
    done = cli(*arguments, cwd=solo)
    assert done.returncode and said in done.stderr and "Traceback" not in done.stderr


def test_check_tries_models_and_servers(model_urls, model, tmp_path):
    done = cli("check", copy_team("shop", tmp_path), env=model_urls)
    assert done.returncode == 0 and "till" in done.stdout and len(model.requests) == 2


def test_run_goes_through_the_server_and_prints_one_object(shop, model):
    model.script = [call("till_total", week=2), "200 orders"]
    done = shop.cli("run", ".", "How many?", "--to", "claude", "--json")
    job = json.loads(done.stdout)
    assert (done.returncode, job["state"], job["output"]) == (0, "completed", "200 orders")
    assert job["error"] is None and job["usage"]["output_tokens"] > 0
    assert "claude completed in" in done.stderr and "Starting" not in done.stderr
    assert job["id"] in shop.cli("jobs").stdout
    assert "200 orders" in shop.cli("show", job["id"]).stdout


def test_submit_watch_cancel_and_retry(shop):
    job = shop.cli("submit", f"linger {(gate := unique())}", "--to", "script").stdout.strip()
    assert json.loads(shop.cli("cancel", job, "--json").stdout)["state"] == "canceled"
    assert shop.cli("watch", job).returncode == 1
    shop.open_gate(gate)
    assert shop.cli("retry", job).stdout == "alive\n"


def test_watch_prints_events_and_writes_the_files(studio_server, tmp_path):
    calls = json.dumps([["files.write", {"path": "reports/回执.txt", "text": "paid"}]])
    job = studio_server.cli("submit", "tools", "--to", "clerk", "--input", calls).stdout.strip()
    watched = studio_server.cli("watch", job, "--json", "--out", tmp_path)
    first, *_, last = map(json.loads, watched.stdout.splitlines())
    assert (first["kind"], last["state"]) == ("submitted", "completed")
    assert (tmp_path / "reports" / "回执.txt").read_text() == "paid"


def test_a_folder_brings_no_hidden_file_and_no_link(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "in" / "deep").mkdir(parents=True)
    for file in (tmp_path / "secret", folder / ".env", folder / "a.txt"):
        file.write_text(file.name)
    (folder / "link").symlink_to(tmp_path / "secret")
    (tmp_path / "latest").symlink_to(folder / "a.txt")
    monkeypatch.chdir(folder.parent)
    files = read_files([Path(), tmp_path / "latest"])
    assert files == {"in/deep/a.txt": b"a.txt", "latest": b"a.txt"}
    assert "Left out deep/link" in capsys.readouterr().err
    os.truncate(folder / "a.txt", MAX_FILE_BYTES + 1)
    with pytest.raises(ShoalError, match=r"a\.txt: a file holds at most"):
        read_files([folder])


def test_a_promoted_plan_leaves_the_rest_of_the_file_as_it_was(tmp_path):
    before = b"# Ours\r\nagents:\r\n  a: {description: Answers.}\r\n"
    (file := tmp_path / "team.yml").write_bytes(before)
    outline = Outline(steps=[{"agent": "a", "name": "only", "task": "Answer."}])
    add_workflow(tmp_path, "kept", KeptPlan(id="1", request="Why?", outline=outline))
    assert file.read_bytes().startswith(before) and "kept" in load_team(tmp_path).workflows


async def test_on_a_terminal_run_shows_a_tree_and_prompts(shop):
    main, terminal = os.openpty()
    os.set_blocking(main, False)
    command = [*SHOAL, "run", ".", "call deputy interview", "--to", "script"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    run = subprocess.Popen(command, cwd=shop.folder, env=shop.env | {"TERM": "xterm"}, **streams)
    screen = bytearray()

    def shows(text):
        screen.extend(os.fdopen(main, "rb", buffering=0, closefd=False).read() or b"")
        return text.encode() in screen

    for question, answer in (("Which week?", b"W01\n"), ("Which shop?", b"north\n")):
        await until(lambda question=question: shows(question))
        os.write(main, answer)
    await until(lambda: shows('"north"'))
    assert run.wait() == 0 and "└── " in screen.decode()
    os.close(main)
    os.close(terminal)


@pytest.mark.full
def test_a_job_that_run_left_waiting_is_shown_answered_and_finished(solo):
    waiting = cli("run", solo, "hello", "--json")
    job = json.loads(waiting.stdout)
    assert (waiting.returncode, job["state"]) == (1, "input-required")
    assert f"shoal answer {job['id']}" in waiting.stderr
    assert not any(noise in waiting.stderr for noise in ("INFO", "WARNING", "pid="))
    assert (solo / ".shoal" / "token").stat().st_mode & 0o777 == 0o600
    assert "Name?" in cli("show", job["id"], cwd=solo).stdout
    answered = cli("answer", job["id"], "Ada", "--json", cwd=solo)
    assert json.loads(answered.stdout)["output"] == ["Ada", os.environ["HOME"]]


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_leaves_no_process_and_keeps_the_job(solo, number):
    run = subprocess.Popen(
        [*SHOAL, "run", solo, "hang"], stderr=subprocess.PIPE, start_new_session=True
    )
    await until((solo / "started").exists)
    family = psutil.Process(run.pid).children(recursive=True)
    if number == signal.SIGINT:
        os.killpg(run.pid, number)  # as a terminal does
    else:
        run.send_signal(number)
    assert b"Traceback" not in run.communicate()[1] and run.returncode
    await until(lambda: not any(map(_is_alive, family)))
    assert json.loads(cli("jobs", "--json", cwd=solo).stdout)[0]["state"] in ("working", "queued")


@pytest.mark.full
def test_embedded_ray_talks_only_to_loopback(solo, tmp_path):
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto",
        "-o",
        tmp_path / "trace",
    ]
    done = subprocess.run([*isolated, *trace, *SHOAL, "run", solo, "--json"], capture_output=True)
    assert json.loads(done.stdout)["state"] == "input-required"
    addresses = set(ADDRESS.findall((tmp_path / "trace").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
