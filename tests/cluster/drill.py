"""A real `ray up` of cluster.yaml on a head and two workers, with faults in mid-job.

    sudo .venv/bin/python -m tests.cluster.drill EMPTY_FOLDER

The hosts have no route out, so in place of `pip install` they borrow this interpreter's
libraries. Shoal itself they run from the copy that `ray up` gives them.
"""

import asyncio
import hashlib
import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import yaml

import shoal
from tests.cluster.hosts import ADDRESSES, HOME, TEMP, UNSHARE, Host, become_laptop
from tests.harness import copy_team, until

CHECKOUT = Path(__file__).parents[2]
CLIENT = f"ray://{ADDRESSES['head']}:10001"
SECRET = secrets.token_hex(12)
TOKEN = secrets.token_hex(12)
ITEMS = [f"crate-{n}" for n in range(18)]
BEGAN = time.monotonic()


def step(title):
    print(f"[{time.monotonic() - BEGAN:4.0f} s] {title}", flush=True)


def command(*words, cwd=None):
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{words}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def filled_in(scratch):
    config = yaml.safe_load((CHECKOUT / "cluster.yaml").read_text())
    config["provider"] |= {
        "head_ip": ADDRESSES["head"],
        "worker_ips": [ADDRESSES["east"], ADDRESSES["west"]],
    }
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(scratch / "login_key")}
    config["setup_commands"][0] = (
        f"ln -sfn {sys.prefix} ~/shoal-env; echo 'export PYTHONPATH=~/shoal' > ~/.bashrc"
    )
    (scratch / "cluster.yaml").write_text(yaml.safe_dump(config))
    return scratch / "cluster.yaml"


