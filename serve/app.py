"""Every HTTP endpoint, put together."""

import math
import pkgutil
from importlib import import_module

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetLoad
from shoal.serve import endpoints
from shoal.serve.auth import Authentication
from shoal.serve.dependencies import Via
from shoal.serve.gateway import Gateway

HTTP_STATUS = {
    Cause.NOT_FOUND: 404,
    Cause.REFUSED: 403,
    Cause.RATE_LIMITED: 429,
    Cause.UNAVAILABLE: 503,
}


def build_app(gateway: Gateway, token: str) -> FastAPI:
    app = FastAPI(title=gateway.team.name, docs_url=None, redoc_url=None)
    app.state.gateway = gateway
    app.add_middleware(Authentication, token=token)
    app.add_exception_handler(ShoalError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse_invalid)
    app.add_api_route("/healthz", _health)
    for found in pkgutil.iter_modules(endpoints.__path__, f"{endpoints.__name__}."):
        app.include_router(import_module(found.name).router)
    return app


async def _health(gateway: Via) -> str:
    """200 once jobs can run."""
    for name, load in (await gateway.ask(GetLoad())).items():
        if gateway.team.staff[name].replicas.min and not load.replicas:
            raise ShoalError("An agent has no replica yet.", Cause.UNAVAILABLE, retry_after=1)
    return "ok"


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, ShoalError)
    wait = error.failure.retry_after
    return JSONResponse(
        {"error": {"cause": error.cause, "message": str(error)}},
        HTTP_STATUS.get(error.cause, 422),
        {"Retry-After": str(math.ceil(wait))} if wait else None,
    )


async def _refuse_invalid(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    problems = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()[:10])
    return await _refuse(request, ShoalError("; ".join(problems), Cause.INVALID))
