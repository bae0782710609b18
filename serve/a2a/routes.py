"""The SDK's routes, with what they leave to the server."""

import math
from dataclasses import dataclass
from urllib.parse import parse_qs

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.routes.common import ServerCallContextBuilder
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from a2a.utils.error_handlers import build_rest_error_payload
from a2a.utils.errors import ContentTypeNotSupportedError
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.serve.a2a.cards import CARD_PATH, OLD_CARD_PATH
from shoal.serve.a2a.handler import Handler
from shoal.serve.a2a.parts import JSON_TYPE, with_integers
from shoal.serve.a2a.signing import KEYS_PATH
from shoal.serve.refusals import refusal

PREFIXES = ("", "/agents/{agent}")


def rpc_routes(handler: Handler) -> list[Route]:
    routes = [
        route
        for path in ("/agents/{agent}", "/agents/{agent}/", "/")
        for route in create_jsonrpc_routes(handler, path, _Contexts(), enable_v0_3_compat=True)
    ]
    return _bound(routes, handler, is_rpc=True)


def rest_routes(handler: Handler) -> list[Route]:
    routes = []
    for prefix in PREFIXES:
        routes += [Route(prefix + path, handler.cards.serve) for path in (CARD_PATH, OLD_CARD_PATH)]
        made = create_rest_routes(handler, _Contexts(), True, path_prefix=prefix)
        routes += [it for it in made if isinstance(it, Route)]  # not the catch-all for tenants
    if signer := handler.cards.signer:
        routes.append(Route(KEYS_PATH, signer.serve_keys))
    return _bound(routes, handler, is_rpc=False)


def _bound(routes: list[Route], handler: Handler, *, is_rpc: bool) -> list[Route]:
    for route in routes:
        route.app = _Binding(route.app, frozenset(handler.team.offerings), is_rpc)
    return routes


class _Contexts(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        version = request.headers.get("a2a-version")
        if not version and (query := request.scope["query_string"]):
            version = parse_qs(query.decode("latin-1")).get("A2A-Version", [None])[0]
        return ServerCallContext(state={"headers": {"a2a-version": version}, "request": request})


@dataclass
class _Binding:
    """Checks the agent's name and the content type, and puts the SDK's reply right."""

    app: ASGIApp
    agents: frozenset[str]
    is_rpc: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if refused := self._refusal(scope, headers):
            return await refused(scope, receive, send)
        start: Message | None = None

        async def send_mended(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start":
                start = message  # held back until the body's length is known
                return
            body = message.get("body", b"")
            mended = message["body"] = with_integers(body)
            if start:
                if len(mended) != len(body) and not message.get("more_body"):
                    MutableHeaders(scope=start)["content-length"] = str(len(mended))
                self._mend(start, scope, headers)
                await send(start)
                start = None
            await send(message)

        return await self.app(scope, receive, send_mended)

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        if (agent := scope["path_params"].get("agent")) and agent not in self.agents:
            return refusal(ShoalError("The team has no such agent or workflow.", Cause.NOT_FOUND))
        media_type = headers.get("content-type", JSON_TYPE).partition(";")[0].strip().lower()
        if scope["body"] and media_type not in (JSON_TYPE, A2A_JSON_MEDIA_TYPE):
            error = ContentTypeNotSupportedError(f"Send `Content-Type: {JSON_TYPE}`.")
            if self.is_rpc:
                return JSONResponse(build_error_response(None, error))
            return JSONResponse(
                {"error": build_rest_error_payload(error)["error"] | {"code": 415}}, 415
            )
        return None

    def _mend(self, start: Message, scope: Scope, asked: Headers) -> None:
        # A2A has no error for a forbidden call or an overload, and leaves them to HTTP.
        if verdict := scope.get("verdict"):
            start["status"], wait = verdict
            if wait:
                MutableHeaders(scope=start)["retry-after"] = str(math.ceil(wait))
        if not self.is_rpc and A2A_JSON_MEDIA_TYPE not in asked.get("accept", ""):
            headers = MutableHeaders(scope=start)
            if headers.get("content-type") == A2A_JSON_MEDIA_TYPE:
                headers["content-type"] = JSON_TYPE
