"""A task's text is a function's name and then its words."""

import asyncio
import os
import time

from props import errand, record, wait_for  # noqa: F401

import shoal


async def dispatch(task):
    name, *words = task.text.split(" ")
    return await globals()[name](task, *words)


def refund(tag: str, amount: int) -> str:
    """Pays money back."""
    return record(tag, f"refunded {amount}")


def weigh(parcel: int) -> str:
    """Weighs a parcel."""
    return f"Parcel {parcel} weighs {parcel % 7} kg."


async def stamp(task, word):
    return await task.step("stamp", record, task.job, word)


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
