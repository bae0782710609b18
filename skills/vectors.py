"""Keeps the vectors of descriptions on disk, so that only new ones are ever encoded."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from shoal.skills.cache import cache_folder
from shoal.skills.encoder import REVISION, Floats, encode

logger = logging.getLogger(__name__)


def vectors_of(texts: Sequence[str]) -> Floats:
    keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
    known = _recall(list(keys.values()))
    if new := [text for text, key in keys.items() if key not in known]:
        fresh = {keys[text]: row.tobytes() for text, row in zip(new, encode(new), strict=True)}
        _remember(fresh)
        known |= fresh
    return np.stack([np.frombuffer(known[keys[text]], np.float32) for text in texts])


def _recall(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    known: dict[bytes, bytes] = {}
    with _optional(), _connect() as store:
        for key in keys:
            known.update(store.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)))
    return known


def _remember(vectors: dict[bytes, bytes]) -> None:
    with _optional(), _connect() as store:
        store.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", vectors.items())


@contextmanager
def _connect() -> Iterator[sqlite3.Connection]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / f"vectors-{REVISION[:8]}.db")) as store, store:
        store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        store.execute("BEGIN")
        yield store


@contextmanager
def _optional() -> Iterator[None]:
    """A cache that is read-only, full or damaged costs time, not the answer."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        logger.warning("cannot use the vectors cached in %s: %s", cache_folder(), error)
