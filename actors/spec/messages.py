"""What agent replicas and the supervisor say to each other."""

from dataclasses import dataclass
from typing import Literal

from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Call, Envelope, Outcome

Lease = tuple[str, int, int]
"""Job id, task number and attempt. A message bearing an old attempt is refused."""

WITHDRAWN = Failure(Cause.CANCELED, "The task no longer wanted the call.")
"""Ends a call that was granted and never made."""


@dataclass
class Hello:
    """Opens every session, so that a restarted supervisor learns what is still running."""

    agent: str
    slots: int
    held: list[Lease]


@dataclass
class Drain:
    """The replica is leaving. Its tasks go elsewhere as soon as no call is in flight."""


@dataclass
class Begin:
    """Asks leave to make a call. Answered by `Proceed` or `Resolve`, perhaps after a `Hold`."""

    lease: Lease
    call: Call
    arguments: Json = None


@dataclass
class End:
    lease: Lease
    key: str
    outcome: Outcome
    usage: Usage | None = None


@dataclass
class Idle:
    """The task can do nothing until one of these held calls is answered."""

    lease: Lease
    keys: list[str]


@dataclass
class Finish:
    lease: Lease
    outcome: Outcome
    confidence: float | None = None


@dataclass
class Note:
    lease: Lease
    topic: Literal["delta", "progress"]
    text: str


Report = Hello | Drain | Begin | End | Idle | Finish | Note


@dataclass
class Assign:
    lease: Lease
    envelope: Envelope
    journal: dict[str, Outcome | None]
    """The calls of earlier attempts. None marks one that has no outcome yet."""


@dataclass
class Proceed:
    """The intent is on disk: make the call."""

    lease: Lease
    key: str
    edited: Json = None
    """Arguments that a person put in place of the caller's."""
    watched: bool = False
    """Someone is following the job's events, so deltas are worth sending."""


@dataclass
class Hold:
    """The call waits for another task or a person."""

    lease: Lease
    key: str


@dataclass
class Resolve:
    lease: Lease
    key: str
    outcome: Outcome


@dataclass
class Revoke:
    lease: Lease


@dataclass
class Amend:
    lease: Lease
    amendments: list[str]
    """All of the job's, so far."""


Instruction = Assign | Proceed | Hold | Resolve | Revoke | Amend
