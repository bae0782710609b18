"""Copies a store, of either kind, into an empty one of either kind."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_core import to_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.supervisor.database import Database, Row, open_database
from shoal.actors.supervisor.ownership import Ownership, check_usable
from shoal.actors.supervisor.rows import marks
from shoal.actors.supervisor.schema import contents, migrate, version_of

BATCH_BYTES = 2**20


def back_up(source: Database, file: Path) -> int:
    """Writes one moment of the store as a SQLite store, and gives the number of jobs."""
    try:
        if file.exists():
            raise ShoalError(f"{file} exists already.", Cause.INVALID)
        with TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
            draft = Path(folder, file.name).resolve()
            with closing(open_database(str(draft))) as target:
                jobs = copy_store(source, target)
                target.query("UPDATE shoal SET is_backup = 1")
                target.query("PRAGMA journal_mode = DELETE")  # one file, readable anywhere
            draft.rename(file)
    except OSError as error:
        raise ShoalError(f"Cannot write {file}: {error.strerror}.", Cause.INVALID) from None
    return jobs


def move(source: Database, target: Database) -> int:
    """Copies the store and retires the source, whose unfinished jobs would otherwise run twice."""
    ownership = Ownership(source)
    _check_unused(target)
    ownership.claim()
    try:
        jobs = copy_store(source, target)
        with ownership.writing():
            source.query("UPDATE shoal SET moved_to = ?", target.name)
    finally:
        ownership.release()
    return jobs


def copy_store(source: Database, target: Database) -> int:
    """All or nothing: each table is read back and compared before the copy is committed.

    The copy has the source's format, so that an older release can still open its backup.
    """
    check_usable(source)
    with source.snapshot(), target.transaction():
        target.lock_schema()
        _check_unused(target)
        migrate(target, version_of(source))
        if version_of(target) != version_of(source):  # a command has made its tables already
            raise _used(target)
        [facts] = source.query("SELECT team, is_backup FROM shoal")
        target.query("UPDATE shoal SET team = ?, is_backup = ?", *facts)
        for table in contents(target):
            select, sent = f"SELECT * FROM {table}", 0
            for rows, checksum in _batches(source.stream(select)):
                target.write(f"INSERT INTO {table} VALUES ({marks(rows[0])})", rows)
                sent += checksum
            if sent != sum(checksum for _, checksum in _batches(target.stream(select))):
                raise ShoalError(f"The copy of the table {table} differs, so nothing was kept.")
        jobs: int = target.query("SELECT COUNT(*) FROM jobs")[0][0]
    return jobs


def _check_unused(target: Database) -> None:
    if version_of(target) and (
        target.query(f"SELECT tenure FROM shoal{target.for_update}")[0][0]
        or any(target.query(f"SELECT 1 FROM {table} LIMIT 1") for table in contents(target))
    ):
        raise _used(target)


def _used(target: Database) -> ShoalError:
    message = f"{target.name} has been used already. Copy into an empty database."
    return ShoalError(message, Cause.INVALID)


def _batches(rows: Iterable[Row]) -> Iterator[tuple[list[Row], int]]:
    """Rows, each batch with the sum of its rows' hashes, which holds in any order."""
    batch: list[Row] = []
    size = checksum = 0
    for row in rows:
        batch.append(row)
        size += len(text := to_json(row))
        checksum += int.from_bytes(hashlib.sha256(text).digest())
        if size >= BATCH_BYTES:
            yield batch, checksum
            batch, size, checksum = [], 0, 0
    if batch:
        yield batch, checksum
