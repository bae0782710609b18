"""Writes this release's store, which every later release must open and resume.

python -m tests.releases

A new release starts with a copy of the latest one's team. Once a release is out, its folder stays.
"""

import asyncio
import hashlib
import shutil
import socket
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

import shoal
from shoal.testing import ScriptedModel
from tests.harness import PATIENCE_S, Served, reaches, task_states, until
from tests.releases.jobs import JOBS, TOKEN, script, submit

HERE = Path(__file__).parent


async def set_the_scene(served, model, token):
    def has_happened(*lines):
        return until(lambda: set(lines) <= set(served.lines("calls")))

    async def items_are_done():
        return list((await task_states(jobs["workflow"])).values()).count("completed") == 3

    async with shoal.connect(served.url, token, patience=PATIENCE_S) as team:
        jobs = {"unknown outcome": await submit(team, "unknown outcome")}
        await has_happened("paid once")
        served.replicas("porter")[0].kill()
        await jobs["unknown outcome"].wait()
        jobs |= {name: await submit(team, name) for name in JOBS}
        await jobs["question"].wait()
        await jobs["question"].answer("The first.")
        for name in ("finished", "planned"):
            await jobs[name].result()
        await reaches(jobs["failed"], state="failed")
        await has_happened("stamped week", "paid twice", "looked at errand", "looked at two")
        for name in ("question", "approval", "unknown outcome"):
            await reaches(jobs[name], state="input-required", running=False)
        await until(items_are_done)
        await until(lambda: any(request.turn == 2 for request in model.requests))


def dump(store, token):
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("UPDATE tenures SET host = 'host'")
        text = "\n".join(connection.iterdump())
    issued, known = (hashlib.sha256(it.encode()).hexdigest() for it in (token, TOKEN))
    return text.replace(f"@{socket.gethostname()}:", "@host:").replace(issued, known) + "\n"


def write(release, scratch):
    if not release.exists():
        latest = max(HERE.glob("*/team"), key=lambda it: Version(it.parent.name))
        shutil.copytree(latest, release / "team")
    folder = shutil.copytree(release / "team", scratch / "team")
    with ScriptedModel(script(folder / "later.open")) as model:
        with Served(folder, env={"MODEL_URL": model.url}) as served:
            token = served.cli("tokens", "create", "ann").stdout.strip()
            asyncio.run(set_the_scene(served, model, token))
            served.kill_all()
        served.open_gate("later")  # lets the model server end
    text = dump(folder / ".shoal" / "shoal.db", token)
    assert str(scratch) not in text
    (release / "store.sql").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(HERE / version("shoal"), Path(scratch))
