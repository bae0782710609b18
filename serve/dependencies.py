"""What FastAPI hands to an endpoint."""

from typing import Annotated

from fastapi import Depends, Request

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.serve.callers import Caller
from shoal.serve.gateway import Gateway
from shoal.serve.refusals import Unauthenticated


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _caller(request: Request) -> Caller:
    caller: Caller | None = request.scope.get("caller")
    if caller is None:  # the path is public
        raise Unauthenticated
    return caller


async def _operator(request: Request) -> Caller:
    if not (caller := await _caller(request)).is_operator:
        raise ShoalError("This needs an operator's token.", Cause.REFUSED)
    return caller


Via = Annotated[Gateway, Depends(_gateway)]
Anyone = Annotated[Caller, Depends(_caller)]
Operator = Annotated[Caller, Depends(_operator)]
