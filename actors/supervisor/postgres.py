"""A store in PostgreSQL. A lost connection fails the work in hand, and is made again afterwards."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.supervisor.database import Database, Row

RECONNECT_AFTER_S = 0.5
STREAM_ROWS = 20
"""Few, since one can hold 32 MB."""
SCHEMA_LOCK = 0x5_40A1

_CONNECTION = {
    "application_name": "shoal",
    "connect_timeout": 10,
    # After a failover a standby may answer first, and a connection to it would never mend.
    "target_session_attrs": "read-write",
    # With these a silent network is an error within seconds.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 15_000,
}
_SESSION = """
    SET lock_timeout = '30s';
    SET idle_in_transaction_session_timeout = '60s';
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; -- a plan made while a table is small must suit it when it is large
    SET jit = off;
    SET extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'"""
_BAD_VALUE = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded)


class Postgres(Database):
    shared = True
    types: ClassVar = {"number": "BIGINT", "name": 'TEXT COLLATE "C"'}
    for_update = " FOR UPDATE"

    def __init__(self, url: str) -> None:
        self._url = url
        self._options: dict[str, Any] = _CONNECTION | _parse(url) | {"client_encoding": "utf8"}
        host, port, name = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.name = f"postgresql://{host}{port and ':'}{port}/{name}"
        self._connection: psycopg.Connection[Row] | None = None
        self._in_transaction = False
        self._refusal: tuple[float, ShoalError] | None = None

    def query(self, sql: str, *parameters: object) -> list[Row]:
        with self._connected() as connection:
            cursor = connection.execute(_translate(sql), parameters)
            return [] if cursor.rownumber is None else cursor.fetchall()

    def write(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            self.query(sql, *rows[0])  # cheaper than the pipeline of executemany
        elif rows:
            with self._connected() as connection:
                connection.cursor().executemany(_translate(sql), rows)

    def stream(self, sql: str) -> Iterator[Row]:
        with self._connected() as connection, connection.cursor("stream") as cursor:
            cursor.itersize = STREAM_ROWS
            yield from cursor.execute(_translate(sql))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            self._in_transaction = True
            try:
                yield
            finally:
                self._in_transaction = False

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.transaction():
            self.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self.query("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield

    def tables(self) -> list[str]:
        rows = self.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        return [name for (name,) in rows]

    def lock_schema(self) -> None:
        self.query("SELECT pg_advisory_xact_lock(?)", SCHEMA_LOCK)

    def evict_writers(self) -> None:
        self.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND usename = current_user"
            " AND pid <> pg_backend_pid() AND pid IN (SELECT pid FROM pg_locks"
            " WHERE relation = 'shoal'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock'))"
        )

    def twin(self) -> Database:
        return Postgres(self._url)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        try:
            # Never within a transaction, whose rest would then be committed without its start.
            if not self._connection or (self._connection.closed and not self._in_transaction):
                self._connection = self._connect()
            yield self._connection
        except psycopg.Error as error:
            raise self._explain(error) from None

    def _connect(self) -> psycopg.Connection[Row]:
        if self._refusal and time.monotonic() < self._refusal[0]:
            raise self._refusal[1].with_traceback(None)
        try:
            connection = psycopg.connect(autocommit=True, **self._options)
        except psycopg.Error as error:
            self._refusal = time.monotonic() + RECONNECT_AFTER_S, self._explain(error)
            raise
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise ShoalError(f"{self.name} must be in UTF8, not {encoding}.", Cause.INVALID)
        connection.execute(_SESSION)
        return connection

    def _explain(self, error: psycopg.Error) -> ShoalError:
        # The first line only: the detail that follows can quote a row.
        reason = str(error).partition("\n")[0].rstrip(".")
        return self._failure(reason, bad_value=isinstance(error, _BAD_VALUE))


def _parse(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and it takes part of an odd password for the host."""
    try:
        if re.fullmatch(r"\w+://([^/@]*@)?[^@]*", url):
            options = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
                return options
    except psycopg.Error:
        pass
    message = (
        "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with %40 for @, %2F for / and %25 for % in the password."
    )
    raise ShoalError(message, Cause.INVALID)


def _translate(sql: str) -> bytes:
    return sql.replace("?", "%s").encode()
