import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shoal.actors.agent.models import open_model
from shoal.actors.spec.chat import (
    Prompt,
    ToolSpec,
    UserMessage,
)
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.models import ModelSpec

HELLO = Prompt("Be brief.", [UserMessage("Hello")])
TOOLS = [ToolSpec("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})]
CLOSED = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


def url_of(server, provider):
    return server.anthropic_url if provider == "anthropic" else server.url


@asynccontextmanager
async def opened(provider, url, **settings):
    model = open_model(ModelSpec(use=f"{provider}:m", base_url=url, **settings))
    try:
        yield model
    finally:
        await model.close()


async def ask(provider, url, prompt=HELLO, streamed=False, **settings):
    deltas = []
    async with opened(provider, url, **settings) as model:
        reply = await model.complete(prompt, deltas.append if streamed else None)
    assert "".join(deltas) == (reply.text if streamed else "")
    return reply


async def failure(*arguments, **settings):
    with pytest.raises(ShoalError) as raised:
        await ask(*arguments, **settings)
    return raised.value.failure


@asynccontextmanager
async def serving(handler):
    async with RawTestServer(handler) as server:
        yield str(server.make_url(""))


def canned(body, status=200, headers=None, seen=None):
    """A server with one fixed reply. A list is a stream of events."""

    async def handle(request):
        if seen is not None:
            seen.append(request.headers)
        if isinstance(body, list):
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in body)
            return web.Response(text=text, content_type="text/event-stream")
        text = body if isinstance(body, str) else json.dumps(body)
        return web.Response(text=text, status=status, headers=headers)

    return serving(handle)


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}
