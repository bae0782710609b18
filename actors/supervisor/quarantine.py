"""Finds the message that makes a batch fail, so that it fails alone.

Peers send a failed batch again. For a while, messages are then handled one at a time.
"""

import logging
import time
from collections.abc import Hashable, Sequence
from typing import Any

from shoal.actors.spec import messages as m
from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.work import Outcome
from shoal.actors.supervisor.database import StoreDown
from shoal.actors.supervisor.supervisor import Mail, Supervisor

SEARCH_S = 10

log = logging.getLogger(__name__)


class BadMessage(Exception):
    """A message broke the batch. Memory may be ahead of the disk, but the store is sound."""


class Quarantine:
    def __init__(self) -> None:
        self._suspicious = False
        self._search_until = 0.0
        self._culprits: dict[Hashable, Failure] = {}

    def process(self, supervisor: Supervisor, inbox: Sequence[tuple[str, Any]]) -> Mail:
        if self._suspicious:  # timed from here, since the reload may have been long
            self._suspicious, self._search_until = False, time.monotonic() + SEARCH_S
        refusals: list[tuple[str, Any]] = []
        if self._culprits:
            inbox = self._screen(inbox, refusals)
        if time.monotonic() < self._search_until:
            mail = self._one_by_one(supervisor, inbox)
        else:
            mail = self._all_at_once(supervisor, inbox)
        for peer, refusal in refusals:
            mail[peer].append(refusal)
        return mail

    def _all_at_once(self, supervisor: Supervisor, inbox: Sequence[tuple[str, Any]]) -> Mail:
        try:
            return supervisor.process(time.time(), inbox)
        except Exception as error:
            if isinstance(error, StoreDown) or not inbox:
                raise
            self._suspicious = True
            raise BadMessage from error

    def _one_by_one(self, supervisor: Supervisor, inbox: Sequence[tuple[str, Any]]) -> Mail:
        mail = supervisor.process(time.time(), [])  # what fails anyway is no message's fault
        for sender, message in inbox:
            try:
                replies = supervisor.process(time.time(), [(sender, message)])
            except StoreDown:
                raise
            except Exception as error:
                kind = type(getattr(message, "query", message)).__name__
                log.error("A %s from %s was refused", kind, sender, exc_info=error)
                reason = f"The supervisor could not handle a {kind}: {type(error).__name__}."
                known = (
                    error if isinstance(error, ShoalError) else ShoalError(reason, Cause.INVALID)
                )
                self._culprits[_identity(sender, message)] = known.failure
                self._suspicious = True  # there may be more
                raise BadMessage from error
            for peer, messages in replies.items():
                mail[peer] += messages
        return mail

    def _screen(
        self, inbox: Sequence[tuple[str, Any]], refusals: list[tuple[str, Any]]
    ) -> list[tuple[str, Any]]:
        """A bad query is refused, a bad report fails its task, and anything else is dropped."""
        kept = []
        for peer, message in inbox:
            if (failure := self._culprits.get(_identity(peer, message))) is None:
                kept.append((peer, message))
            elif isinstance(message, q.Ask):
                refusals.append((peer, q.Tell(message.id, error=failure)))
            elif isinstance(message, q.Watch):
                refusals.append((peer, q.Update(message.id, None, [])))
            elif hasattr(message, "lease"):
                ending = m.Finish(message.lease, Outcome(error=failure))
                if _identity(peer, ending) not in self._culprits:
                    kept.append((peer, ending))
        return kept


def _identity(peer: str, message: object) -> Hashable:
    """The same when the message is sent again."""
    failed = isinstance(message, m.Finish) and bool(getattr(message.outcome, "error", None))
    marks = (repr(getattr(message, name, None)) for name in ("id", "lease"))
    return peer, type(message), failed, *marks
