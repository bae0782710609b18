"""Turns what went wrong into a cause and a cure, with no secret in it."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import unquote, urlsplit

import httpx2
import mcp_types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic_core import from_json, to_json

from shoal.actors.agent.mcp.transports import HttpReply
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.servers import ServerSpec
from shoal.actors.spec.values import Json, as_text

STDERR_CHARS = 1500
SHORTEST_SECRET = 4
SHORTEST_CREDENTIAL = 16

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_TLS_ERRORS = (ssl.SSLError, ssl.SSLCertVerificationError)
_SECRET_OPTION = re.compile(r"(?:key|token|secret|password|bearer)[ =](\S+)", re.IGNORECASE)
_CREDENTIAL_NAME = re.compile("(key|token|secret|password|authorization)$", re.IGNORECASE)
_is_in_call = ContextVar("is_in_call", default=False)
_AUTHENTICATION = "authentication failed ({}). Check its `headers` or `client_credentials`."


class Diagnosis:
    def __init__(self, name: str, spec: ServerSpec) -> None:
        self.stderr = bytearray()
        self._name = name
        self._spec = spec
        self._secrets = sorted(set(_secrets(spec)), key=len, reverse=True)
        self._credentials = [to_json(it)[1:-1] for it in _credentials(spec)]
        self._running = self._calls_in_stderr = 0

    def without_credentials(self, result: Json) -> Json:
        """Unlike an error, a result keeps whatever may be an ordinary setting."""
        if not self._credentials:
            return result
        encoded = cleaned = to_json(result)
        for credential in self._credentials:
            cleaned = cleaned.replace(credential, b"***")
        return result if cleaned == encoded else from_json(cleaned)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return re.sub(r"://[^/\s@]+@", "://***@", text)

    def of_start(self, error: BaseException, reply: HttpReply) -> ShoalError:
        verb = "started" if self._spec.type == "stdio" else "reached"
        reason = self._why_not_started(first_of(error), reply.status)
        return self.error(f"cannot be {verb}: {reason}", Cause.UNAVAILABLE, reply)

    def of_request(self, error: Exception, reply: HttpReply) -> ShoalError:
        """Any doubt about whether the server acted makes it INTERRUPTED."""
        status = reply.status or 200
        if isinstance(error.__cause__, _NEVER_SENT) and reply.status is None:
            cause, reason = Cause.UNAVAILABLE, f"cannot be reached: {self._network(error)}"
        elif isinstance(error, ConnectionClosedError):
            cause, reason = Cause.INTERRUPTED, "ended or hung up before it replied."
        elif isinstance(error, SessionNotFoundError):
            cause, reason = Cause.UNAVAILABLE, "has lost its session; the next call opens another."
        elif isinstance(error, OAuthError) or status in (401, 403):
            cause = Cause.REFUSED if status == 403 else Cause.UNAVAILABLE
            detail = error if isinstance(error, OAuthError) else f"HTTP {status}"
            reason = f"refused the call: {_AUTHENTICATION.format(detail)}"
        elif status == 429:
            cause, reason = Cause.RATE_LIMITED, "is limiting requests (HTTP 429)."
        elif status >= 500 or status == 408:
            cause, reason = Cause.INTERRUPTED, f"answered HTTP {status}: {error}"
        elif not isinstance(error, MCPError) or _stands_for_a_lost_reply(error):
            cause, reason = Cause.INTERRUPTED, f"sent no reply that can be read: {error}"
        elif error.code == mcp_types.HEADER_MISMATCH:
            cause, reason = Cause.UNAVAILABLE, "refused the call, since its tools have changed."
        else:
            cause = Cause.INVALID if error.code == mcp_types.INVALID_PARAMS else Cause.FAILED
            said = f"{error} {as_text(error.data)}" if error.data else str(error)
            return ShoalError(self.scrub(f"MCP server '{self._name}' reports: {said}"), cause)
        return self.error(reason, cause, reply)

    def error(self, reason: str, cause: Cause, reply: HttpReply | None = None) -> ShoalError:
        message = f"MCP server '{self._name}' {self.scrub(reason)}{self.last_words()}"
        return ShoalError(message, cause, reply.retry_after if reply else None)

    @contextmanager
    def of_one_call(self) -> Iterator[None]:
        """Servers log what they are asked, so a caller may see only the stderr of its own call."""
        if self._calls_in_stderr and not self._running:
            self.stderr.clear()
            self._calls_in_stderr = 0
        self._running += 1
        self._calls_in_stderr += 1
        token = _is_in_call.set(True)
        try:
            yield
        finally:
            _is_in_call.reset(token)
            self._running -= 1

    def last_words(self) -> str:
        if self._calls_in_stderr > _is_in_call.get():
            return ""
        tail = self.scrub(self.stderr.decode(errors="replace")).strip()[-STDERR_CHARS:]
        return tail and f"\nIts stderr ends with:\n{tail}"

    def _why_not_started(self, error: BaseException, status: int | None) -> str:
        other = "http" if self._spec.type == "sse" else "sse"
        wrong_transport = f"wrong transport or path. Check `url`, or try `type: {other}`."
        if isinstance(error, ShoalError):
            return str(error)
        if isinstance(error, TimeoutError):
            check = "that it speaks MCP on stdio" if self._spec.command else "`url` and `type`"
            limit = self._spec.timeouts.connect
            return f"no answer within {limit:g} s. Check {check}, or raise `timeouts.connect`."
        if isinstance(error, OAuthError):
            return _AUTHENTICATION.format(error)
        if status in (401, 403):
            return _AUTHENTICATION.format(f"HTTP {status}")
        if "protocol version" in str(error).lower():
            return f"protocol mismatch ({error}). Update the server or Shoal."
        if status and (status >= 500 or status == 429):
            return f"it answered HTTP {status}. Look at the server's log."
        if status:
            return f"it answered HTTP {status} but not in MCP: {wrong_transport}"
        if self._spec.url:
            return self._network(error)
        if isinstance(error, ConnectionClosedError):
            return "it ended before it answered. Check `command`, `args` and `env`."
        return f"{type(error).__name__}: {error}"

    def _network(self, error: BaseException) -> str:
        address = urlsplit(self._spec.url or "").netloc.rpartition("@")[2]
        chain = list(_chain(error))
        if any(isinstance(link, ConnectionRefusedError) for link in chain):
            return f"connection refused at {address}. Start the server, or correct `url`."
        if tls := next((link for link in chain if type(link) in _TLS_ERRORS), None):
            return f"TLS with {address} failed ({tls}). Check `tls.ca`, `tls.cert` and `url`."
        link = next((link for link in chain if isinstance(link, httpx2.HTTPError)), error)
        # The text of this one quotes the offending header.
        detail = "a bad header" if isinstance(link, httpx2.LocalProtocolError) else repr(link)
        return f"no connection to {address} ({detail}). Check `url`, `tls` and any proxy."


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _stands_for_a_lost_reply(error: MCPError) -> bool:
    """The mcp library reports these in the shape of an error from the server."""
    return error.code == mcp_types.PARSE_ERROR or error.message.startswith(
        ("SSE stream", "Unexpected content type", "server answered a request with 202")
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        first = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = first or error.__cause__ or error.__context__


def _credentials(spec: ServerSpec) -> list[str]:
    named = (*spec.env.items(), *spec.headers.items())
    values = [it.get_secret_value() for name, it in named if _CREDENTIAL_NAME.search(name)]
    values = [re.sub(r"(?i)^(bearer|basic|token) ", "", it.strip()) for it in values]
    values += _SECRET_OPTION.findall(" ".join(spec.args))
    if spec.client_credentials:
        values.append(spec.client_credentials.client_secret.get_secret_value())
    # Not paths, nor numbers, which JSON writes without quotes.
    long = (it for it in values if len(it) >= SHORTEST_CREDENTIAL and not it.isdecimal())
    return [it for it in long if not it.startswith(("/", "./", "~"))]


def _secrets(spec: ServerSpec) -> Iterator[str]:
    values = [value.get_secret_value() for value in (*spec.env.values(), *spec.headers.values())]
    values += [value.get_secret_value().rpartition(" ")[2] for value in spec.headers.values()]
    if spec.client_credentials:
        values.append(spec.client_credentials.client_secret.get_secret_value())
    values += _SECRET_OPTION.findall(" ".join(spec.args))
    url = urlsplit(spec.url or "")
    values += [url.username or "", url.password or ""]
    values += [step for step in url.path.split("/") if len(step) >= SHORTEST_CREDENTIAL]
    values += [pair.partition("=")[2] for pair in url.query.split("&")]
    for value in values:
        for form in (value, unquote(value), repr(value)[1:-1], *value.splitlines()):
            if len(form.strip()) >= SHORTEST_SECRET and form not in ("true", "false"):
                yield form.strip()
