import asyncio


async def step(task):
    """Passes its text on. A text such as `sleep 0.5` takes that long."""
    if task.text.startswith("sleep "):
        await asyncio.sleep(float(task.text[6:]))
    return task.text


async def lookup(key: str) -> str:
    """Looks a key up."""
    return f"value of {key}"
