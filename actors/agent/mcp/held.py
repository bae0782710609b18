"""Lets a server older than 2026-07-28 ask for input in the way that a current one does.

An older server asks in the middle of a call and waits. The call is held open here, and its caller
gets the question as a result, with a state that names the held call.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import mcp_types as types
from mcp.shared.dispatcher import ProgressFnT

from shoal.actors.spec.servers import ServerTimeouts

Outcome = types.CallToolResult | types.InputRequiredResult

STATE_PREFIX = "shoal-held:"
_KEY = "input"


class Forgotten(Exception):
    """The server no longer knows the call that an answer belongs to."""


class _Call:
    def __init__(self, send: Callable[[ProgressFnT], Awaitable[Outcome]], progress: ProgressFnT):
        self.progress = progress
        self.question: asyncio.Future[types.ElicitRequestParams] = asyncio.Future()
        self.answer: asyncio.Future[types.ElicitResult] | None = None
        self.task = asyncio.create_task(self._run(send))

    async def _run(self, send: Callable[[ProgressFnT], Awaitable[Outcome]]) -> Outcome | Exception:
        _current.set(self)
        try:
            return await send(self._report)
        except Exception as error:  # a value, since nobody may come back for it
            return error

    async def _report(self, progress: float, total: float | None, message: str | None) -> None:
        await self.progress(progress, total, message)

    @property
    def is_waiting(self) -> bool:
        return self.answer is not None and not self.answer.done()


_current: ContextVar[_Call] = ContextVar("held_call")


class HeldCalls:
    def __init__(self, timeouts: ServerTimeouts) -> None:
        self._timeouts = timeouts
        self._doubtful_until = 0.0
        """A server may ignore a cancellation, so a call that was given up can still ask."""
        self._open: set[_Call] = set()
        self._held: dict[str, tuple[_Call, asyncio.TimerHandle]] = {}

    async def start(
        self, send: Callable[[ProgressFnT], Awaitable[Outcome]], progress: ProgressFnT
    ) -> Outcome:
        call = _Call(send, progress)
        self._open.add(call)
        call.task.add_done_callback(lambda _: self._open.discard(call))
        return await self._follow(call)

    async def resume(
        self, state: str, responses: dict[str, types.ElicitResult], progress: ProgressFnT
    ) -> Outcome:
        if state not in self._held:
            raise Forgotten
        call, expiry = self._held.pop(state)
        expiry.cancel()
        call.progress = progress
        if call.task.done():  # the server tired of waiting
            outcome = call.task.result()
            if isinstance(outcome, types.CallToolResult) and not outcome.is_error:
                return outcome
            raise Forgotten
        if call.answer and call.is_waiting:
            call.answer.set_result(responses[_KEY])
        return await self._follow(call)

    async def elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        # Over HTTP a question arrives on its call's own stream. On stdio it names no call, and a
        # guess could show one job's question to another job's caller.
        own = _current.get(None)
        callers = [call for call in ([own] if own else self._open) if not call.is_waiting]
        is_doubtful = not own and time.monotonic() < self._doubtful_until
        if is_doubtful or len(callers) != 1 or callers[0].question.done():
            message = "The client cannot tell which call this question is for. Try the call again."
            return types.ErrorData(code=types.INVALID_REQUEST, message=message)
        call = callers[0]
        call.answer = asyncio.Future()
        call.question.set_result(params)
        return await call.answer

    def close(self) -> None:
        for state in list(self._held):
            self._give_up(state)

    async def _follow(self, call: _Call) -> Outcome:
        either: list[asyncio.Future[Any]] = [call.task, call.question]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._doubtful_until = time.monotonic() + self._timeouts.silence
            call.task.cancel()
            raise
        if call.task.done():
            if isinstance(outcome := call.task.result(), Exception):
                raise outcome
            return outcome
        request = types.ElicitRequest(params=call.question.result())
        call.question = asyncio.Future()
        state = STATE_PREFIX + uuid.uuid4().hex
        expiry = asyncio.get_running_loop().call_later(self._timeouts.total, self._give_up, state)
        self._held[state] = call, expiry
        return types.InputRequiredResult(input_requests={_KEY: request}, request_state=state)

    def _give_up(self, state: str) -> None:
        call, expiry = self._held.pop(state)
        expiry.cancel()
        call.task.cancel()
        if call.answer and call.is_waiting:
            call.answer.set_result(types.ElicitResult(action="cancel"))
