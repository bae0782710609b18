"""A task's text is a function's name and then its words. Each call leaves a line in calls.log."""

import time
from pathlib import Path

HERE = Path(__file__).parent
GATE = HERE / "later.open"
"""It is missing while the store is written, and there when it is resumed."""


async def dispatch(task):
    name, *words = task.text.split("\n")[0].split(" ")
    return await globals()[name](task, *words)


def record(line):
    with (HERE / "calls.log").open("a") as log:
        print(line, file=log)
    return line


def held(line):
    record(line)
    while not GATE.exists():
        time.sleep(0.02)
    return line


def weigh(parcel: int) -> str:
    """Weighs a parcel."""
    return record(f"weighed {parcel}")


def refund(amount: int) -> str:
    """Pays money back."""
    return record(f"refunded {amount}")


async def stamp(task, word):
    return await task.step("stamp", record, f"stamped {word}")


async def look(task, word):
    return await task.step("look", held, f"looked at {word}")


async def pay(task, word):
    return [await stamp(task, word), await task.step("pay", held, f"paid {word}")]


async def gather(task):
    await stamp(task, "after")
    return task.needs["items"]


async def report(task):
    order = await task.tool("files.read", path="order.txt")
    await task.tool("files.write", path="report.txt", text=f"Sent: {order}")
    await task.tool("notes.write", name="customer", text="Prefers 鱼.")
    return "long " * 900


async def recall(task):
    return await task.tool("notes.read")


async def flaky(task):
    stamped = await stamp(task, "flaky")
    if not GATE.exists():
        raise ValueError("not yet")
    return stamped


async def errand(task):
    """One call of each kind that has an answer, and then one that has none yet."""
    return [
        await stamp(task, "errand"),
        await task.step("no arguments", lambda: record("plain step")),
        await task.model("Think."),
        await task.tool("steps:weigh", parcel=2),
        await task.call("porter", "stamp child", {"weight": 1.5}),
        await task.tool("files.write", path="draft.txt", text="Half done."),
        await look(task, "errand"),
        await task.tool("files.read", path="draft.txt"),
    ]


async def interview(task):
    return [await task.ask("Which week?"), await stamp(task, "week"), await task.ask("Which shop?")]


async def repay(task):
    return [await stamp(task, "repay"), await task.tool("steps:refund", amount=7)]
