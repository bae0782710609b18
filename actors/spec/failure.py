"""Typed failures. The cause alone decides whether something is tried again."""

from dataclasses import dataclass
from enum import StrEnum

MAX_MESSAGE_CHARS = 4000


class Cause(StrEnum):
    INVALID = "invalid"
    """The input, a file or a request is wrong."""
    NOT_FOUND = "not-found"
    REFUSED = "refused"
    """A grant, a guard or a person said no."""
    FAILED = "failed"
    """The work ran and reported an error."""
    OVERFLOW = "overflow"
    """The prompt does not fit the model's context."""
    UNAVAILABLE = "unavailable"
    """A service is down and the call had no effect, so it is safe to try again."""
    RATE_LIMITED = "rate-limited"
    INTERRUPTED = "interrupted"
    """The call was sent and no reply came: it may have taken effect."""
    CRASHED = "crashed"
    DIVERGED = "diverged"
    TIMEOUT = "timeout"
    """The job's deadline passed."""
    CANCELED = "canceled"


INFRASTRUCTURE = frozenset({Cause.UNAVAILABLE, Cause.RATE_LIMITED, Cause.INTERRUPTED})


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    retry_after: float | None = None
    call: str | None = None
    """The key of the journaled call that the failure came from, if any."""


class ShoalError(Exception):
    """A failure whose message is fit to show to a user or a model."""

    def __init__(
        self,
        message: str,
        cause: Cause = Cause.FAILED,
        retry_after: float | None = None,
        call: str | None = None,
    ) -> None:
        super().__init__(message, cause, retry_after, call)
        storable = message[:MAX_MESSAGE_CHARS].encode(errors="replace").decode()
        self.failure = Failure(cause, storable, retry_after, call)

    @classmethod
    def of(cls, failure: Failure) -> "ShoalError":
        return cls(failure.message, failure.cause, failure.retry_after, failure.call)

    @property
    def cause(self) -> Cause:
        return self.failure.cause

    def __str__(self) -> str:
        return self.failure.message


def failure_of(error: BaseException) -> Failure:
    """Describes any exception. Of a group, the first member speaks for the rest."""
    if isinstance(error, BaseExceptionGroup):
        return failure_of(error.exceptions[0])
    if isinstance(error, ShoalError):
        return error.failure
    return ShoalError(f"{type(error).__name__}: {error}").failure
