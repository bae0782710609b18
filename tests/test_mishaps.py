"""What goes wrong around a team on someone's machine: keys, ports, the network and the state."""

import contextlib
import json
import os
import subprocess

import psutil
import pytest

from shoal import Cause, ShoalError
from shoal.cli.options import Place
from shoal.cli.reach import reach
from shoal.serve.state_folder import StateFolder
from shoal.testing import ScriptedModel
from tests.harness import SHOAL, cli, free_port, until

# Root can write anywhere, unless it gives that up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "my 团队").mkdir()
    (folder / "team.yaml").write_text("agents: {helper: {description: Helps.}}")
    return folder


def refusal(done):
    assert done.returncode and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def jobs(folder):
    return json.loads(cli("jobs", "--json", cwd=folder).stdout)


def test_a_missing_key_is_reported_before_a_job_is_made(folder):
    for command in (("serve", ".", "--port", 0), ("run", ".", "hi")):
        done = cli(*command, "--model", "openai:gpt-5", cwd=folder, env={"OPENAI_API_KEY": ""})
        assert "set OPENAI_API_KEY" in refusal(done)
    assert jobs(folder) == []


def test_with_no_network_the_local_model_says_so_before_a_job_is_made(folder, tmp_path):
    offline = {"HF_ENDPOINT": "http://127.0.0.1:9", "SHOAL_CACHE": str(tmp_path / "cache")}
    assert "Cannot download the local model" in refusal(cli("run", folder, "hi", env=offline))
    assert jobs(folder) == []


@pytest.mark.full
def test_beside_another_team_a_wrong_key_fails_the_job_and_names_the_cause(shop, folder):
    with ScriptedModel([], api_key="right") as provider:
        env = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "not-the-key"}
        done = cli("run", folder, "hi", "--model", "openai:test", "--json", env=env)
    assert "valid API key (HTTP 401)" in refusal(done) and "not-the-key" not in done.stderr
    assert json.loads(done.stdout)["state"] == "failed" and shop.is_healthy()
    assert (folder / ".shoal" / "shoal.log").stat().st_mode & 0o777 == 0o600


def test_a_taken_port_and_a_second_server_are_refused_by_name(shop, folder):
    taken = cli("serve", folder, "--port", shop.port, env={"HF_HUB_OFFLINE": "1"})
    assert f"127.0.0.1:{shop.port}: Address already in use. Try another --port" in refusal(taken)
    second = shop.cli("serve", ".", "--port", free_port())
    assert f"already served by process {shop.process.pid} at {shop.url}" in refusal(second)


def test_a_wrong_token_is_named_and_a_stray_line_end_is_not_part_of_one(shop):
    def listing(token):
        return cli("jobs", "--url", shop.url, env={"SHOAL_TOKEN": token})

    assert "refused the token" in refusal(listing("wrong"))
    assert "only printable ASCII" in refusal(listing("错"))
    assert listing(f"{shop.token}\r\n").returncode == 0


@pytest.mark.parametrize("mode", [0o500, 0o000])
def test_a_state_folder_that_cannot_be_written_is_named(folder, mode):
    (folder / ".shoal").mkdir(mode=mode)
    command = [*AS_A_USER, *SHOAL, "submit", "hi"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert f"Cannot keep state in {folder / '.shoal'}: Permission denied" in refusal(done)


def test_a_job_command_says_when_there_is_no_team_or_nobody_serves_it(folder):
    assert "--team or --url" in refusal(cli("jobs", cwd=folder.parent))
    done = cli("submit", "hi", cwd=folder)
    assert f"`shoal watch {done.stdout.strip()}` runs it" in done.stderr


def test_job_commands_use_the_store_that_dotenv_names(folder):
    (folder / ".env").write_text("SHOAL_STORE=postgresql://127.0.0.1:9/shop")
    for command in (("submit", "hi"), ("store", "backup", "monday.db")):
        assert "127.0.0.1:9/shop" in refusal(cli(*command, cwd=folder))


def test_a_teams_token_goes_only_to_its_own_live_server(folder, monkeypatch):
    monkeypatch.delenv("SHOAL_TOKEN", raising=False)
    (folder / ".env").write_text("SHOAL_TOKEN=ours")
    state, url = StateFolder.of(folder), "http://127.0.0.1:9"
    with state.owned(), state.announced(url):
        assert [state.token_for(it) for it in (url, "http://127.0.0.1:19")] == ["ours", None]
    assert (state.path / "server.json").exists() and state.token_for(url) is None


def test_a_change_whose_reply_is_lost_is_not_sent_again(shop, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", shop.token)
    sent = []

    async def change(client):
        sent.append(client)
        raise ShoalError("No answer.", Cause.UNAVAILABLE)

    with pytest.raises(ShoalError, match="No answer"):
        reach(Place(shop.folder), change, once=True)
    assert len(sent) == 1


@pytest.mark.full
async def test_a_start_that_ray_gives_up_is_made_again(folder):
    def raylets():
        with contextlib.suppress(psutil.Error):
            return [it for it in run.children() if it.name() == "raylet"]

    with ScriptedModel(["hello"]) as provider:
        env = os.environ | {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "any"}
        command = [*SHOAL, "run", folder, "hi", "--model", "openai:test", "--json"]
        with psutil.Popen(command, env=env, stdout=subprocess.PIPE) as run:
            (await until(raylets))[0].kill()
            assert json.loads(run.stdout.read())["output"] == "hello"
