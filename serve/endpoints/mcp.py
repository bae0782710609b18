"""`/mcp`: the agents and workflows as MCP tools."""

import asyncio
from importlib import import_module

from fastapi import APIRouter, Response
from starlette.types import Receive, Scope, Send

from shoal.serve.callers import Caller
from shoal.serve.dependencies import Anyone, Via
from shoal.serve.gateway import Gateway

router = APIRouter()


class _Exchange(Response):
    """Leaves the request's body, and all of the reply, to the mcp library."""

    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        super().__init__()
        self._gateway = gateway
        self._caller = caller

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The library is slow to import, so neither start-up nor other requests wait for it.
        http = await asyncio.to_thread(import_module, "shoal.serve.mcp.http")
        await http.answer_request(self._gateway, self._caller, scope, receive, send)


@router.post("/mcp", include_in_schema=False)
async def mcp(gateway: Via, caller: Anyone) -> Response:
    return _Exchange(gateway, caller)
