"""The MCP server of the orders example."""

import asyncio
import runpy
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import mcp

ORDERS = Path(__file__).parents[1] / "examples" / "orders"


async def test_two_orders_servers_started_at_once_agree_with_their_database(tmp_path):
    folder = shutil.copytree(ORDERS, tmp_path / "orders", ignore=shutil.ignore_patterns("*.db"))
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["orders_server.py"], cwd=folder
    )

    async def ask(tool):
        async with mcp.Client(command) as client:
            assert all(t.annotations.read_only_hint for t in (await client.list_tools()).tools)
            return (await client.call_tool(tool, {})).content[0].text

    totals, movers = await asyncio.gather(ask("weekly_totals"), ask("product_movers"))
    assert "138 orders, up 15% from 120" in totals
    assert "Kettle rose the most, from 31 to 58" in movers
    assert "Grinder fell the most, from 26 to 14" in movers
    with closing(sqlite3.connect(folder / "sample_orders.db")) as database:
        assert database.execute("SELECT count(*) FROM orders").fetchone() == (138 + 120,)


def test_last_weeks_orders_are_the_same_on_any_day(tmp_path):
    sample_data = runpy.run_path(shutil.copy(ORDERS / "sample_data.py", tmp_path))
    for today in (date(2026, 12, 25) + timedelta(days=days) for days in range(15)):
        with closing(sample_data["open_database"](today)) as database:
            days = [
                date.fromisoformat(day) for (day,) in database.execute("SELECT day FROM orders")
            ]
        last_week = (today - timedelta(weeks=1)).isocalendar()[:2]
        assert sum(day.isocalendar()[:2] == last_week for day in days) == 138
