"""What the store needs of a database. Queries are written once, with `?` for each parameter."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.supervisor.schema import version_of

RETRY_AFTER_S = 2

Row = Sequence[Any]


class StoreDown(ShoalError):
    """The store cannot be used, and what was asked of it is not to blame."""


class Database(ABC):
    name: str
    """For messages. It never holds a password."""
    shared: ClassVar[bool]
    """Other machines can reach it."""
    types: ClassVar[dict[str, str]]
    """Columns for a row's `number`, and for a `name`, which sorts by its bytes."""
    for_update: ClassVar[str]
    """Ends a SELECT whose rows must not change before the transaction ends."""

    @abstractmethod
    def query(self, sql: str, *parameters: object) -> list[Row]: ...

    @abstractmethod
    def write(self, sql: str, rows: Sequence[Row]) -> None:
        """Runs the statement for each row."""

    @abstractmethod
    def stream(self, sql: str) -> Iterator[Row]:
        """For results too large to hold. It needs a transaction or a snapshot."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Reads inside it see one moment, and hold up no writer."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def lock_schema(self) -> None:
        """Keeps others from making tables until the transaction ends."""

    @abstractmethod
    def evict_writers(self) -> None:
        """Ends the transactions that lost connections have left open."""

    @abstractmethod
    def twin(self) -> "Database":
        """Another connection, for another thread."""

    @abstractmethod
    def close(self) -> None: ...

    def _failure(self, reason: str, *, bad_value: bool) -> ShoalError:
        if bad_value:
            return ShoalError(f"The store cannot take a value: {reason}.", Cause.INVALID)
        message = f"The store {self.name} cannot be used: {reason}."
        return StoreDown(message, Cause.UNAVAILABLE, RETRY_AFTER_S)


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def open_database(location: str, *, create: bool = True) -> Database:
    """`location` is a postgresql:// URL or a SQLite file's path. Opening changes no store."""
    database: Database
    if is_postgres(location):
        from shoal.actors.supervisor.postgres import Postgres

        database = Postgres(location)
    elif re.search(r":/+[^/]*@|://|password\s*=", location):  # not quoted: it may hold a password
        raise ShoalError("A store is a postgresql:// URL or a file's path.", Cause.INVALID)
    elif not create and not Path(location).exists():
        raise _missing(location)
    else:
        from shoal.actors.supervisor.sqlite import Sqlite

        database = Sqlite(location)
    try:
        if not version_of(database) and not create:
            raise _missing(database.name)
    except ShoalError:
        database.close()
        raise
    return database


def _missing(name: str) -> ShoalError:
    return ShoalError(f"There is no store at {name}.", Cause.NOT_FOUND)