class Drill:
    def __init__(self, scratch):
        self.scratch = scratch
        self.config = filled_in(scratch)
        self.ledger = scratch / "ledger"
        self.ledger.mkdir()
        self.folder = copy_team("fleet", HOME)
        (self.folder / ".gitignore").write_text(".env\n")
        (self.folder / ".env").write_text(
            f"FLEET_SECRET={SECRET}\nLEDGER={self.ledger}\nMOVERS=3\n"
            f"SHOAL_TOKEN={TOKEN}\nUNNAMED_SECRET=stays-home\n"
        )
        self.head = Host("head", scratch, {"CPU": 1}).boot()
        self.east = Host("east", scratch, {"CPU": 1}).boot()
        self.west = Host("west", scratch, {"CPU": 1, "scanner": 1}).boot()

    async def run(self):
        step("ray up")
        command("ray", "up", self.config, "--yes", "--no-config-cache", cwd=CHECKOUT)
        await until(lambda: len(self.nodes()) == 3)
        step("shoal deploy, from outside the cluster")
        deploy = "shoal", "deploy", self.folder, "--address", CLIENT, "--json"
        self.url = json.loads(command(*deploy))["url"]
        async with shoal.connect(self.url, TOKEN, patience=120) as team:
            self.submit_a_ray_job()
            self.send_by_a2a()
            await self.lose_two_hosts(team)
        self.search_rays_records()
        step("shoal down")
        command("shoal", "down", "fleet", "--address", CLIENT)
        step("ray down")
        command("ray", "down", self.config, "--yes", cwd=CHECKOUT)
        await until(lambda: not any(map(ray_processes, (self.head, self.west))))
        self.count_effects()
        self.search_files()
        step("passed")

    def dashboard(self, path):
        """Ray's dashboard listens on the head's loopback only."""
        token = (HOME / ".ray" / "auth_token").read_text().strip()
        script = (
            "import sys, urllib.request as u;"
            f"r = u.Request('http://127.0.0.1:8265{path}');"
            f"r.add_header('Authorization', 'Bearer {token}');"
            "sys.stdout.buffer.write(u.urlopen(r).read())"
        )
        return command(*self.on_head(), sys.executable, "-c", script)

    def on_head(self):
        return "nsenter", f"--net=/proc/{self.head.pid}/ns/net"

    def nodes(self):
        time.sleep(1)
        listed = json.loads(self.dashboard("/api/v0/nodes"))["data"]["result"]["result"]
        return [node for node in listed if node["state"] == "ALIVE"]

    def submit_a_ray_job(self):
        step("ray job submit -- shoal run")
        submit = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265"]
        submit += ["--working-dir", self.folder, "--", "shoal", "run", ".", "--to", "scout"]
        printed = command(*self.on_head(), *submit, "--json")
        seen = json.loads(next(it for it in printed.splitlines() if it.startswith("{")))["output"]
        assert seen["host"] == "west", "the only host with a scanner"
        assert seen["folder"] == f"{HOME}/.shoal/fleet/team"
        assert "skills/greeting/SKILL.md" in seen["files"] and ".env" not in seen["files"]
        assert seen["secret"] == hashlib.sha256(SECRET.encode()).hexdigest()
        assert seen["unnamed"] is None
        assert f"secret of {len(SECRET)}" in str(seen["vault"])

    def send_by_a2a(self):
        step("A2A SendMessage")
        (self.ledger / "a2a.open").touch()
        parts = [{"text": "parcel"}, {"data": {"gate": "a2a"}}]
        message = {"messageId": "1", "role": "ROLE_USER", "parts": parts}
        reply = httpx.post(
            f"{self.url}/agents/mover/",
            json={
                "jsonrpc": "2.0",
                "id": 1,
                "method": "SendMessage",
                "params": {"message": message},
            },
            headers={"Authorization": f"Bearer {TOKEN}", "A2A-Version": "1.0"},
            timeout=120,
        )
        task = reply.raise_for_status().json()["result"]["task"]
        assert task["artifacts"][0]["parts"][0]["text"] == "parcel first"

    async def lose_two_hosts(self, team):
        step("a job on all three hosts")
        job = await team.submit(to="haul", input={"items": ITEMS, "gate": "haul"})

        async def hosts():
            tasks = (await job.detail()).tasks
            running = [it.worker for it in tasks if it.agent == "mover" and it.state == "running"]
            return {worker.partition("@")[2].partition(":")[0] for worker in running}

        async def loaded():
            return sum(effect.known for effect in (await job.detail()).effects) == len(ITEMS)

        await until(loaded)
        assert await hosts() == {"head", "east", "west"}
        step("killing east, and cutting off west")
        self.east.kill()
        self.west.cut_off()
        (self.ledger / "haul.open").touch()  # west's tasks see this too, and want to go on
        status = await asyncio.wait_for(job.wait(), 180)
        assert status.output == [f"{item} first" for item in ITEMS], status
        step("west comes back")
        self.west.plug_in()
        again = await team.submit(to="scout")
        assert (await asyncio.wait_for(again.result(), 240))["host"] == "west"

    def count_effects(self):
        """Last of all, so that the host that was cut off has had every chance to repeat one."""
        effects = (self.ledger / "effects").read_text().splitlines()
        once = [f"{verb} {item}" for verb in ("load", "unload") for item in [*ITEMS, "parcel"]]
        assert sorted(effects) == sorted(once)

    def search_rays_records(self):
        step("looking for secrets in Ray's records")
        paths = ("/api/jobs/", "/api/serve/applications/", "/api/v0/actors?detail=1")
        shown = "".join(map(self.dashboard, paths))
        assert "shoal.ingress" in shown and SECRET not in shown and TOKEN not in shown

    def search_files(self):
        step("looking for secrets in every host's logs, files and store")
        hosts = [self.scratch / host.name for host in (self.head, self.east, self.west)]
        files = [it for host in hosts for it in host.rglob("*") if it.is_file()]
        assert any(it.name == "shoal.db" for it in files)
        assert [it for it in files if SECRET.encode() in it.read_bytes()] == []
        assert [it.name for it in files if TOKEN.encode() in it.read_bytes()] == ["token"]


def ray_processes(host):
    time.sleep(1)
    titles = []
    for process in psutil.Process(host.pid).children(recursive=True):
        try:
            titles.append(" ".join(process.cmdline()))
        except psutil.NoSuchProcess:
            continue
    return [title for title in titles if "ray::" in title or "/ray/" in title]


def main():
    scratch = Path(sys.argv[1]).resolve()
    if "DRILL_IS_SEALED" not in os.environ:
        path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        sealed = {"DRILL_IS_SEALED": "1", "PATH": path, "HOME": str(HOME), "TMPDIR": str(TEMP)}
        sealed |= {"RAY_TMPDIR": str(TEMP), "RAY_USAGE_STATS_ENABLED": "0", "LANG": "C.UTF-8"}
        # The shell stays as process 1, to reap what the hosts leave.
        inside = ["bash", "-c", '"$@"; exit $?', "-", sys.executable, "-m", __spec__.name, scratch]
        os.execvpe(UNSHARE[0], [*UNSHARE, *inside], sealed)
    become_laptop(scratch)
    asyncio.run(Drill(scratch).run())


if __name__ == "__main__":
    main()
