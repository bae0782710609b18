"""Pipes and HTTP clients for a server's entry in team.yaml."""

import asyncio
import os
import shutil
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TextIO

import httpx2
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from shoal.actors.agent.retry_after import retry_after
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.servers import ServerSpec, Tls
from shoal.actors.spec.values import MAX_VALUE_BYTES

Streams = tuple[Any, Any]

STDERR_BYTES = 2**16
CONNECT_SECONDS = 10
# Below the 5 s after which Node and uvicorn hang up: a call sent just then has no known outcome.
KEEP_ALIVE_SECONDS = 4
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PASSED_VARIABLES = (
    *PROXY_VARIABLES,
    *(name.lower() for name in PROXY_VARIABLES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_ENV_PROXY", "GIT_SSL_CAINFO"),
    *("LANG", "LC_ALL", "TZ", "TMPDIR"),
)


@dataclass
class HttpReply:
    """What HTTP said to one MCP request. The mcp library does not pass it on."""

    status: int | None = None
    retry_after: float | None = None


http_reply: ContextVar[HttpReply] = ContextVar("http_reply")


@asynccontextmanager
async def open_transport(
    spec: ServerSpec, folder: Path, stderr: bytearray, on_end: Callable[[], None]
) -> AsyncIterator[Streams]:
    """Keeps the tail of a stdio server's stderr in `stderr`."""
    opened = _stdio(spec, folder, stderr) if spec.type == "stdio" else _http(spec, folder)
    async with opened as (incoming, outgoing):
        yield _Watched(incoming, on_end), outgoing


class _Watched:
    """A stream of messages that reports its end, which a client only learns by sending."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()


@asynccontextmanager
async def _stdio(spec: ServerSpec, folder: Path, stderr: bytearray) -> AsyncIterator[Streams]:
    cwd = (folder / Path(spec.cwd or "").expanduser()).absolute()
    if not cwd.is_dir():
        raise ShoalError(f"its folder {cwd} does not exist. Correct `cwd`.")
    env = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}
    # Commands installed beside Shoal are found even if its environment is not activated.
    env["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    env |= {name: value.get_secret_value() for name, value in spec.env.items()}
    warden = ["-I", "-S", str(Path(__file__).with_name("warden.py")), str(os.getpid())]
    parameters = StdioServerParameters(
        command=sys.executable,
        args=[*warden, _executable(spec, cwd, env["PATH"]), *spec.args],
        env=env,
        cwd=cwd,
    )
    with _pipe_into(stderr) as errlog:
        async with stdio_client(parameters, errlog) as streams:
            yield streams


def _executable(spec: ServerSpec, cwd: Path, search_path: str) -> str:
    command = spec.command or ""
    if command in ("python", "python3") and "PATH" not in spec.env:
        return sys.executable
    wanted = cwd / Path(command).expanduser() if os.sep in command else command
    if found := shutil.which(wanted, path=search_path):
        return str(Path(found).absolute())
    program, *arguments = command.split()
    cure = "Put its arguments under `args`" if arguments else "Install it, or give its full path"
    raise ShoalError(f"command not found, or not executable: {program}. {cure}.")


@contextmanager
def _pipe_into(tail: bytearray) -> Iterator[TextIO]:
    source, sink = os.pipe()
    os.set_blocking(source, False)

    def drain() -> None:
        with suppress(BlockingIOError):
            tail.extend(os.read(source, STDERR_BYTES))
            del tail[:-STDERR_BYTES]

    loop = asyncio.get_running_loop()
    loop.add_reader(source, drain)
    with os.fdopen(sink, "w") as errlog:
        try:
            yield errlog
        finally:
            drain()
            loop.remove_reader(source)
            os.close(source)


@asynccontextmanager
async def _http(spec: ServerSpec, folder: Path) -> AsyncIterator[Streams]:
    url = spec.url or ""
    verify = _tls_context(spec.tls, folder) if spec.tls else True
    auth = None
    if credentials := spec.client_credentials:
        auth = ClientCredentialsAuth(
            url,
            issuer=credentials.issuer,
            client_id=credentials.client_id,
            client_secret=credentials.client_secret.get_secret_value(),
            scopes=credentials.scopes,
            http_client_factory=lambda: httpx2.AsyncClient(verify=verify, timeout=CONNECT_SECONDS),
        )

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={name: value.get_secret_value() for name, value in spec.headers.items()},
            auth=auth,
            verify=verify,
            timeout=httpx2.Timeout(None, connect=min(CONNECT_SECONDS, spec.timeouts.silence / 2)),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
            event_hooks={"response": [_note_reply]},
        )

    opened: AbstractAsyncContextManager[Streams]
    if spec.type == "sse":
        opened = sse_client(url, httpx_client_factory=client, max_sse_event_size=MAX_VALUE_BYTES)
        async with opened as streams:
            yield streams
        return
    async with (
        client() as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_VALUE_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _note_reply(response: httpx2.Response) -> None:
    reply = http_reply.get(None)
    if reply and (response.request.method == "POST" or reply.status is None):
        reply.status = response.status_code
        reply.retry_after = retry_after(response.headers)


def _tls_context(tls: Tls, folder: Path) -> ssl.SSLContext:
    ca, cert, key = (
        folder / Path(name).expanduser() if name else None for name in (tls.ca, tls.cert, tls.key)
    )
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key, password="")  # never a prompt on the terminal
    except OSError as error:
        raise ShoalError(
            f"its `tls` files cannot be loaded ({error}). Give unencrypted PEM files."
        ) from None
    return context
