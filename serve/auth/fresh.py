"""A table that is read at every request and changes now and then."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T")


class Fresh(Generic[T]):
    """A miss loads the table again, so new entries work at once. Misses share their loads."""

    def __init__(
        self, load: Callable[[], Awaitable[Mapping[str, T]]], keep_s: float, rest_s: float
    ) -> None:
        self._load = load
        self._keep_s = keep_s
        self._rest_s = rest_s
        """The least time between two loads."""
        self._table: Mapping[str, T] = {}
        self._loaded = self._tried = self._forgotten = -math.inf
        self._failure: Exception | None = None
        self._turn = asyncio.Lock()

    async def find(self, key: str) -> T | None:
        now = time.monotonic()
        if self._loaded < max(now - self._keep_s, self._forgotten) or key not in self._table:
            async with self._turn:
                if self._tried < now:
                    await self._reload()
                if self._failure:
                    raise self._failure.with_traceback(None)
        return self._table.get(key)

    def forget(self) -> None:
        self._forgotten = time.monotonic()

    async def _reload(self) -> None:
        await asyncio.sleep(max(0, self._tried + self._rest_s - time.monotonic()))
        began = time.monotonic()
        try:
            self._table, self._loaded, self._failure = await self._load(), began, None
        except Exception as error:
            self._failure = error
        self._tried = began
