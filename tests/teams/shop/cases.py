"""What the tests' Python agents do. A task's text is a function's name and then its words."""

import asyncio
import uuid

from props import HERE, errand, record, wait_for  # noqa: F401

import shoal


async def dispatch(task):
    name, *words = task.text.split(" ")
    return await globals()[name.lower()](task, *words)


def block(task):
    wait_for(task.input["gate"])
    return "through"


def convert(amount: float, rate: float = 2) -> float:
    """Converts an amount to another currency."""
    return amount * rate


def glance(amount: int) -> str:
    return f"glanced at {amount}"


async def say(task, *words):
    return " ".join(words)


async def echo(task, *words):
    return task.input


async def envelope(task):
    return {"input": task.input, "needs": task.needs, "item": task.item}


async def spoil(task):
    task.input["items"].clear()


async def fail(task, *words):
    raise ValueError(" ".join(words))


async def flaky(task, gate):
    record(task.job, f"flaky {gate}")
    if not (HERE / f"{gate}.open").exists():
        raise ValueError("not yet")
    return "mended"


async def unstorable(task):
    return object()


async def hang(task):
    try:
        await asyncio.Event().wait()
    finally:
        record(task.job, "stopped")


async def charge(task, what):
    return await task.step("charge", record, task.job, what)


async def undo(task, *words):
    return record(task.job, f"undo {task.input['effects'][0]['result']}")


async def call(task, to, *words):
    return await task.call(to, " ".join(words), input=task.input)


async def fan(task, to):
    return await asyncio.gather(*(task.call(to, text) for text in task.input))


async def recurse(task):
    return await task.call("script", "recurse")


async def tool(task, name):
    return await task.tool(name, **task.input)


async def refunds(task):
    calls = (task.tool("till.refund", tag=task.job, amount=amount) for amount in task.input)
    return [str(it) for it in await asyncio.gather(*calls, return_exceptions=True)]


async def think(task, *words):
    return await task.model(" ".join(words))


async def interview(task):
    await task.step("before", record, task.job, "before")
    return [await task.ask("Which week?"), await task.ask("Which shop?")]


async def diverge(task):
    await task.step("charge", record, task.job, uuid.uuid4().hex)
    await task.ask("Go on?")


async def unsteady(task):
    def look():
        record(task.job, "look")
        if len((HERE / f"{task.job}.log").read_text().split()) < 3:
            raise shoal.ShoalError("The line is busy.", shoal.Cause.UNAVAILABLE)
        return "seen"

    return await task.step("look", look)


async def linger(task, gate):
    await asyncio.to_thread(wait_for, gate)
    return "alive"
