import asyncio
import time


async def nap(task):
    began = time.time()
    await asyncio.sleep(task.input)
    return began
