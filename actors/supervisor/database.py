"""The database under the store, and its schema."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from shoal.actors.spec.failure import Cause, ShoalError

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE jobs (
            number BIGINT PRIMARY KEY, id TEXT NOT NULL UNIQUE, caller TEXT NOT NULL,
            context_id TEXT NOT NULL, state TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL,
            confidence DOUBLE PRECISION, status TEXT NOT NULL)""",
        "CREATE INDEX jobs_by_state ON jobs (state, number)",
        "CREATE INDEX jobs_by_context ON jobs (context_id)",
        "CREATE INDEX jobs_by_update ON jobs (updated)",
        """CREATE TABLE events (
            job BIGINT NOT NULL, seq BIGINT NOT NULL, task BIGINT NOT NULL, kind TEXT NOT NULL,
            data TEXT NOT NULL, blob TEXT, PRIMARY KEY (job, seq))""",
        """CREATE TABLE blobs (
            job BIGINT NOT NULL, digest TEXT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (job, digest))""",
        """CREATE TABLE records (
            scope TEXT NOT NULL, key TEXT NOT NULL, version BIGINT NOT NULL, value TEXT NOT NULL,
            updated DOUBLE PRECISION NOT NULL, PRIMARY KEY (scope, key))""",
    ],
]
"""In order. A store's version is the number of them that it has had."""

Row = Sequence[Any]


class Database:
    def __init__(self, path: str) -> None:
        self._path = path
        with self._errors():
            self._connection = sqlite3.connect(path, isolation_level=None)
            self._migrate()

    def query(self, sql: str, *parameters: object) -> list[Row]:
        with self._errors():
            return self._connection.execute(sql, parameters).fetchall()

    def write(self, sql: str, rows: Iterable[Row]) -> None:
        self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        self._connection.close()

    def _migrate(self) -> None:
        known = self.query("SELECT name FROM sqlite_master WHERE name = 'meta'")
        version = self.query("SELECT version FROM meta")[0][0] if known else 0
        if version > len(MIGRATIONS):
            message = f"{self._path} was written by a newer Shoal. Upgrade Shoal to open it."
            raise ShoalError(message, Cause.INVALID)
        self.query("PRAGMA journal_mode = WAL")
        self.query("PRAGMA synchronous = FULL")
        if version < len(MIGRATIONS):
            with self.transaction():
                if not known:
                    self.query("CREATE TABLE meta (version BIGINT NOT NULL, owner TEXT NOT NULL)")
                    self.query("INSERT INTO meta VALUES (0, '')")
                for migration in MIGRATIONS[version:]:
                    for statement in migration:
                        self.query(statement)
                self.query("UPDATE meta SET version = ?", len(MIGRATIONS))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            message = f"The store {self._path} failed: {error}."
            raise ShoalError(message, Cause.UNAVAILABLE, retry_after=5) from error


def open_database(location: str) -> Database:
    """`location` is a SQLite file's path."""
    return Database(location)
