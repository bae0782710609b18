"""A replica's line to the supervisor: ordered, batched, and mended when it breaks."""

import asyncio
import itertools
import logging
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.queries import Ask, Query, Tell

T = TypeVar("T")
Batch = tuple[int, list[Any]]
"""A reply's place in its session, and its messages."""
Resume = Callable[[list[Any]], Sequence[Any]]

QUERY_TIMEOUT_S = 60
RECONNECT_DELAY_S = 0.2
MAX_BATCH = 100
"""Half of a replica's default slots, so that both ends of a busy link have work."""
SILENCE = Failure(Cause.UNAVAILABLE, "The supervisor does not answer.", retry_after=5)

log = logging.getLogger(__name__)


class SessionLost(Exception):
    """The supervisor restarted, or gave up on this peer."""


class Exchange(Protocol):
    def __call__(
        self, peer: str, session: str, messages: list[Any], opening: bool
    ) -> Awaitable[Batch]:
        """Returns once the messages are on disk; given none, once there is something to say."""


class Link:
    """Batches form by themselves: each call carries what piled up during the one before."""

    def __init__(self, peer: str, exchange: Exchange) -> None:
        self.peer = peer
        self._exchange = exchange
        self._receive: Callable[[Any], None]
        self._outbox: list[Any] = []
        self._filled = asyncio.Event()
        self._flushed = asyncio.Event()
        self._ids = itertools.count()
        self._queries: dict[int, tuple[Ask, asyncio.Future[Any]]] = {}
        self._early: dict[int, tuple[list[Any], asyncio.Future[None]]] = {}
        self._expected = 0

    def send(self, message: object) -> None:
        self._outbox.append(message)
        self._filled.set()
        self._flushed.clear()

    async def flush(self) -> None:
        await self._flushed.wait()

    def ask(self, query: Query[T]) -> asyncio.Future[T]:
        ask = Ask(next(self._ids), query)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._queries[ask.id] = ask, future
        self.send(ask)
        timer = loop.call_later(QUERY_TIMEOUT_S, self._deliver, Tell(ask.id, None, SILENCE))
        future.add_done_callback(lambda _: timer.cancel())
        return future

    async def run(self, receive: Callable[[Any], None], resume: Resume) -> None:
        """`resume` turns the messages never acknowledged into those that open a session.

        Queries are sent again by the link itself.
        """
        self._receive = receive
        while True:
            try:
                await self._run_session(resume)
            except* ShoalError as errors:
                # The store refused the batch. Callers hear so; reports are kept and sent again.
                refusal = errors.exceptions[0]
                assert isinstance(refusal, ShoalError)
                for query in list(self._queries):
                    self._deliver(Tell(query, None, refusal.failure))
            except* SessionLost:
                log.info("Reconnecting to the supervisor")
            except* Exception:
                log.exception("The link to the supervisor broke")
            await asyncio.sleep(RECONNECT_DELAY_S)

    async def _run_session(self, resume: Resume) -> None:
        session = uuid.uuid4().hex
        self._early, self._expected = {}, 0
        unsent = [message for message in self._outbox if not isinstance(message, Ask)]
        self._outbox = [*resume(unsent), *(ask for ask, _ in self._queries.values())]
        await self._deliver_in_turn(await self._send_some(session, opening=True))
        async with asyncio.TaskGroup() as group:
            group.create_task(self._listen(session))
            while True:
                if not self._outbox:
                    self._flushed.set()
                    self._filled.clear()
                    await self._filled.wait()
                delivery = self._deliver_in_turn(await self._send_some(session))
                if len(self._outbox) >= MAX_BATCH // 2:
                    group.create_task(delivery)  # the supervisor has the next batch meanwhile
                else:
                    await delivery

    async def _send_some(self, session: str, opening: bool = False) -> Batch:
        messages = self._outbox[:MAX_BATCH]
        replies = await self._exchange(self.peer, session, messages, opening)
        del self._outbox[: len(messages)]
        return replies

    async def _listen(self, session: str) -> None:
        while True:
            await self._deliver_in_turn(await self._exchange(self.peer, session, [], False))

    async def _deliver_in_turn(self, batch: Batch) -> None:
        """The sender's and the listener's replies can overtake each other."""
        place, replies = batch
        delivered = asyncio.get_running_loop().create_future()
        self._early[place] = replies, delivered
        while self._expected in self._early:
            replies, turn = self._early.pop(self._expected)
            self._expected += 1
            for reply in replies:
                self._deliver(reply)
            turn.set_result(None)
        await delivered
        await asyncio.sleep(0)  # what the replies woke may add to the next batch

    def _deliver(self, message: object) -> None:
        if not isinstance(message, Tell):
            self._receive(message)
        elif (waiting := self._queries.pop(message.id, None)) and not waiting[1].done():
            if message.error:
                waiting[1].set_exception(ShoalError.of(message.error))
            else:
                waiting[1].set_result(message.result)
