import asyncio
from pathlib import Path

HERE = Path(__file__).parent


async def ship(task):
    def record(stage):
        with (HERE / "parcels.log").open("a") as log:
            log.write(f"{stage} {task.text}\n")

    await task.step("pack", lambda: record("packed"))
    while not (HERE / f"{task.input}.open").exists():
        await asyncio.sleep(0.1)
    await task.step("send", lambda: record("sent"))
    return task.text
