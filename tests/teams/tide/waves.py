import asyncio
import os
from pathlib import Path

EDITION = "first"
HERE = Path(__file__).parent


async def ride(task):
    await task.step("before", lambda: note(task.text, "before"))
    while not await task.step("look", lambda: is_open(task.input or task.text)):
        pass
    await task.step("after", lambda: note(task.text, "after"))
    return f"{EDITION}{os.environ.get('SUFFIX', '')}"


async def is_open(gate):
    await asyncio.sleep(0.2)
    return (HERE / f"{gate}.open").exists()


def note(tag, line):
    with (HERE / f"{tag}.log").open("a") as file:
        file.write(f"{line}\n")
