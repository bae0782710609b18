"""Failures as HTTP responses."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from starlette.responses import JSONResponse

from shoal.actors.spec.failure import Cause, ShoalError

HTTP_STATUS = {
    Cause.NOT_FOUND: 404,
    Cause.REFUSED: 403,
    Cause.RATE_LIMITED: 429,
    Cause.UNAVAILABLE: 503,
}
INTERNAL_ERROR = "The server met an internal error. Its log has the details."
SHOWN_PROBLEMS = 10


@dataclass
class Reason:
    cause: Cause
    message: str


@dataclass
class Refusal:
    """The body of every error outside A2A and MCP."""

    error: Reason


class Unauthenticated(ShoalError):
    def __init__(self, message: str = "Send `Authorization: Bearer TOKEN`.") -> None:
        super().__init__(message, Cause.REFUSED)


def refusal(error: ShoalError, status: int | None = None) -> JSONResponse:
    body = asdict(Refusal(Reason(error.cause, str(error))))
    if isinstance(error, Unauthenticated):
        return JSONResponse(body, 401, {"WWW-Authenticate": "Bearer"})
    wait = error.failure.retry_after
    headers = {"Retry-After": str(math.ceil(wait))} if wait else None
    return JSONResponse(body, status or HTTP_STATUS.get(error.cause, 422), headers)


def invalid(problems: Sequence[Any]) -> ShoalError:
    """Pydantic's errors, without the input that they quote."""
    lines = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in problems[:SHOWN_PROBLEMS])
    return ShoalError("; ".join(line.removeprefix(": ") for line in lines), Cause.INVALID)
