"""Every HTTP endpoint, put together."""

import asyncio
import logging
import pkgutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetLoad
from shoal.serve import endpoints
from shoal.serve.auth.front_door import PUBLIC, FrontDoor
from shoal.serve.auth.tokens import Tokens
from shoal.serve.dependencies import Via
from shoal.serve.gateway import Gateway
from shoal.serve.refusals import INTERNAL_ERROR, Refusal, invalid, refusal

SERVED_ONLY = ("mcp", "metrics")
"""Endpoints that are slow to import and that no command needs."""

log = logging.getLogger(__name__)


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the token, which is checked before FastAPI sees a request."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in schema["paths"].items():
            for method, operation in operations.items():
                is_public = PUBLIC.fullmatch(f"{method.upper()} {path}")
                operation["security"] = [] if is_public else [{"token": []}]
        return schema


def build_app(
    gateway: Gateway, token: str, *, no_auth: bool = False, served: bool = True
) -> FastAPI:
    """An app that is not `served` has the REST API alone."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        gateway.close()

    team = gateway.team
    app = App(
        title=team.name,
        version=team.version,
        docs_url=None,
        redoc_url=None,
        responses={"4XX": {"model": Refusal}},
        lifespan=lifespan,
    )
    app.state.gateway, app.state.tokens = gateway, Tokens(gateway)
    app.add_middleware(FrontDoor, team.http, app.state.tokens, token, no_auth)
    for kind in (ShoalError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    # Routes are tried in turn, so the busiest come first.
    busiest, others = _a2a_routes(app, gateway, token, no_auth) if served else ([], [])
    app.router.routes[:0] = busiest
    app.add_api_route("/healthz", _health)
    for found in pkgutil.iter_modules(endpoints.__path__):
        if served or found.name not in SERVED_ONLY:
            app.include_router(import_module(f"{endpoints.__name__}.{found.name}").router)
    app.router.routes += others
    return app


def _a2a_routes(
    app: FastAPI, gateway: Gateway, token: str, no_auth: bool
) -> tuple[list[Route], list[Route]]:
    from shoal.serve.a2a.handler import Handler
    from shoal.serve.a2a.routes import rest_routes, rpc_routes

    handler = Handler(gateway, token, no_auth=no_auth)

    @asynccontextmanager
    async def delivering(_: FastAPI) -> AsyncIterator[None]:
        deliveries = asyncio.create_task(handler.webhooks.deliver_forever())
        yield
        deliveries.cancel()

    app.include_router(APIRouter(lifespan=delivering))
    return rpc_routes(handler), rest_routes(handler)


async def _health(gateway: Via) -> str:
    """200 once jobs can run."""
    for name, load in (await gateway.ask(GetLoad())).items():
        if gateway.team.staff[name].replicas.min and not load.replicas:
            raise ShoalError("An agent has no replica yet.", Cause.UNAVAILABLE, retry_after=1)
    return "ok"


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case ShoalError():
            return refusal(error)
        case RequestValidationError():
            return refusal(invalid(error.errors()))
        case HTTPException():
            cause = Cause.NOT_FOUND if error.status_code == 404 else Cause.INVALID
            response = refusal(ShoalError(str(error.detail), cause), error.status_code)
            response.headers.update(error.headers or {})
            return response
    log.error("A request failed", exc_info=error)
    return refusal(ShoalError(INTERNAL_ERROR), 500)
