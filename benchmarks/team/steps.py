async def step(task):
    return task.text


async def lookup(key: str) -> str:
    """Looks a key up."""
    return f"value of {key}"
