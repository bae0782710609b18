"""Made-up orders. Their dates follow the calendar, so last week always has the same figures."""

import sqlite3
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

DATABASE = Path(__file__).with_name("sample_orders.db")
# Orders in the week before last, and in last week.
WEEKLY_ORDERS = {"Kettle": (31, 58), "Mug": (44, 49), "Teapot": (19, 17), "Grinder": (26, 14)}


def last_weeks(today: date) -> tuple[date, date]:
    """The Mondays that began the week before last and last week."""
    monday = today - timedelta(days=today.weekday())
    return monday - timedelta(weeks=2), monday - timedelta(weeks=1)


def open_database(today: date) -> sqlite3.Connection:
    database = sqlite3.connect(DATABASE)
    with database:
        # Taking the write lock first makes a second server wait, then find the work done.
        database.execute("BEGIN IMMEDIATE")
        database.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, day, product)")
        (first_day,) = database.execute("SELECT min(day) FROM orders").fetchone()
        if first_day != last_weeks(today)[0].isoformat():
            database.execute("DELETE FROM orders")
            database.executemany(
                "INSERT INTO orders (day, product) VALUES (?, ?)", sorted(sample_orders(today))
            )
    return database


def sample_orders(today: date) -> Iterator[tuple[str, str]]:
    for product, counts in WEEKLY_ORDERS.items():
        for monday, count in zip(last_weeks(today), counts, strict=True):
            for number in range(count):
                yield (monday + timedelta(days=number % 7)).isoformat(), product
