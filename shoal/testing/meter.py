"""The scripted server's own count of tokens, and its limits."""

import re
from collections import deque
from dataclasses import replace

from shoal.testing.script import Answer

BYTES_PER_TOKEN = 4
_IMAGE_BYTES = 1600 * BYTES_PER_TOKEN
_LARGE_IMAGE = re.compile(rb'(?:;base64,|"data": ?")([A-Za-z0-9+/]{%d,})' % _IMAGE_BYTES)


def input_tokens(body: bytes) -> int:
    """Services scale images down, so none counts for more than 1,600 tokens."""
    size = len(body)
    if b"base64" in body:
        size -= sum(len(data) - _IMAGE_BYTES for data in _LARGE_IMAGE.findall(body))
    return -(-size // BYTES_PER_TOKEN)


def within_cap(answer: Answer, cap: int | None) -> tuple[Answer, int]:
    """The answer as far as the model gets with it, and its output tokens."""
    parts = [answer.reasoning, answer.text, *(call.arguments for call in answer.calls)]
    size = sum(len(part.encode()) for part in parts)
    tokens = answer.output_tokens
    if tokens is None:
        tokens = max(1, -(-size // BYTES_PER_TOKEN))
    if cap is None or tokens <= cap:
        return answer, tokens
    room = cap * BYTES_PER_TOKEN if answer.output_tokens is None else size * cap // tokens
    kept = []
    for part in parts:
        kept.append(part.encode()[: max(room, 0)].decode(errors="ignore"))
        room -= len(part.encode())
    reasoning, text, *rest = kept
    calls = [replace(c, arguments=left) for c, left in zip(answer.calls, rest, strict=True) if left]
    return replace(answer, reasoning=reasoning, text=text, calls=calls, stop="length"), cap


class Window:
    """What was spent in the last minute."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._spent: deque[tuple[float, int]] = deque()
        self._total = 0

    def spend(self, amount: int, now: float) -> None:
        if self.limit is not None:
            self._spent.append((now + 60, amount))
            self._total += amount

    def wait_for(self, amount: int, now: float) -> float:
        """Seconds until the amount fits."""
        if self.limit is None:
            return 0
        while self._spent and self._spent[0][0] <= now:
            self._total -= self._spent.popleft()[1]
        excess, until = self._total + amount - self.limit, now
        for expiry, spent in self._spent:
            if excess <= 0:
                break
            excess, until = excess - spent, expiry
        return until - now
