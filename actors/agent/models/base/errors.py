"""From what a model server says, or fails to say, to a cause."""

import re
from collections.abc import Mapping

import aiohttp
from pydantic_core import from_json

from shoal.actors.agent.retry_after import retry_after
from shoal.actors.spec.failure import Cause, Failure, ShoalError
from shoal.actors.spec.values import Json, as_text

_OVERFLOW = re.compile(
    "context_length_exceeded|exceeds the context window"  # OpenAI
    "|prompt is too long|exceed context limit|request_too_large"  # Anthropic
    "|exceed_context_size_error|exceeds the available context size"  # llama.cpp
    "|maximum context length|maximum model length|context length is only"  # vLLM
    "|exceeds the maximum number of tokens"  # Gemini
    "|exceeds the context length|exceeded max context length"  # Ollama
    "|reduce the length of the messages|maximum prompt length"  # Groq, xAI
    "|prompt_too_long|input is too long|greater than the context length",  # Mistral, AWS, LM Studio
    re.IGNORECASE,
)
# Most of these come as HTTP 429, though no wait will help.
_OUT_OF_CREDIT = re.compile(
    "insufficient_quota|billing_hard_limit|credit_balance_exhausted"  # OpenAI
    "|(spend|usage)_limit_(exceeded|reached)|exceeded_current_quota_error"  # and Moonshot
    "|billing_error|credit balance is too low"  # Anthropic
    "|reached your specified (workspace )?API usage limits"
)
_STATUS_OF_NAME = (
    (401, re.compile("authentication_error|invalid_api_key")),
    (403, re.compile("permission_error|policy")),
    (429, re.compile("rate_limit|too_many_requests")),
    (400, re.compile("invalid_|not_found|image_")),
)
_PASSING = (408, 409, 425, 498)
_RETRY_DELAY = re.compile(r'"retryDelay": ?"(\d{1,6}(?:\.\d+)?)s"')  # Gemini sends no header.


def rejection(status: int, headers: Mapping[str, str], body: str) -> Failure:
    if status == 401:
        # Servers quote parts of the key that they turn down, so their words are left out.
        return Failure(Cause.REFUSED, "wants a valid API key (HTTP 401); check `api_key`")
    said = f"answered HTTP {status}: {_message_in(body)}"
    if status in (402, 403) or _OUT_OF_CREDIT.search(body):
        return Failure(Cause.REFUSED, said)
    # A request larger than a whole minute's allowance never passes, however long it waits.
    if status == 429 and "Request too large" not in body:
        delay = _RETRY_DELAY.search(body)
        return Failure(Cause.RATE_LIMITED, said, float(delay[1]) if delay else retry_after(headers))
    if status in (413, 429) or _OVERFLOW.search(body):
        return Failure(Cause.OVERFLOW, said)
    if status >= 500 or status in _PASSING:
        return Failure(Cause.UNAVAILABLE, said, retry_after(headers))
    if "tool_use_failed" in body:  # Groq's word for a garbled call, which another try may mend.
        return Failure(Cause.INTERRUPTED, said)
    if status == 404:
        said += " (check the model's name and `base_url`)"
    return Failure(Cause.INVALID, said)


def late_rejection(error: Json) -> ShoalError:
    """An error inside an HTTP 200. The model had begun, so an outage is an interruption."""
    details = error if isinstance(error, dict) else {}
    if re.fullmatch(r"[45]\d\d", code := str(details.get("code")), re.ASCII):
        status = int(code)
    else:
        names = f"{code} {details.get('type')}"
        status = next((status for status, name in _STATUS_OF_NAME if name.search(names)), 500)
    failure = rejection(status, {}, as_text(error))
    if failure.cause is Cause.UNAVAILABLE:
        return broken_off(_message_in(as_text(error)))
    return ShoalError.of(failure)


def broken_off(reason: str) -> ShoalError:
    return ShoalError(f"broke off its reply: {reason}", Cause.INTERRUPTED)


def broken_connection(error: aiohttp.ClientError) -> Failure:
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
    if isinstance(found, list) and found:  # Gemini
        found = found[0]
    if isinstance(found, dict):
        found = found.get("error") or found
    match found:
        case {"metadata": {"raw": said}} if said:  # OpenRouter, for the service behind it
            return as_text(said)
        case {"message": said} | {"detail": said} if said:
            return as_text(said)
    return as_text(found)
