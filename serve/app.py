"""Every HTTP endpoint, put together."""

import asyncio
import logging
import pkgutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetLoad
from shoal.serve import endpoints
from shoal.serve.auth import FrontDoor
from shoal.serve.dependencies import Via
from shoal.serve.gateway import Gateway
from shoal.serve.refusals import INTERNAL_ERROR, invalid, refusal
from shoal.serve.tokens import Tokens

SERVED_ONLY = ("mcp",)
"""Endpoints that are slow to import and that no command needs."""

log = logging.getLogger(__name__)


def build_app(
    gateway: Gateway, token: str, *, no_auth: bool = False, served: bool = True
) -> FastAPI:
    """An app that is not `served` has the REST API alone."""
    team = gateway.team
    app = FastAPI(title=team.name, version=team.version, docs_url=None, redoc_url=None)
    app.state.gateway, app.state.tokens = gateway, Tokens(gateway)
    app.add_middleware(FrontDoor, team.http, app.state.tokens, token, no_auth)
    for kind in (ShoalError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_api_route("/healthz", _health)
    for found in pkgutil.iter_modules(endpoints.__path__):
        if served or found.name not in SERVED_ONLY:
            app.include_router(import_module(f"{endpoints.__name__}.{found.name}").router)
    if served:
        _add_a2a(app, gateway, token, no_auth)
    return app


def _add_a2a(app: FastAPI, gateway: Gateway, token: str, no_auth: bool) -> None:
    from shoal.serve.a2a.handler import Handler
    from shoal.serve.a2a.routes import rest_routes, rpc_routes

    handler = Handler(gateway, token, no_auth=no_auth)

    @asynccontextmanager
    async def delivering(_: FastAPI) -> AsyncIterator[None]:
        deliveries = asyncio.create_task(handler.webhooks.deliver_forever())
        yield
        deliveries.cancel()

    app.include_router(APIRouter(lifespan=delivering))
    app.router.routes[:0] = rpc_routes(handler)  # routes are tried in turn, and these are busiest
    app.router.routes += rest_routes(handler)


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
