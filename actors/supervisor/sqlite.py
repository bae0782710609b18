"""A store in a SQLite file."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.supervisor.database import Database, Row

_BAD_VALUE = (sqlite3.DataError, sqlite3.IntegrityError, sqlite3.ProgrammingError)


class Sqlite(Database):
    shared = False
    types: ClassVar = {"number": "INTEGER", "name": "TEXT"}
    for_update = ""  # a transaction holds the whole file

    def __init__(self, path: str) -> None:
        self.name = path
        self._in_wal_mode = False
        try:
            if not Path(path).exists():
                Path(path).touch(mode=0o600)
            self._connection = sqlite3.connect(path, isolation_level=None)
        except OSError as error:
            raise ShoalError(f"Cannot make {path}: {error.strerror}.", Cause.INVALID) from None
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def query(self, sql: str, *parameters: object) -> list[Row]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except OverflowError:
            raise self._failure("a number is too large", bad_value=True) from None
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def write(self, sql: str, rows: Sequence[Row]) -> None:
        try:
            if rows:
                self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def stream(self, sql: str) -> Iterator[Row]:
        try:
            yield from self._connection.execute(sql)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self._in_wal_mode:  # not at opening, since it changes the file
            self.query("PRAGMA journal_mode = WAL")
            self.query("PRAGMA synchronous = FULL")
            self._in_wal_mode = True
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._connection:
            self.query("BEGIN")
            yield

    def tables(self) -> list[str]:
        return [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type='table'")]

    def lock_schema(self) -> None:
        """Every transaction does."""

    def evict_writers(self) -> None:
        """A file's lock ends with the process that held it."""

    def twin(self) -> Database:
        return Sqlite(self.name)

    def close(self) -> None:
        self._connection.close()

    def _explain(self, error: sqlite3.Error) -> ShoalError:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            return ShoalError(f"{self.name} is not a Shoal store.", Cause.INVALID)
        reason = "it, or its folder, is read-only" if "READONLY" in code else str(error)
        return self._failure(reason, bad_value=isinstance(error, _BAD_VALUE))
