import asyncio
from dataclasses import replace
from pathlib import Path

HERE = Path(__file__).parent


def record(tag, line):
    with (HERE / f"{tag}.log").open("a") as log:
        print(line, file=log)


async def clerk(task):
    """Does what the first line of its text says."""
    verb, *words = task.text.splitlines()[0].split(" ")
    match verb:
        case "add":
            return sum(map(int, words)) + sum(task.needs.values())
        case "tools":
            return [await task.tool(name, **arguments) for name, arguments in task.input]
        case "pay":
            await task.step("pay", record, task.job, "paid")
            if words:
                raise ValueError("the receipt is missing")
            return "paid"
        case "mend":
            await task.step("pay", record, task.job, "paid")
            return "mended" if task.feedback else "broken"
        case "wait":
            while not (HERE / f"{words[0]}.open").exists():
                await asyncio.sleep(0.02)
            return [await task.amendments(), await task.history()]
        case "fail":
            raise ValueError("it cannot be done")
    return "clerk"


async def spare(task):
    return await clerk(task) if task.text.startswith(("add", "pay", "fail")) else "spare"


def page(number: int, size: int = 600) -> str:
    """Reads a page."""
    return f"page {number} " + "lorem " * (size // 6) + f"end of {number}"


def publish(tag: str) -> str:
    """Publishes."""
    record(tag, "published")
    return "published"


def not_thirteen(output):
    return "that is unlucky" if output["stars"] == -13 else None


def before_model(prompt):
    if "forbidden" in prompt.messages[0].text:
        raise ValueError("not that topic")
    return replace(prompt, system=prompt.system + " [hooked]")


def after_model(prompt, reply):
    return replace(reply, text=reply.text.replace("darn", "****"))


def before_tool(name, arguments):
    if arguments.get("number") == 666:
        raise ValueError("not that page")
    return {**arguments, "number": 1} if arguments.get("number") == -1 else None


def after_tool(name, arguments, result):
    return "[private]" if arguments.get("number") == 999 else None
