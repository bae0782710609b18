"""Teams on a Ray cluster that Shoal did not start."""

import asyncio
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

import shoal
from shoal.serve.embedded_ray import ONE_MACHINE, QUIET
from tests.harness import (
    PATIENCE_S,
    Served,
    cli,
    copy_team,
    free_port,
    processes_under,
    send,
    unique,
    until,
)

pytestmark = pytest.mark.full
TOKEN = "cluster-token"


class Head:
    """`ray start --head`, on loopback and with a home of its own."""

    def __init__(self, home):
        self.home = home
        self.ledger = home / "ledger"
        self.ledger.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for a cloud
        self.env = QUIET | ONE_MACHINE | {"HOME": str(home), "RAY_AUTH_TOKEN": secrets.token_hex()}
        self.env["RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S"] = "60"  # as in cluster.yaml
        self.env |= {"FLEET_SECRET": "sesame", "LEDGER": str(self.ledger), "SHOAL_TOKEN": TOKEN}

    def start(self):
        self.address = f"127.0.0.1:{free_port()}"
        self._temp = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        options = [f"--port={self.address.partition(':')[2]}", f"--temp-dir={self._temp.name}"]
        options += ["--num-cpus=2", '--resources={"scanner": 1}', "--include-dashboard=false"]
        options += [f"--ray-client-server-port={free_port()}", "--dashboard-agent-listen-port=0"]
        options += ["--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=200000000"]
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name("ray"), "start", "--head", "--block", *options],
            env=os.environ | self.env | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        assert any("Ray runtime started" in line for line in self.process.stdout)

    def destroy(self):
        processes = processes_under(self.process.pid)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                send(process, number)
        self.process.communicate()
        self._temp.cleanup()

    def cli(self, *arguments, cwd=None, env=None):
        return cli(*arguments, "--address", self.address, cwd=cwd, env=self.env | (env or {}))

    def deploy(self, folder, *options):
        where = "--host", "127.0.0.1", "--port", free_port()
        done = self.cli("deploy", ".", *where, "--json", *options, cwd=folder)
        assert done.returncode == 0, done.stderr
        return shoal.connect(json.loads(done.stdout)["url"], TOKEN, patience=PATIENCE_S)

    def teams(self):
        return {it["name"]: it for it in json.loads(self.cli("status", "--json").stdout)}

    def effects(self, tag):
        lines = (self.ledger / "effects").read_text().splitlines()
        return sorted(line for line in lines if tag in line)


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    head = Head(tmp_path_factory.mktemp("head"))
    head.start()
    yield head
    head.destroy()


@pytest.fixture
def fleet(tmp_path):
    return copy_team("fleet", tmp_path)


async def start_hauling(team, tag, count):
    """Returns once each item has had its first side effect."""
    items = [f"{tag}-{n}" for n in range(count)]
    job = await team.submit(to="haul", input={"items": items, "gate": tag})

    async def loaded():
        return sum(effect.known for effect in (await job.detail()).effects) == count

    await until(loaded)
    return job, sorted(f"{verb} {item}" for verb in ("load", "unload") for item in items)


async def test_an_update_loses_no_job_and_no_servers_file(head, fleet):
    async with head.deploy(fleet) as team:
        assert "visit 1" in str((await (await team.submit(to="scout")).result())["vault"])
        job, once = await start_hauling(team, tag := unique(), 3)
        moved = head.cli("deploy", fleet, "--state", head.home / "elsewhere")
        assert "another state folder" in moved.stderr

        (fleet / "moves.py").write_text((fleet / "moves.py").read_text().replace("first", "second"))
        updating = asyncio.create_task(asyncio.to_thread(head.deploy, fleet))
        await until(lambda: "second" in (head.home / ".shoal/fleet/team/moves.py").read_text())
        (head.ledger / f"{tag}.open").touch()
        await updating
        assert await job.result() == [f"{tag}-{n} second" for n in range(3)]
        assert head.effects(tag) == once
        seen = await (await team.submit(to="scout")).result()
        assert seen["edition"] == "second" and "visit 2" in str(seen["vault"])
    assert head.teams()["fleet"]["agents"]["mover"]["replicas"] == 1
    assert head.cli("down", "fleet").returncode == 0
    assert "No team fleet" in head.cli("down", "fleet").stderr


async def test_a_large_teams_supervisor_restarts_when_its_deployer_is_gone(head, fleet):
    file = yaml.safe_load((fleet / "team.yaml").read_text())
    for number in range(30):
        padded = {"description": f"{number} " * 2000, "run": "moves:look", "replicas": {"min": 0}}
        file["agents"][f"spare-{number}"] = padded
    (fleet / "team.yaml").write_text(yaml.safe_dump(file))
    async with head.deploy(fleet) as team:
        [supervisor] = processes_under(head.process.pid, "ray::Resident")
        supervisor.kill()
        assert "secret of 6" in str((await (await team.submit(to="scout")).result())["vault"])
    assert head.cli("down", "fleet").returncode == 0


def test_run_brings_a_team_up_and_takes_it_down(head, fleet):
    done = head.cli("run", fleet, "--to", "scout", "--json")
    assert len(done.stdout.splitlines()) == 1, done.stdout + done.stderr
    assert json.loads(done.stdout)["output"]["folder"] == str(head.home / ".shoal/fleet/team")
    assert not (fleet / ".shoal").exists() and head.teams() == {}


def test_serve_keeps_its_state_where_the_job_commands_look(head, fleet):
    with Served(fleet, "--address", head.address, env=head.env) as served:
        job = served.cli("submit", "--to", "scout").stdout.strip()
        assert "scout completed" in served.cli("watch", job).stderr
    assert head.teams() == {}
    assert "SIGTERM" not in served.output.read_text()
    assert job in served.cli("jobs").stdout


async def test_serves_config_file_builds_the_team(head, fleet):
    door = Served(fleet)
    application = {"name": "fleet", "import_path": "shoal.serve.builder:app"}
    config = {"http_options": {"host": "127.0.0.1", "port": door.port}}
    config["applications"] = [application | {"args": {"team": str(fleet)}}]
    (fleet / "serve.yaml").write_text(yaml.safe_dump(config))
    serve = [Path(sys.executable).with_name("serve"), "run", fleet / "serve.yaml", "--non-blocking"]
    subprocess.run([*serve, "--address", head.address], env=os.environ | head.env, check=True)
    await until(door.is_healthy)
    async with shoal.connect(door.url, TOKEN) as team:
        assert "secret of 6" in str((await (await team.submit(to="scout")).result())["vault"])
    assert head.cli("down", fleet).returncode == 0


async def test_with_postgresql_a_new_cluster_finishes_a_lost_ones_jobs(head, fleet, postgres_url):
    async with head.deploy(fleet, "--store", postgres_url) as team:
        job, once = await start_hauling(team, tag := unique(), 20)
        queued = [await team.submit(f"queued {n}", to="mover", input={"gate": tag}) for n in "abc"]
    head.destroy()
    shutil.rmtree(head.home / ".shoal")
    (head.ledger / f"{tag}.open").touch()
    head.start()
    async with head.deploy(fleet, "--store", postgres_url) as team:
        assert len(await team.job(job.id).result()) == 20
        assert [await team.job(it.id).result() for it in queued] == [
            f"queued {n} first" for n in "abc"
        ]
    assert head.effects(tag) == once
