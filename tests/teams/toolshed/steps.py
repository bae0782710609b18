import json
from pathlib import Path


async def call(task):
    name, _, number = task.text.partition(" ")
    if name == "double":
        return await task.tool("web.add", a=int(number), b=int(number))
    if name == "ask":
        return await task.ask("Which week?")
    result = await task.tool(name, **(task.input or {}))
    if number == "and wait":
        await task.ask("Go on?")
    return result


def customer(file: str, fails: bool = False) -> dict:
    record = json.loads(Path(file).read_text())
    if fails:
        raise ValueError(f"cannot use {record}")
    return record
