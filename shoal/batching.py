"""How the client's submissions and waits travel: those made at about the same time, together."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from itertools import chain, islice
from typing import TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from shoal.actors.spec.events import Event
from shoal.actors.spec.failure import ShoalError, failure_of
from shoal.actors.spec.submission import (
    MAX_BATCH_JOBS,
    MAX_ROWS_IN_FLIGHT,
    News,
    Receipt,
    Submission,
    Until,
)
from shoal.actors.spec.work import JobStatus
from shoal.wire import Wire

T = TypeVar("T")

MAX_BATCH_BYTES = 4 * 2**20

_RECEIPTS = TypeAdapter(list[Receipt])
_NEWS = TypeAdapter(dict[str, News])


async def run_rows(run: Callable[[T], Awaitable[None]], rows: Iterable[T]) -> None:
    """Many at once, though not so many that a large batch fills the memory."""
    left = iter(rows)

    async def work_from(first: T) -> None:
        for row in chain([first], left):
            await run(row)

    await asyncio.gather(*map(work_from, islice(left, MAX_ROWS_IN_FLIGHT)))


class Submitter:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._unsent: list[tuple[bytes, asyncio.Future[Receipt]]] = []
        self._sending: asyncio.Task[None] | None = None

    async def submit(self, submission: Submission) -> JobStatus:
        answered: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        if not self._unsent:
            self._sending = asyncio.create_task(self._send())
        self._unsent.append((to_json(submission, exclude_none=True), answered))
        status = _unless_failed(await answered)
        assert status
        return status

    async def close(self) -> None:
        if self._sending:
            await _stop(self._sending)

    async def _send(self) -> None:
        while batch := self._next_batch():
            body = b'{"jobs":[%b]}' % b",".join(encoded for encoded, _ in batch)
            try:
                reply = await self._wire.send_patiently("/api/batches", body)
                receipts = _RECEIPTS.validate_json(reply)
            except Exception as error:  # the callers must hear of it, whatever it is
                receipts = [Receipt(error=failure_of(error))] * len(batch)
            del self._unsent[: len(batch)]
            for (_, answered), receipt in zip(batch, receipts, strict=True):
                if not answered.done():
                    answered.set_result(receipt)

    def _next_batch(self) -> list[tuple[bytes, asyncio.Future[Receipt]]]:
        size = 0
        for count, (encoded, _) in enumerate(self._unsent[:MAX_BATCH_JOBS]):
            size += len(encoded)
            if count and size > MAX_BATCH_BYTES:
                return self._unsent[:count]
        return self._unsent[:MAX_BATCH_JOBS]


class Watcher:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._newest: dict[Until, _Watch] = {}
        self._open: set[asyncio.Task[None]] = set()

    async def arrival(self, job: str, until: Until) -> JobStatus:
        with self._watch(until).listening(job, None) as heard:
            while not (status := _unless_failed(await heard.get())):
                pass  # events, for someone else who follows the job
            return status

    async def events(self, job: str, after: int) -> AsyncGenerator[Event]:
        with self._watch("finished").listening(job, after) as heard:
            while True:
                news = await heard.get()
                for event in news.events:
                    if not 0 < event.seq <= after:  # another follower may start further back
                        yield event
                if _unless_failed(news):
                    return

    async def close(self) -> None:
        await _stop(*self._open)

    def _watch(self, until: Until) -> "_Watch":
        watch = self._newest.get(until)
        if not (watch and watch.has_room):
            watch = self._newest[until] = _Watch(self._wire, until)
            self._open.add(watch.task)
            watch.task.add_done_callback(self._open.discard)
        return watch


class _Watch:
    """One request for the news of many jobs. They can join it until it is sent."""

    def __init__(self, wire: Wire, until: Until) -> None:
        self._wire = wire
        self._until = until
        self._listeners: dict[str, list[asyncio.Queue[News]]] = defaultdict(list)
        self._cursors: dict[str, int] = {}
        self._is_sent = False
        self.task = asyncio.create_task(self._run())

    @property
    def has_room(self) -> bool:
        return not self._is_sent and 0 < len(self._listeners) < MAX_BATCH_JOBS

    @contextmanager
    def listening(self, job: str, after: int | None) -> Iterator[asyncio.Queue[News]]:
        heard: asyncio.Queue[News] = asyncio.Queue()
        self._listeners[job].append(heard)
        if after is not None:
            self._cursors[job] = min(after, self._cursors.get(job, after))
        try:
            yield heard
        finally:
            if job in self._listeners:  # it leaves before the last news
                self._leave(job, heard)

    def _leave(self, job: str, heard: asyncio.Queue[News]) -> None:
        self._listeners[job].remove(heard)
        if not self._listeners[job]:
            del self._listeners[job]
        if not self._listeners:
            self.task.cancel()

    async def _run(self) -> None:
        self._is_sent = True
        try:
            while self._listeners:
                await self._wire.patiently(self._listen)
        except Exception as error:
            for job in list(self._listeners):
                self._pass_on(job, News(error=failure_of(error)))

    async def _listen(self) -> None:
        body = {"jobs": list(self._listeners), "until": self._until, "after": self._cursors}
        async with aclosing(self._wire.lines("POST", "/api/waits", body)) as lines:
            async for line in lines:
                for job, news in _NEWS.validate_json(line).items():
                    self._pass_on(job, news)

    def _pass_on(self, job: str, news: News) -> None:
        for heard in self._listeners.get(job, ()):
            heard.put_nowait(news)
        if news.job or news.error:
            self._listeners.pop(job, None)
        elif news.events:
            self._cursors[job] = max(self._cursors[job], *(it.seq for it in news.events))


def _unless_failed(receipt: Receipt) -> JobStatus | None:
    if receipt.error:
        raise ShoalError.of(receipt.error)
    return receipt.job


async def _stop(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
