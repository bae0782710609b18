"""The front door. Every path needs a token unless it is listed here as public."""

import hmac
import re
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.http import Http, is_loopback
from shoal.serve.auth.tokens import TOKEN_PREFIX, Tokens
from shoal.serve.callers import OPERATOR, Caller
from shoal.serve.limits import Rates, TooLarge, check_nesting, read_body
from shoal.serve.refusals import Unauthenticated, refusal

PUBLIC = re.compile(
    r"(GET|HEAD) (/healthz|/ui(/.*)?|(/agents/[^/]+)?/\.well-known/(agent-card|agent|jwks)\.json)"
    r"|POST /api/sign-in"
)
MAX_PUBLIC_BODY_BYTES = 4096


class FrontDoor:
    """Puts the `Caller` in the scope as "caller", and the request's bytes as "body"."""

    def __init__(
        self, app: ASGIApp, settings: Http, tokens: Tokens, token: str, no_auth: bool
    ) -> None:
        self._app = app
        self._settings = settings
        self._tokens = tokens
        self._token = token.encode()
        self._no_auth = no_auth
        self._rates = Rates()
        self._issuer = None
        if settings.jwt:
            from shoal.serve.auth.issuer import Issuer

            self._issuer = Issuer(settings.jwt)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            unread = [await self._admit(scope, receive)]
        except ShoalError as error:
            refused = refusal(error, 413 if isinstance(error, TooLarge) else None)
            return await refused(scope, receive, send)
        except ClientDisconnect:
            return None

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        if token := scope.pop("named_token", None):
            send = self._while_valid(token, send)
        return await self._app(scope, replay, send)

    def _while_valid(self, token: str, send: Send) -> Send:
        """Ends a stream at the first thing that it has to say after its token's end."""
        ended = False

        async def guarded(message: Message) -> None:
            nonlocal ended
            if ended:
                return
            if message.get("more_body"):
                with suppress(ShoalError):  # with the supervisor away, nothing is revoked
                    ended = await self._tokens.caller_for(token) is None
            await send({"type": "http.response.body"} if ended else message)

        return guarded

    async def _admit(self, scope: Scope, receive: Receive) -> bytes:
        settings, headers = self._settings, dict(scope["headers"])
        if self._no_auth:
            _check_is_local(scope, headers)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if PUBLIC.fullmatch(f"{scope['method']} {path}"):
            most = MAX_PUBLIC_BODY_BYTES
        else:
            caller = scope["caller"] = await self._identify(scope, headers)
            rate = caller.quota.requests_per_minute or settings.requests_per_minute
            self._rates.admit(caller.name, rate)
            most = settings.max_body
        body = scope["body"] = await read_body(receive, headers.get(b"content-length", b""), most)
        check_nesting(body, settings.max_nesting)
        return body

    async def _identify(self, scope: Scope, headers: dict[bytes, bytes]) -> Caller:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        token = given.strip() if scheme.lower() == b"bearer" else b""
        if token and hmac.compare_digest(token, self._token):
            return OPERATOR
        text = token.decode("latin-1")
        if text.startswith(TOKEN_PREFIX):
            if caller := await self._tokens.caller_for(text):
                scope["named_token"] = text
                return caller
        elif self._issuer and text.count(".") == 2:
            return await self._issuer.caller_for(text)
        elif self._no_auth:
            return OPERATOR
        if token:
            raise Unauthenticated("The token is unknown, revoked or expired.")
        raise Unauthenticated


def _check_is_local(scope: Scope, headers: dict[bytes, bytes]) -> None:
    """With no token to ask for, keeps out other machines and the pages in the user's browser."""
    host = headers.get(b"host", b"").decode("latin-1")
    origin = headers.get(b"origin", b"").decode("latin-1")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        is_local = False
    client = scope.get("client")
    if not (is_local and client and is_loopback(client[0])):
        raise ShoalError("Without tokens, the team answers only on loopback.", Cause.REFUSED)
    if origin not in ("", f"{scope['scheme']}://{host}"):
        raise ShoalError("Without tokens, the team refuses other sites' pages.", Cause.REFUSED)
