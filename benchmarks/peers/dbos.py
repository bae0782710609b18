"""DBOS on SQLite in WAL mode. It is slower without that, and no faster on PostgreSQL."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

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
    with closing(sqlite3.connect(path := folder / "dbos.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    DBOS(
        config={
            "name": "bench",
            "system_database_url": f"sqlite:///{path}",
            "log_level": "ERROR",
            "run_admin_server": False,
        }
    )
    DBOS.launch()
    try:
        yield LayeredRunner(layered)
    finally:
        DBOS.destroy()
