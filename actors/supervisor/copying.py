"""Copies a store, of either kind, into an empty one of either kind."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic_core import to_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.supervisor.database import Database, Row, open_database
from shoal.actors.supervisor.ownership import Ownership
from shoal.actors.supervisor.rows import marks
from shoal.actors.supervisor.schema import CONTENTS

BATCH_BYTES = 2**20


def back_up(source: Database, file: Path) -> int:
    """Writes one moment of the store as a SQLite store, and gives the number of jobs."""
    Ownership(source).visit()  # refuses a store that was moved, and so is out of date
    try:
        if file.exists():
            raise ShoalError(f"{file} exists already.", Cause.INVALID)
        with TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
            draft = Path(folder, file.name).resolve()
            with closing(open_database(str(draft))) as target:
                jobs = copy_store(source, target)
                target.query("PRAGMA journal_mode = DELETE")  # one file, readable anywhere
            draft.rename(file)
    except OSError as error:
        raise ShoalError(f"Cannot write {file}: {error.strerror}.", Cause.INVALID) from None
    return jobs


def move(source: Database, target: Database) -> int:
    """Copies the store and retires the source, whose unfinished jobs would otherwise run twice."""
    ownership = Ownership(source)
    _check_empty(target)
    ownership.claim()
    try:
        jobs = copy_store(source, target)
        with ownership.writing():
            source.query("UPDATE shoal SET moved_to = ?", target.name)
    finally:
        ownership.release()
    return jobs


def copy_store(source: Database, target: Database) -> int:
    """All or nothing: each table is read back and compared before the copy is committed."""
    with source.snapshot(), target.transaction():
        _check_empty(target)
        target.query("UPDATE shoal SET team = ?", *source.query("SELECT team FROM shoal")[0])
        for table, key in CONTENTS.items():
            select = f"SELECT * FROM {table} ORDER BY {key}"
            sent, found = hashlib.sha256(), hashlib.sha256()
            for rows, text in _batches(source.stream(select)):
                target.write(f"INSERT INTO {table} VALUES ({marks(rows[0])})", rows)
                sent.update(text)
            for _, text in _batches(target.stream(select)):
                found.update(text)
            if sent.digest() != found.digest():
                raise ShoalError(f"The copy of the table {table} differs, so nothing was kept.")
        jobs: int = target.query("SELECT COUNT(*) FROM jobs")[0][0]
    return jobs


def _check_empty(target: Database) -> None:
    [(tenure,)] = target.query(f"SELECT tenure FROM shoal{target.for_update}")
    if tenure or any(target.query(f"SELECT 1 FROM {table} LIMIT 1") for table in CONTENTS):
        message = f"{target.name} has been used already. Copy into an empty database."
        raise ShoalError(message, Cause.INVALID)


def _batches(rows: Iterable[Row]) -> Iterator[tuple[list[Row], bytearray]]:
    """Rows, each batch with its JSON."""
    batch, text = [], bytearray()
    for row in rows:
        batch.append(row)
        text += to_json(row)
        if len(text) >= BATCH_BYTES:
            yield batch, text
            batch, text = [], bytearray()
    if batch:
        yield batch, text
