"""What the tests' Python agent does. A task's text is a function's name and then its words."""

import asyncio
from pathlib import Path

HERE = Path(__file__).parent


async def dispatch(task):
    name, *words = task.text.splitlines()[0].split(" ")
    return await globals()[name](task, *words)


def record(tag, line):
    with (HERE / f"{tag}.log").open("a") as log:
        print(line, file=log)
    return line


def refund(tag: str, amount: int) -> str:
    """Pays money back."""
    return record(tag, f"refunded {amount}")


async def echo(task):
    return task.input


async def charge(task, tag, what):
    return await task.step("charge", record, tag, what)


async def slow_charge(task, tag):
    await charge(task, tag, "first")
    while not (HERE / f"{tag}.open").exists():
        await asyncio.sleep(0.02)
    return await charge(task, tag, "second")


async def ask_twice(task, tag):
    return await asyncio.gather(
        task.ask("Which week?"), task.tool("cases:refund", tag=tag, amount=5)
    )


async def via(task, to, *words):
    return await task.call(to, " ".join(words), task.input)


async def bounce(task, tag):
    await charge(task, tag, "visit")
    return await task.call("other/script", f"bounce {tag}")


async def count(task):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    return await task.model("How many?", schema=schema)


async def stream(task):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    chunks = await task.openai().chat.completions.create(
        model="any", messages=messages, stream=True
    )
    return "".join([chunk.choices[0].delta.content async for chunk in chunks])
