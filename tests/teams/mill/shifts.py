"""A task's text is a function's name and then its words."""

import asyncio
from pathlib import Path

HERE = Path(__file__).parent


async def dispatch(task):
    name, *words = task.text.split(" ")
    return await globals()[name](task, *words)


def record(tag, line):
    with (HERE / f"{tag}.log").open("a") as log:
        print(line, file=log)


def measure(bolt: int) -> int:
    """The length of a bolt of cloth."""
    return bolt * 3


async def think(task, turns="1"):
    return [await task.model(f"Turn {turn}") for turn in range(int(turns))]


async def fan(task, count, *words):
    return await asyncio.gather(*(task.call("spinner", " ".join(words)) for _ in range(int(count))))


async def linger(task, gate):
    record(gate, task.job)
    while not (HERE / f"{gate}.open").exists():
        await asyncio.sleep(0.02)


async def pay(task):
    await task.step("pay", record, task.job, "paid")
    return await think(task)
