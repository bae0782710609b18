"""Running the real command line, and teams served by it."""

import asyncio
import contextlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import psutil

import shoal

TEAMS = Path(__file__).parent / "teams"
PATIENCE_S = 180
SHOAL = [sys.executable, "-P", "-m", "shoal"]


def cli(*arguments, cwd=None, env=None, stdin=subprocess.DEVNULL):
    return subprocess.run(
        [*SHOAL, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdin=stdin,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_S,
    )


def free_port():
    """From below the range that the system hands out, so that it stays free."""
    for port in random.SystemRandom().sample(range(20_000, 32_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("No port is free.")


async def until(condition):
    """Waits for a plain or async function to give something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        found = condition()
        if found := (await found if asyncio.iscoroutine(found) else found):
            return found
        await asyncio.sleep(0.05)
    raise TimeoutError(f"{condition} never came true")


async def outcome(team, text="", **request):
    """The status of a new job, once it is over or wants a person."""
    return await (await team.submit(text, **request)).wait()


async def reaches(job, **facts):
    """Waits until the job's status shows these facts, and returns it."""

    async def status_if_there():
        status = await job.status()
        return status if all(getattr(status, name) == it for name, it in facts.items()) else None

    return await until(status_if_there)


async def task_states(job):
    return {task.name: task.state for task in (await job.detail()).tasks}


def unique():
    return uuid.uuid4().hex


def copy_team(name, folder):
    return Path(shutil.copytree(TEAMS / name, folder / name))


class Served:
    """`shoal serve` on a team's folder. It can be stopped or killed, and started again."""

    token = "test-token"

    def __init__(self, folder, *options, env=None):
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"SHOAL_TOKEN": self.token} | (env or {})
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.output = self.folder / "serve.out"
        self._options = options
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.output.open("a") as output:
            self.process = subprocess.Popen(
                [*SHOAL, "serve", self.folder, "--port", str(self.port), *self._options],
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + PATIENCE_S
        while not self.is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"The team did not start:\n{self.output.read_text()}")
            time.sleep(0.1)

    def is_healthy(self):
        try:
            # Loading certificates for each look would take a tenth of a core from the start.
            return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_S)

    def kill_all(self):
        processes = self.processes()
        for number in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so none sees another die
            for process in processes:
                send(process, number)
        self.process.wait()

    def processes(self, title=""):
        return processes_under(self.process.pid, title)

    def replicas(self, agent):
        # While Serve calls a replica, its title ends in the method's name.
        return self.processes(rf"ServeReplica:[^:]+:{re.escape(agent)}[ .]")

    def lines(self, tag):
        """What the team's tools and steps have recorded under a tag, such as a job's id."""
        log = self.folder / f"{tag}.log"
        return log.read_text().splitlines() if log.exists() else []

    def open_gate(self, gate):
        (self.folder / f"{gate}.open").touch()

    def connect(self):
        return shoal.connect(self.url, self.token, patience=PATIENCE_S)

    def cli(self, *arguments):
        return cli(*arguments, cwd=self.folder, env=self.env)


def processes_under(pid, title=""):
    """Of this process and all below it, those whose command line matches the pattern `title`."""
    root = psutil.Process(pid)
    return [it for it in (root, *root.children(recursive=True)) if _has_title(it, title)]


def send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


def _has_title(process, title):
    try:
        words = process.cmdline()
    except psutil.NoSuchProcess:
        return False
    return bool(words and re.search(title, " ".join(words) + " "))
