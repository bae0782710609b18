"""The store's tables, and bringing a database up to date with them."""

from typing import TYPE_CHECKING

from shoal.actors.spec.failure import Cause, ShoalError

if TYPE_CHECKING:
    from shoal.actors.supervisor.database import Database

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE shoal (
            version BIGINT NOT NULL, team TEXT, tenure TEXT, owner TEXT, writer TEXT,
            moved_to TEXT, is_backup BIGINT NOT NULL DEFAULT 0)""",
        "INSERT INTO shoal (version) VALUES (0)",
        "CREATE TABLE tenures (id {name} PRIMARY KEY, host TEXT NOT NULL, beats BIGINT)",
        """CREATE TABLE jobs (
            number {number} PRIMARY KEY, id {name} NOT NULL UNIQUE, caller {name} NOT NULL,
            target {name} NOT NULL, context_id {name} NOT NULL, state {name} NOT NULL,
            stamp BIGINT NOT NULL, updated DOUBLE PRECISION NOT NULL,
            confidence DOUBLE PRECISION, status TEXT NOT NULL)""",
        "CREATE INDEX jobs_by_state ON jobs (state, number)",
        "CREATE INDEX jobs_by_caller ON jobs (caller, number)",
        "CREATE INDEX jobs_by_target ON jobs (target, number)",
        "CREATE INDEX jobs_by_context ON jobs (context_id, number)",
        "CREATE INDEX jobs_by_stamp ON jobs (stamp)",
        "CREATE INDEX rated_jobs ON jobs (number) WHERE confidence IS NOT NULL",
        "CREATE INDEX rated_jobs_by_stamp ON jobs (stamp) WHERE confidence IS NOT NULL",
        """CREATE TABLE tallies (
            caller {name} NOT NULL, target {name} NOT NULL, state {name} NOT NULL,
            jobs BIGINT NOT NULL, PRIMARY KEY (caller, target, state))""",
        """CREATE TABLE events (
            job BIGINT NOT NULL, seq BIGINT NOT NULL, data TEXT NOT NULL, blob {name},
            PRIMARY KEY (job, seq))""",
        """CREATE TABLE blobs (
            job BIGINT NOT NULL, digest {name} NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (job, digest))""",
        """CREATE TABLE calls (
            number {number} PRIMARY KEY, job BIGINT NOT NULL, seq BIGINT NOT NULL,
            agent {name} NOT NULL, kind {name} NOT NULL, name {name} NOT NULL)""",
        "CREATE INDEX calls_by_job ON calls (job, number)",
        "CREATE INDEX calls_by_agent ON calls (agent, number)",
        "CREATE INDEX calls_by_name ON calls (name, number)",
        """CREATE TABLE records (
            scope {name} NOT NULL, key {name} NOT NULL, version BIGINT NOT NULL,
            value TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL, PRIMARY KEY (scope, key))""",
    ],
]
"""In order. A store's version is the number of them that it has had.

One that has been released never changes. None takes a column from `OWNERSHIP`.
"""

OWNERSHIP = ("shoal", "tenures")
"""The tables that say who may write, which are read before a store is migrated."""


def contents(database: "Database") -> list[str]:
    """The tables that hold a team's work."""
    return sorted(table for table in database.tables() if table not in OWNERSHIP)


def version_of(database: "Database") -> int:
    """0 for an empty database. Only reads, so that what is refused stays untouched."""
    tables = database.tables()
    if not tables:
        return 0
    if "shoal" not in tables:
        message = f"{database.name} is not a Shoal store: it holds other tables ({tables[0]})."
        raise ShoalError(message, Cause.INVALID)
    version: int = database.query("SELECT version FROM shoal")[0][0]
    if version > len(MIGRATIONS):
        message = f"{database.name} was written by a newer Shoal. Upgrade Shoal to open it."
        raise ShoalError(message, Cause.INVALID)
    return version


def is_current(database: "Database") -> bool:
    return version_of(database) == len(MIGRATIONS)


def migrate(database: "Database", to: int | None = None) -> None:
    """Runs in a transaction, whose caller shuts out any server of an older release."""
    start = version_of(database)
    for version, migration in enumerate(MIGRATIONS[start:to], start + 1):
        for statement in migration:
            database.query(statement.format(**database.types))
        database.query("UPDATE shoal SET version = ?", version)


def create_if_empty(database: "Database") -> None:
    if not version_of(database):
        with database.transaction():
            database.lock_schema()
            if not version_of(database):
                migrate(database)
