"""Limits on what one caller can send: how much, how deep and how often."""

import time
from array import array
from itertools import accumulate

from pydantic import ByteSize
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from shoal.actors.spec.failure import Cause, ShoalError

MAX_IDLE_BUCKETS = 100_000
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_FILLING = bytes(set(range(256)) - set(b'[{]}"'))


class TooLarge(ShoalError):
    def __init__(self, most: int) -> None:
        # Only the team's own setting is a ByteSize.
        is_set = isinstance(most, ByteSize)
        size = ByteSize(most).human_readable(separator=" ") + (" (http.max_body)" if is_set else "")
        super().__init__(f"The request is over the limit of {size}.", Cause.INVALID)


async def read_body(receive: Receive, declared: bytes, most: int) -> bytes:
    if declared.isdigit() and int(declared[:20]) > most:
        raise TooLarge(most)
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > most:
            raise TooLarge(most)
        if not message.get("more_body"):
            return b"".join(chunks)


def check_nesting(body: bytes, most: int) -> None:
    """Before any parser sees the body, since they all recurse."""
    if body.count(b"[") + body.count(b"{") <= most:
        return
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _FILLING)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if most + 1 in accumulate(array("b", outside_strings)):
        message = f"The request is nested deeper than {most} levels (http.max_nesting)."
        raise ShoalError(message, Cause.INVALID)


class Rates:
    """A bucket for each caller that holds a minute's requests and fills evenly."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def admit(self, caller: str, per_minute: int) -> None:
        now = time.monotonic()
        full_at = max(self._full_at.get(caller, now), now) + 60 / per_minute
        if (wait := full_at - now - 60) > 1e-6:
            message = f"This token may make {per_minute} requests a minute."
            raise ShoalError(message, Cause.RATE_LIMITED, wait)
        if caller not in self._full_at and len(self._full_at) % MAX_IDLE_BUCKETS == 0:
            self._full_at = {name: at for name, at in self._full_at.items() if at > now}
        self._full_at[caller] = full_at
