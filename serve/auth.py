"""Who is calling. Every path needs a token unless it is listed here as public."""

import hmac
from dataclasses import dataclass

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

PUBLIC_SUFFIXES = ("/.well-known/agent-card.json",)


@dataclass(frozen=True)
class Caller:
    name: str
    is_operator: bool = False
    allowed: tuple[str, ...] | None = None
    """The agents and workflows that it may use; None for all."""

    @property
    def owner(self) -> str | None:
        """Whose jobs it may see: its own, or everyone's."""
        return None if self.is_operator else self.name


OPERATOR = Caller("operator", is_operator=True)


class Authentication:
    """Puts the `Caller` in the scope, under "caller"."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not _is_public(scope):
            header = dict(scope["headers"]).get(b"authorization", b"")
            scheme, _, token = header.partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                error = {"cause": "refused", "message": "Send `Authorization: Bearer TOKEN`."}
                refusal = JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
                return await refusal(scope, receive, send)
            scope["caller"] = OPERATOR
        return await self._app(scope, receive, send)


def _is_public(scope: Scope) -> bool:
    path: str = scope["path"]
    return scope.get("method") == "GET" and (path == "/healthz" or path.endswith(PUBLIC_SUFFIXES))
