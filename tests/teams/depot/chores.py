"""A task's text is a function's name and then its words."""

import asyncio
import os
import time
from pathlib import Path

import shoal

HERE = Path(__file__).parent


async def dispatch(task):
    name, *words = task.text.split(" ")
    return await globals()[name](task, *words)


def record(tag, line):
    with (HERE / f"{tag}.log").open("a") as log:
        print(line, file=log)
    return line


def wait_for(gate):
    while not (HERE / f"{gate}.open").exists():
        time.sleep(0.02)


def refund(tag: str, amount: int) -> str:
    """Pays money back."""
    return record(tag, f"refunded {amount}")


def weigh(parcel: int) -> str:
    """Weighs a parcel."""
    return f"Parcel {parcel} weighs {parcel % 7} kg."


def _held(job, step, gate, idempotency_key):
    record(job, f"{step} {idempotency_key}")
    wait_for(gate)
    return step


async def stamp(task, word):
    return await task.step("stamp", record, task.job, word)


async def errand(task, step, gate):
    """A step and a model call, then a step that lasts until the gate opens, then one more."""
    await stamp(task, "first")
    thought = await task.model(task.job)
    held = await task.step(step, _held, task.job, step, gate)
    await stamp(task, "last")
    return [thought, held]


async def stall(task, seconds):
    async def block_the_loop():
        record(task.job, "stall")
        time.sleep(float(seconds))

    await task.step("stall", block_the_loop)


async def poison(task):
    await asyncio.sleep(0.1)
    os._exit(1)


async def linger(task, gate):
    record(task.job, "linger")
    await asyncio.to_thread(wait_for, gate)
    return "alive"


async def call(task, *words):
    return await task.call("porter", " ".join(words))


async def refunds(task, *amounts):
    await stamp(task, "before")
    calls = (task.tool("chores:refund", tag=task.job, amount=int(it)) for it in amounts)
    return [str(it) for it in await asyncio.gather(*calls, return_exceptions=True)]


async def survey(task, questions):
    return await asyncio.gather(*(task.ask(str(number)) for number in range(int(questions))))


async def bulk(task, megabytes):
    return await task.step("look", lambda: os.urandom(int(megabytes) * 10**6 // 2).hex())


async def jilted(task):
    def order():
        record(task.job, "order")
        raise shoal.ShoalError("The supplier canceled it.", shoal.Cause.CANCELED)

    await task.step("order", order)
