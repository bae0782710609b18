"""DBOS on its default store, SQLite."""

import asyncio
from contextlib import asynccontextmanager

from dbos import DBOS

from benchmarks.peers.layers import LayeredRunner


@DBOS.step()
async def step(text):
    return text


@DBOS.workflow()
async def layered(text, widths):
    layers = [await asyncio.gather(*(step(text) for _ in range(width))) for width in widths]
    return max(layers, key=len)


@asynccontextmanager
async def runner(folder):
    url = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "log_level": "ERROR",
            "run_admin_server": False,
        }
    )
    DBOS.launch()
    try:
        yield LayeredRunner(layered)
    finally:
        DBOS.destroy()
