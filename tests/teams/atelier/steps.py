import asyncio
import os
from pathlib import Path

from shoal.actors.spec.failure import ShoalError


async def make_calls(task):
    """Each call is a tool's name and arguments, a question, or a list of calls made at once."""

    async def make(call):
        if isinstance(call, str):
            return await task.ask(call)
        if isinstance(call, list):
            return await asyncio.gather(*map(make, call))
        if "delegate" in call:
            return await task.call("hand", input=call["delegate"])
        try:
            return await task.tool(call["tool"], **call["with"])
        except ShoalError as error:
            return f"error: {error}"

    return [await make(call) for call in task.input]


async def make_calls_without_bubblewrap(task):
    os.environ["PATH"] = "/nowhere"
    return await make_calls(task)


def die_once(name, arguments, result):
    """Ends the replica after a command's changes are saved and before its result is."""
    died = Path(__file__).with_name("died")
    if "then die" in arguments.get("command", "") and not died.exists():
        died.touch()
        os._exit(1)
