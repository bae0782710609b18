"""Fetches the large values that an envelope only names, once for all the tasks that share them."""

import asyncio
from collections import deque
from weakref import WeakValueDictionary

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.link import RECONNECT_DELAY_S, Link
from shoal.actors.spec.queries import GetValue
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Envelope

KEPT_VALUES = 4
"""Besides those that running tasks hold."""


class Freight:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._fetches: WeakValueDictionary[GetValue, asyncio.Task[Json]] = WeakValueDictionary()
        self._latest: deque[asyncio.Task[Json]] = deque(maxlen=KEPT_VALUES)

    async def fill_in(self, envelope: Envelope) -> list[asyncio.Task[Json]]:
        """The values stay on this replica for as long as the result is held."""
        values = (envelope.text, envelope.input, *envelope.needs.values())
        fetches = {it: self._fetch(it) for it in values if isinstance(it, GetValue)}
        if fetches:
            await asyncio.wait(fetches.values())
            envelope.text, envelope.input, *needs = (
                fetches[it].result() if isinstance(it, GetValue) else it for it in values
            )
            envelope.needs = dict(zip(envelope.needs, needs, strict=True))
        return list(fetches.values())

    def _fetch(self, query: GetValue) -> asyncio.Task[Json]:
        if (fetch := self._fetches.get(query)) is None:
            fetch = self._fetches[query] = asyncio.create_task(self._ask(query))
            fetch.add_done_callback(lambda it: it.cancelled() or it.exception())  # if all have left
            self._latest.append(fetch)
        return fetch

    async def _ask(self, query: GetValue) -> Json:
        while True:
            try:
                return await self._link.ask(query)
            except ShoalError as error:
                if error.cause is not Cause.UNAVAILABLE:
                    del self._fetches[query]  # the job is over, and may yet be retried
                    raise
            await asyncio.sleep(RECONNECT_DELAY_S)
