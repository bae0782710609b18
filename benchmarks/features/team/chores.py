import asyncio

barriers: dict[str, asyncio.Barrier] = {}


async def echo(task):
    return task.text


async def confirm(text: str) -> str:
    """Gives its text back, once a person allows it."""
    return text


async def work(task):
    chore, *words = task.text.split()
    return await {"call": call, "meet": meet, "copy": copy}[chore](task, *words)


async def call(task, kind, manner, count, width):
    """Makes calls that each give their text back, and says how many did."""
    make = {
        "agent": lambda text: task.call("echo", text),
        "mcp": lambda text: task.tool("mirror.reflect", text=text),
        "approval": lambda text: task.tool("chores:confirm", text=text),
    }[kind]
    texts = [str(n).rjust(int(width), "x") for n in range(int(count))]
    if manner == "together":
        replies = await asyncio.gather(*map(make, texts))
    else:
        replies = [await make(text) for text in texts]
    return str(sum(reply == text for reply, text in zip(replies, texts, strict=True)))


async def meet(task, place, parties):
    """Waits until this many tasks have come to the place."""
    await barriers.setdefault(place, asyncio.Barrier(int(parties))).wait()
    return place


async def copy(task):
    """Copies each of the job's files, and names the copies."""

    async def one(path):
        text = await task.tool("files.read", path=path)
        await task.tool("files.write", path=f"copy/{path}", text=text)
        return f"copy/{path}"

    return " ".join(await asyncio.gather(*map(one, await task.tool("files.list"))))
