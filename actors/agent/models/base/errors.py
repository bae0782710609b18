"""From what a model server says, or fails to say, to a cause."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

import aiohttp
from pydantic_core import from_json

from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.values import Json, as_text

_OVERFLOW = re.compile(
    "context_length_exceeded|exceeds the context window"  # OpenAI
    "|prompt is too long|exceed context limit|request_too_large"  # Anthropic
    "|exceed_context_size_error|exceeds the available context size"  # llama.cpp
    "|maximum context length|maximum model length|context length is only"  # vLLM
    "|exceeds the maximum number of tokens",  # Gemini
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(
    "insufficient_quota|billing_error|billing_hard_limit|credit balance is too low"
    "|reached your specified (workspace )?API usage limits"
)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
}


def rejection(status: int, headers: Mapping[str, str], body: str) -> Failure:
    if status == 401:
        # Servers quote parts of the key that they turn down, so their words are left out.
        return Failure(Cause.REFUSED, "wants a valid API key (HTTP 401); check `api_key`")
    said = f"answered HTTP {status}: {_message_in(body)}"
    if status in (402, 403) or _OUT_OF_CREDIT.search(body):
        return Failure(Cause.REFUSED, said)
    # A request larger than a whole minute's allowance never passes, however long it waits.
    if status == 429 and "Request too large" not in body:
        return Failure(Cause.RATE_LIMITED, said, _retry_after(headers))
    if status in (413, 429) or _OVERFLOW.search(body):
        return Failure(Cause.OVERFLOW, said)
    if status >= 500:
        return Failure(Cause.UNAVAILABLE, said, _retry_after(headers))
    return Failure(Cause.INVALID, said)


def late_rejection(error: Json) -> Failure:
    """An error inside an HTTP 200. The model had begun, so an outage is an interruption."""
    details = error if isinstance(error, dict) else {}
    code = details.get("code")
    is_status = isinstance(code, int) and 400 <= code < 600
    status = details["code"] if is_status else _STATUS_OF_TYPE.get(str(details.get("type")), 500)
    failure = rejection(status, {}, as_text(error))
    if failure.cause is Cause.UNAVAILABLE:
        return Failure(Cause.INTERRUPTED, f"broke off its reply: {_message_in(as_text(error))}")
    return failure


def broken_connection(error: BaseException) -> Failure:
    """Reads aiohttp's own error: the clients report unsent and unanswered requests alike."""
    while error.__cause__ and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    match error:
        case aiohttp.ConnectionTimeoutError():
            return Failure(Cause.UNAVAILABLE, "could not be reached within `timeouts.connect`")
        case aiohttp.ClientConnectorError():
            return Failure(Cause.UNAVAILABLE, f"could not be reached: {error}")
        case aiohttp.ClientHttpProxyError():
            return Failure(Cause.UNAVAILABLE, f"could not be reached: proxy said {error.status}")
        case aiohttp.SocketTimeoutError():
            return Failure(Cause.INTERRUPTED, "was silent for longer than `timeouts.silence`")
    return Failure(Cause.INTERRUPTED, f"broke off the connection ({type(error).__name__})")


def _message_in(body: str) -> str:
    try:
        found = from_json(body)
    except ValueError:
        return body.strip()
    for key in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return as_text(found)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds_each in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * seconds_each
        except ValueError:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date and date[0] <= 9999 else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
