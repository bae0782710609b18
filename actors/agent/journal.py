"""A running task's side of its journal: look before calling, record afterwards."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from shoal.actors.spec import messages as m
from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Cause, Failure, ShoalError, failure_of
from shoal.actors.spec.values import Json, plain
from shoal.actors.spec.work import Call, Outcome

REPLAY_GRACE_S = 5.0
"""How long a new call waits for the function's other branches to replay one more of theirs."""
IDLE_AFTER_S = 0.01
INCIDENTAL = "~"
"""Starts the key of a call that a replay need not make again."""

ABANDONED = Failure(Cause.INTERRUPTED, "The task stopped waiting for the call.")


@dataclass
class Performance:
    """One try of a call."""

    arguments: Json
    watched: bool
    usage: Usage | None = None


Perform = Callable[[Performance], Awaitable[object]]


@dataclass
class _Wait:
    begin: m.Begin
    verdict: asyncio.Future[m.Proceed | m.Resolve]


class Journal:
    def __init__(self, assign: m.Assign, send: Callable[[m.Report], None], *, strict: bool) -> None:
        """A `strict` journal insists that a replay makes the recorded calls before any new one."""
        self.lease = assign.lease
        self.divergence: Failure | None = None
        self._send = send
        self._recorded = assign.journal
        self._unreplayed = {k for k in assign.journal if strict and not k.startswith(INCIDENTAL)}
        self._waits: dict[str, _Wait] = {}
        self._held: set[str] = set()
        self._callers: dict[str, asyncio.Task[Any]] = {}
        self._quiet: asyncio.Event | None = None
        self._replayed: asyncio.Event | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closed = False

    def recorded(self, key: str) -> Outcome | None:
        return self._recorded.get(key)

    def began(self, key: str) -> bool:
        """Whether an earlier attempt left an outcome, an answer or a side effect of this call."""
        return key in self._recorded

    def knows(self, prefix: str) -> bool:
        """Whether an earlier attempt recorded a call whose key starts so."""
        return any(key.startswith(prefix) for key in self._recorded)

    async def call(
        self, call: Call, arguments: Json = None, perform: Perform | None = None
    ) -> Json:
        """The call's value, recorded or new. Without `perform`, the supervisor provides it."""
        if self._closed:
            raise asyncio.CancelledError
        if self._unreplayed:
            await self._replay(call)
        outcome = self._recorded.get(call.key) or await self._make(call, arguments, perform)
        if outcome.error:
            raise ShoalError.of(replace(outcome.error, call=call.key))
        # A copy, since the original may not have left for the supervisor yet.
        return plain(outcome.value) if isinstance(outcome.value, dict | list) else outcome.value

    def note(self, topic: Literal["delta", "progress"], text: str) -> None:
        self._send(m.Note(self.lease, topic, text))

    async def settle(self) -> Failure | None:
        """Lets calls that are under way end, so that one that failed spares the others."""
        while self._callers:
            self._quiet = asyncio.Event()
            await self._quiet.wait()
        self._closed = True
        return self.divergence

    def check_replayed(self) -> None:
        if self._unreplayed:
            self._diverge("it ended")

    def close(self) -> None:
        self._closed = True
        for caller in self._callers.values():
            caller.cancel()

    def hear(self, instruction: m.Proceed | m.Resolve | m.Hold) -> None:
        wait = self._waits.get(instruction.key)
        if wait is None or wait.verdict.done():
            if isinstance(instruction, m.Proceed):
                self._send(m.End(self.lease, instruction.key, Outcome(error=m.WITHDRAWN)))
        elif isinstance(instruction, m.Hold):
            self._held.add(instruction.key)
            self._check_idle_soon()
        else:
            self._held.discard(instruction.key)
            wait.verdict.set_result(instruction)

    def unanswered(self) -> list[m.Begin]:
        """What to ask again in a new session."""
        self._held.clear()
        return [wait.begin for wait in self._waits.values() if not wait.verdict.done()]

    async def _make(self, call: Call, arguments: Json, perform: Perform | None) -> Outcome:
        caller = asyncio.current_task()
        assert caller
        self._callers[call.key] = caller
        try:
            while True:
                verdict = await self._begin(m.Begin(self.lease, call, arguments))
                if isinstance(verdict, m.Resolve):
                    return verdict.outcome
                assert perform
                given = arguments if verdict.edited is None else verdict.edited
                outcome = await self._try(call, perform, Performance(given, verdict.watched))
                # After an error the supervisor decides: another try, a question, or the error.
                if outcome.error is None:
                    return outcome
        finally:
            del self._callers[call.key]
            if self._callers:
                self._check_idle_soon()
            elif self._quiet:
                self._quiet.set()

    async def _begin(self, begin: m.Begin) -> m.Proceed | m.Resolve:
        key = begin.call.key
        wait = self._waits[key] = _Wait(begin, asyncio.get_running_loop().create_future())
        self._send(begin)
        try:
            return await wait.verdict
        finally:
            del self._waits[key]
            self._held.discard(key)

    async def _try(self, call: Call, perform: Perform, performance: Performance) -> Outcome:
        outcome = Outcome(error=ABANDONED)
        try:
            result = await perform(performance)
            outcome = _storable(call, result)
        except Exception as error:
            outcome = Outcome(error=failure_of(error))
        finally:
            self._send(m.End(self.lease, call.key, outcome, performance.usage))
        return outcome

    def _check_idle_soon(self) -> None:
        # After a pause, so that branches which just got an answer can make their next call.
        if self._held and len(self._held) == len(self._callers):
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_AFTER_S, self._check_idle)

    def _check_idle(self) -> None:
        if self._held and len(self._held) == len(self._callers) and not self._closed:
            self._send(m.Idle(self.lease, list(self._held)))

    async def _replay(self, call: Call) -> None:
        if call.key in self._recorded:
            self._unreplayed.discard(call.key)
            if self._replayed and not self._unreplayed:
                self._replayed.set()
        elif not call.key.startswith(INCIDENTAL):
            self._replayed = self._replayed or asyncio.Event()
            while left := len(self._unreplayed):
                try:
                    await asyncio.wait_for(self._replayed.wait(), REPLAY_GRACE_S)
                except TimeoutError:
                    if left == len(self._unreplayed):
                        self._diverge(f"it made a new call, {call.kind} {call.name},")

    def _diverge(self, what: str) -> None:
        missed = min(self._unreplayed).partition("#")[0]
        message = (
            f"The function's replay diverged: {what} without repeating its recorded call to"
            f" {missed}. Put whatever can differ between runs, such as time and random values,"
            " inside task.step."
        )
        self.divergence = Failure(Cause.DIVERGED, message)
        raise ShoalError.of(self.divergence)


def _storable(call: Call, result: object) -> Outcome:
    try:
        return Outcome(plain(result))
    except ShoalError as error:
        # The call did run. As a plain failure, a side effect would be repeated by a retry.
        cause = Cause.INTERRUPTED if call.effect else error.cause
        return Outcome(error=replace(error.failure, cause=cause))
