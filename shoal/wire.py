"""HTTP to a served team: typed errors, and patience with a server that is restarting."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

import httpx2
from pydantic_core import from_json, to_json

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

T = TypeVar("T")

RECONNECT_DELAY_S = 0.25


def tls_settings() -> ssl.SSLContext | bool:
    """SHOAL_CA names a private authority, and SHOAL_CERT a client certificate with its key."""
    authority, certificate = os.environ.get("SHOAL_CA"), os.environ.get("SHOAL_CERT")
    if not (authority or certificate):
        return True
    try:
        context = ssl.create_default_context(cafile=authority or None)
        if certificate:
            context.load_cert_chain(certificate, password="")
    except OSError as error:
        raise ShoalError(f"Cannot use SHOAL_CA or SHOAL_CERT: {error}", Cause.INVALID) from None
    return context


class Wire:
    def __init__(self, http: httpx2.AsyncClient, patience_s: float) -> None:
        self._http = http
        self._patience_s = patience_s

    async def get(self, path: str, /, **parameters: Any) -> bytes:
        return await self.patiently(lambda: self.request("GET", path, None, **parameters))

    async def send_patiently(self, path: str, body: bytes) -> bytes:
        return await self.patiently(lambda: self.request("POST", path, body))

    async def request(self, method: str, path: str, body: Json = None, **parameters: Any) -> bytes:
        async with aclosing(self._chunks(method, path, body, parameters)) as chunks:
            return b"".join([chunk async for chunk in chunks])

    async def lines(
        self, method: str, path: str, body: Json = None, **parameters: Any
    ) -> AsyncGenerator[bytes]:
        # httpx2's own line splitter also breaks at U+2028 and the like, which JSON text may hold.
        pieces: list[bytes] = []
        async with aclosing(self._chunks(method, path, body, parameters)) as chunks:
            async for chunk in chunks:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield b"".join([*pieces, end])
                    pieces.clear()
                pieces.append(rest)

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """For requests that are safe to send twice."""
        give_up = time.monotonic() + self._patience_s
        while True:
            try:
                return await attempt()
            except ShoalError as error:
                if error.cause is Cause.INTERRUPTED:
                    give_up = time.monotonic() + self._patience_s
                elif error.cause is not Cause.UNAVAILABLE or time.monotonic() > give_up:
                    raise
            await asyncio.sleep(RECONNECT_DELAY_S)

    async def _chunks(
        self, method: str, path: str, body: Json, parameters: dict[str, Any]
    ) -> AsyncGenerator[bytes]:
        content = body if body is None or isinstance(body, bytes) else to_json(body)
        given = {name: value for name, value in parameters.items() if value is not None}
        cause = Cause.UNAVAILABLE
        try:
            async with self._http.stream(method, path, content=content, params=given) as response:
                if not response.is_success:
                    await response.aread()
                    raise _refusal(response)
                cause = Cause.INTERRUPTED
                async for chunk in response.aiter_bytes():
                    yield chunk
        except httpx2.TransportError as error:
            message = f"Cannot reach the team at {self._http.base_url}: {error or 'no answer'}."
            if "CERTIFICATE_VERIFY_FAILED" in message:
                message, cause = f"{message} SHOAL_CA names a private authority.", Cause.REFUSED
            raise ShoalError(message, cause) from None


def _refusal(response: httpx2.Response) -> ShoalError:
    wait = response.headers.get("retry-after", "")
    retry_after = float(wait) if wait.isdigit() else None
    if response.status_code == 401:
        return ShoalError(
            "The team refused the token. Set SHOAL_TOKEN to its token.", Cause.REFUSED
        )
    try:
        error = from_json(response.content)["error"]
        return ShoalError(error["message"], Cause(error["cause"]), retry_after)
    except (ValueError, KeyError, TypeError):
        cause = Cause.UNAVAILABLE if response.is_server_error else Cause.FAILED
        return ShoalError(f"{response.url} answered HTTP {response.status_code}.", cause)
