import asyncio
import hashlib
import os
import socket
from pathlib import Path

EDITION = "first"
LEDGER = Path(os.environ.get("LEDGER", ""))


async def move(task):
    await task.step("load", lambda: note(f"load {task.text}"))
    while not (LEDGER / f"{task.input['gate']}.open").exists():
        await asyncio.sleep(0.1)
    await task.step("unload", lambda: note(f"unload {task.text}"))
    return f"{task.text} {EDITION}"


async def look(task):
    folder = Path(__file__).parent
    return {
        "host": socket.gethostname(),
        "folder": str(folder),
        "files": sorted(str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file()),
        "secret": hashlib.sha256(os.environ["FLEET_SECRET"].encode()).hexdigest(),
        "unnamed": os.environ.get("UNNAMED_SECRET"),
        "vault": await task.tool("vault.visit"),
        "edition": EDITION,
    }


def note(line):
    with (LEDGER / "effects").open("a") as file:
        file.write(f"{line}\n")
