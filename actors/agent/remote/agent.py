"""A remote agent's stand-in: it sends the task, follows it, and carries questions and answers."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from a2a.types import Message, Part, Role, TaskStatus
from pydantic import TypeAdapter

from shoal.actors.agent.journal import Performance
from shoal.actors.agent.loop import briefing, parse_answer
from shoal.actors.agent.remote import parts
from shoal.actors.agent.remote.connection import REPLY_S, Connection
from shoal.actors.agent.remote.directory import directory_of
from shoal.actors.agent.remote.parts import RemoteQuestion, Snapshot
from shoal.actors.agent.remote.records import CHOICES, ERRANDS, Choice, Errand, choice_key
from shoal.actors.agent.run import Draft, Run
from shoal.actors.agent.tools import has_effect
from shoal.actors.spec.chat import Reply
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, ShoalError
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.values import Json, plain
from shoal.actors.spec.work import Call

FOLLOW_S = 20.0
"""The length of one journaled wait. A task can be paused or handed over between two."""
FIRST_POLL_S, SLOWEST_POLL_S = 0.05, 2.0

_SNAPSHOT = TypeAdapter(Snapshot)
_deliveries: set[asyncio.Task[Snapshot]] = set()


class RemoteAgent:
    strict = False

    def begin(self, run: Run) -> Draft:
        rounds = itertools.count(1)

        async def draft(feedback: str | None) -> Json:
            envelope, limit = run.envelope, run.kit.team.limits.hops
            if envelope.hops >= limit:
                message = f"Calling {envelope.to} would pass limits.hops ({limit})."
                raise ShoalError(f"{message} Do teams call each other in a loop?", Cause.REFUSED)
            ended = await _Exchange(run, f"r{next(rounds)}").carry_out(feedback, again=False)
            while ended.state != "completed":
                ended = await _Exchange(run, f"r{next(rounds)}").carry_out(feedback, again=True)
            if envelope.output and isinstance(ended.output, str):
                return parse_answer(Reply(ended.output), as_json=True)
            return ended.output

        return draft


class _Exchange:
    """One task on the other side, from our first message to its end."""

    def __init__(self, run: Run, key: str) -> None:
        self._run = run
        self._key = key
        self._to = run.envelope.to
        self._ask = run.kit.link.ask
        self._directory = directory_of(run.kit)
        self._rejected = f"{self._to} rejected the task"
        self._errand_key = run.idempotency_key(f"{self._to} {key}")
        self._may_have_landed = run.journal.knows(f"{key}.send")
        self._answered: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._is_over = False
        self._registered_url: str | None = None
        self._is_shoal = False

    async def carry_out(self, feedback: str | None, *, again: bool) -> Snapshot:
        """Raises if the task fails. It returns a failure only when the job has been retried."""
        try:
            seen = await self._start(feedback, again=again)
            for turn in itertools.count(1):
                if seen.state == "completed":
                    break
                seen = await self._follow(turn, seen)
                if seen.state != "open":
                    break
                await asyncio.gather(*(self._relay(turn, seen, it) for it in self._new(seen)))
        except ShoalError as error:
            if self._is_over:
                await self._ask(PutRecord(ERRANDS, self._errand_key, None))
            if not str(error).startswith(self._rejected):
                raise
            await self._tell_lead("rejected")
            if self._run.kit.agent.fallback:  # which the scheduler uses after an outage
                raise ShoalError(str(error), Cause.UNAVAILABLE) from None
            raise
        await self._ask(PutRecord(ERRANDS, self._errand_key, None))
        return seen

    @property
    def _connection(self) -> Connection:
        return self._directory.connection(self._to, self._registered_url)

    async def _start(self, feedback: str | None, *, again: bool) -> Snapshot:
        run, envelope = self._run, self._run.envelope
        card = Call(f"{self._key}.card", "step", f"{self._to}.card", server=f"a2a {self._to}")
        found = await run.journal.call(card, None, self._find)
        self._registered_url, self._is_shoal = found["registered_url"], found["is_shoal"]
        history = await run.history()
        has_words = envelope.text or envelope.needs or envelope.output or history
        brief = replace(envelope, input=None)
        words = [briefing(brief, history) if has_words else "", *found["amendments"], feedback]
        order = {"text": "\n\n".join(filter(None, words)), "input": envelope.input}
        # Starting over may repeat what the first task did, so an operator confirms it.
        call = replace(self._sending("send"), approve=again)
        sent = await run.journal.call(call, order, partial(self._send, call.key))
        if isinstance(sent, dict) and "remote_task" in sent:
            return _SNAPSHOT.validate_python(sent)
        return Snapshot("", "", "completed", sent)  # a person said what came of it

    async def _find(self, _: Performance) -> Json:
        try:
            entry = await self._directory.fresh_entry(self._to)
            self._registered_url = await self._directory.registered_url(self._to)
            await self._connection.card(fresh="/" in self._to and not self._registered_url)
        except ShoalError as error:
            raise self._as_rejection(error) from None
        if (choice := await self._choice()) and choice.version not in ("", entry.version):
            await self._tell_lead("changed")
            raise ShoalError(f"The card of {self._to} changed after it was chosen for this work.")
        # Journaled, since a message that is sent again must say exactly the same.
        amendments = list(self._run.envelope.amendments)
        is_shoal, url = self._connection.is_shoal, self._registered_url
        return {"registered_url": url, "is_shoal": is_shoal, "amendments": amendments}

    async def _send(self, key: str, performance: Performance) -> Snapshot:
        text, input = performance.arguments.get("text") or "", performance.arguments.get("input")
        content = [Part(text=text)] if text or input is None else []
        if input is not None:
            content.append(parts.json_part(input) if self._is_shoal else parts.data_part(input))
        # It outlives a cancel, so that an id that arrives late is recorded and can be canceled.
        delivery = asyncio.create_task(self._deliver(key, content))
        _deliveries.add(delivery)
        delivery.add_done_callback(_deliveries.discard)
        try:
            seen = await asyncio.shield(delivery)
        except ShoalError as error:
            self._may_have_landed |= error.cause is Cause.INTERRUPTED
            raise error if self._may_have_landed else self._as_rejection(error) from None
        if seen.state == "rejected":
            raise self._failure(seen)
        return seen

    async def _deliver(self, key: str, content: list[Part]) -> Snapshot:
        job, task, _ = self._run.journal.lease
        errand = Errand(job, task, self._to, self._registered_url)
        if self._is_shoal:
            errand.context = self._errand_key
            await self._keep(errand)
        seen = await self._post(key, Message(parts=content, context_id=errand.context))
        if seen.state != "completed":
            await self._keep(replace(errand, remote_task=seen.remote_task))
        return seen

    async def _keep(self, errand: Errand) -> None:
        """Waits out the supervisor: a failure here would pass for a message that was not sent."""
        while True:
            with contextlib.suppress(ShoalError):
                await self._ask(PutRecord(ERRANDS, self._errand_key, plain(errand)))
                return
            await asyncio.sleep(1)

    async def _post(self, key: str, message: Message) -> Snapshot:
        run, left = self._run, max(self._run.envelope.deadline - time.time(), 1)
        message.role = Role.ROLE_USER
        message.message_id = run.idempotency_key(f"{self._to} {key}")
        metadata = {"shoal/hops": run.envelope.hops + 1, "shoal/timeout": left}
        # Some agents answer only when they are done, and giving up would lose the outcome.
        seconds = REPLY_S if self._is_shoal else left + REPLY_S
        return await self._connection.send(message, metadata, run.traceparent(key), seconds)

    async def _follow(self, turn: int, last: Snapshot) -> Snapshot:
        async def perform(_: Performance) -> Snapshot:
            seen = await self._await_news(last) if last.state == "open" else last
            # The errand is dropped once we have reported its failure or canceled it. To meet
            # that end again, the job must have been retried.
            if seen.state in ("open", "completed") or not await self._has_errand():
                return seen
            raise self._failure(seen)

        call = Call(f"{self._key}.follow{turn}", "step", f"{self._to}.follow")
        return _SNAPSHOT.validate_python(await self._run.journal.call(call, None, perform))

    async def _await_news(self, last: Snapshot) -> Snapshot:
        """Fails only if the agent was out of reach for the whole wait."""
        until, pause, seen = time.monotonic() + FOLLOW_S, FIRST_POLL_S, None
        while True:
            try:
                seen = await self._connection.look(last.remote_task)
            except ShoalError as error:
                if error.cause is Cause.NOT_FOUND and not await self._has_errand():
                    return replace(last, state="failed")
                if error.cause not in INFRASTRUCTURE or (time.monotonic() > until and not seen):
                    raise
                pause = max(pause, min(error.failure.retry_after or 0, FOLLOW_S))
            if seen and (seen.state != "open" or self._new(seen) or time.monotonic() > until):
                return seen
            watch = partial(self._connection.watch, last.remote_task, self._is_news)
            if not await _within(until - time.monotonic(), watch) or pause > FIRST_POLL_S:
                await asyncio.sleep(pause)
            pause = min(pause * 1.5, SLOWEST_POLL_S)

    def _is_news(self, status: TaskStatus) -> bool:
        if parts.is_over(status):
            return True
        if asked := parts.questions(status):
            return any(it.id not in self._answered for it in asked)
        if text := parts.text_of(status):
            self._run.journal.note("progress", text)
        return False

    def _new(self, seen: Snapshot) -> list[RemoteQuestion]:
        return [it for it in seen.questions if it.id not in self._answered]

    async def _relay(self, turn: int, seen: Snapshot, question: RemoteQuestion) -> None:
        journal, step = self._run.journal, f"{turn}.{seen.questions.index(question)}"
        text = f"{self._to} asks: {question.text}"
        if refusal := self._refusals.get(question.id):
            text += f"\nThe last answer was not accepted. {refusal}"
        asking = Call(f"{self._key}.ask{step}", "ask", "person", relays=question.kind)
        answer = await journal.call(asking, {"text": text, "detail": question.detail})
        if answer["action"] == "reject" and not question.numbered:
            message = f"A person would not answer {self._to}. {answer['value'] or ''}".strip()
            raise ShoalError(message, Cause.REFUSED)
        call = self._sending(f"answer{step}")

        async def perform(_: Performance) -> Json:
            message = Message(task_id=seen.remote_task, context_id=seen.context)
            try:
                if question.numbered:
                    message.metadata.update({"question": question.id})
                    message.parts.append(parts.json_part(answer))
                else:
                    value = answer["value"]
                    message.parts.append(parts.part_of("Go on." if value is None else value))
                await self._post(call.key, message)
            except ShoalError as error:
                if error.cause in INFRASTRUCTURE:
                    raise
                return {"refused": str(error)}  # it may have been answered over there
            return None

        match await journal.call(call, answer, perform):
            case {"refused": reason}:
                self._refusals[question.id] = reason
            case _:
                self._answered.add(question.id)

    def _sending(self, step: str) -> Call:
        effect = has_effect(self._run, self._to)
        call = Call(f"{self._key}.{step}", "step", self._to, effect, server=f"a2a {self._to}")
        return replace(call, deduplicated=self._is_shoal)

    def _failure(self, seen: Snapshot) -> ShoalError:
        self._is_over = True
        reason = f": {seen.reason}" if seen.reason else "."
        # After a question the refusal may be a person's, which no other agent may overrule.
        if seen.state == "rejected" and not (self._answered or self._refusals):
            return ShoalError(f"{self._rejected}{reason}", Cause.REFUSED)
        ended = "was canceled" if seen.state == "canceled" else "failed"
        return ShoalError(f"The task at {self._to} {ended}{reason}")

    def _as_rejection(self, error: ShoalError) -> ShoalError:
        if error.cause in INFRASTRUCTURE:
            return error
        reason = str(error).removeprefix(f"{self._to}: ")
        return ShoalError(f"{self._rejected}: {reason}", error.cause)

    async def _has_errand(self) -> bool:
        return bool(await self._ask(GetRecords(ERRANDS, self._errand_key, values=False)))

    async def _choice(self) -> Choice | None:
        found = await self._ask(GetRecords(CHOICES, choice_key(self._run.job, self._to)))
        return Choice(**found[0].value) if found else None

    async def _tell_lead(self, setback: Literal["rejected", "changed"]) -> None:
        if choice := await self._choice():
            job, task, _ = self._run.journal.lease
            told = replace(choice, setback=setback, task=task)
            await self._ask(PutRecord(CHOICES, choice_key(job, self._to), plain(told)))


async def _within(seconds: float, watch: Callable[[], Awaitable[bool]]) -> bool:
    """A stream only wakes us early, so its failures mean nothing."""
    with contextlib.suppress(ShoalError, TimeoutError):
        async with asyncio.timeout(seconds):
            return await watch()
    return False
