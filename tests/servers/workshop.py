"""A current MCP server with a tool for each thing that can happen to a call.

`workshop.py` serves stdio. `workshop.py http PORT` and `workshop.py sse PORT` serve loopback and
print their port; TOKEN makes them ask for it, and CERT with CA for a client certificate.
OLDER makes them fall back to a revision with sessions.
"""

import asyncio
import base64
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import mcp_types as types
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Image, Resolve
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

server = MCPServer("workshop", log_level="ERROR")
READ_ONLY = types.ToolAnnotations(read_only_hint=True)


def note(line):
    with Path("calls.log").open("a") as log:
        print(line, file=log)


@server.tool(annotations=READ_ONLY)
async def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
async def echo(value: dict[str, int]) -> dict[str, int]:
    return value


@server.tool()
async def about(context: Context) -> dict[str, object]:
    return {
        "pid": os.getpid(),
        "cwd": str(Path.cwd()),
        "python": sys.executable,
        "env": dict(os.environ),
        "meta": context.request_context.meta,
    }


@server.tool(structured_output=False)
async def mixed():
    return [
        "A chart:",
        Image(data=b"png", format="png"),
        types.AudioContent(data="AAAA", mime_type="audio/wav"),
        types.ResourceLink(name="notes", uri="notes://all"),
    ]


@server.tool()
async def fail(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


@server.tool()
async def work(context: Context, steps: int, pause: float) -> str:
    for step in range(steps):
        await asyncio.sleep(pause)
        await context.report_progress(step + 1, steps)
    return "done"


@server.tool()
async def die() -> None:
    note("die")
    print(f"out of memory with {os.environ.get('API_KEY')}", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def dig_in() -> list[int]:
    """Starts a child and a daemon. None of the three then heeds stdin or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    children = [subprocess.Popen(["sleep", "600"], start_new_session=new) for new in (False, True)]
    asyncio.get_running_loop().call_later(0.05, time.sleep, 600)
    return [os.getpid(), *(child.pid for child in children)]


@server.tool()
async def grow(context: Context) -> None:
    server.add_tool(lambda: "new", name="sprout")
    await context.notify_tools_changed()


class Seat(BaseModel):
    seat: str


def choose_seat() -> Elicit[Seat]:
    return Elicit("Which seat?", Seat)


@server.tool()
async def book(choice: Annotated[Seat, Resolve(choose_seat)]) -> str:
    note("book")
    return f"Booked {choice.seat}"


@server.tool(annotations=READ_ONLY)
async def price(choice: Annotated[Seat, Resolve(choose_seat)]) -> str:
    return f"{choice.seat} costs 5"


@server.resource("notes://all", mime_type="text/plain")
def notes() -> str:
    return "All notes"


@server.resource("notes://day/{day}")
def day(day: str) -> str:
    return f"Notes of {day}"


@server.prompt()
def review(topic: str) -> str:
    """Asks for a review."""
    return f"Review {topic}"


def guarded(app, origin):
    """Adds a token check, an OAuth issuer of that token, and a gateway that fails on request."""
    token = os.environ.get("TOKEN")
    metadata = {
        "issuer": origin,
        "authorization_endpoint": f"{origin}/authorize",
        "token_endpoint": f"{origin}/token",
        "response_types_supported": ["code"],
        "grant_types_supported": ["client_credentials"],
    }

    async def serve(scope, receive, send):
        path, headers = scope.get("path"), dict(scope.get("headers", []))
        given, reply, fault = headers.get(b"authorization", b"").decode(), app, Path("status")
        if path == "/.well-known/oauth-authorization-server":
            reply = JSONResponse(metadata)
        elif path == "/token" and given == f"Basic {base64.b64encode(b'shop:sesame').decode()}":
            reply = JSONResponse({"access_token": token, "token_type": "Bearer"})
        elif path == "/token":
            reply = JSONResponse({"error": "invalid_client"}, 401)
        elif path in ("/mcp", "/sse") and token and given != f"Bearer {token}":
            reply = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        elif "OLDER" in os.environ and headers.get(b"mcp-method") == b"server/discover":
            reply = Response(status_code=400)
        elif path and fault.exists():
            reply = Response(status_code=int(fault.read_text()), headers={"Retry-After": "7"})
        await reply(scope, receive, send)

    return serve


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
        sys.exit()
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    port = listener.getsockname()[1]
    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    config = uvicorn.Config(
        guarded(app, f"http://127.0.0.1:{port}"),
        log_level="critical",
        ssl_certfile=os.environ.get("CERT"),
        ssl_ca_certs=os.environ.get("CA"),
        ssl_cert_reqs=ssl.CERT_REQUIRED,
    )
    print(port, flush=True)
    uvicorn.Server(config).run([listener])
