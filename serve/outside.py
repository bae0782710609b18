"""Requests to URLs that callers name. They must not reach into the team's own network."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any

import aiohttp
from yarl import URL

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import MAX_FILE_BYTES
from shoal.actors.spec.http import Http

TIMEOUT_S = 15
DOWNLOAD_TIMEOUT_S = 60
MAX_REDIRECTS = 5
_NAT64 = IPv6Network("64:ff9b::/96")


class Outside:
    def __init__(self, settings: Http) -> None:
        self.max_bytes: int = settings.max_body
        self._allowed = settings.allow_private

    async def check(self, url: str) -> None:
        """Tells the caller early. What counts is the check at each connection."""
        target = _parse(url)
        with suppress(socket.gaierror, UnicodeError):  # the name may exist by the time it is used
            for *_, address in await asyncio.get_running_loop().getaddrinfo(target.raw_host, None):
                self._check_address(str(address[0]))

    async def post(self, url: str, body: bytes, headers: dict[str, str]) -> None:
        """Follows no redirect, which would take the headers' secrets along."""
        async with self._request("POST", url, TIMEOUT_S, data=body, headers=headers):
            pass

    async def download(self, url: str, room: int) -> bytes:
        content, room = bytearray(), min(room, MAX_FILE_BYTES)
        async with self._request("GET", url, DOWNLOAD_TIMEOUT_S) as response:
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > room:
                    message = f"The file at {response.url.host} is past the limit on size."
                    raise ShoalError(message, Cause.INVALID)
        return bytes(content)

    @asynccontextmanager
    async def _request(
        self, method: str, url: str, timeout: float, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        # Errors name only the host: the rest of a URL is often a secret.
        target = _parse(url)
        connector = aiohttp.TCPConnector(socket_factory=self._socket, happy_eyeballs_delay=None)
        options |= {"allow_redirects": method == "GET", "max_redirects": MAX_REDIRECTS}
        try:
            async with (
                asyncio.timeout(timeout),
                aiohttp.ClientSession(connector=connector) as session,
                session.request(method, target, **options) as response,
            ):
                if not 200 <= response.status < 300:
                    message = f"{target.host} answered HTTP {response.status}."
                    raise ShoalError(message, Cause.INVALID)
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            message = f"Cannot reach {target.host} ({type(error).__name__})."
            raise ShoalError(message, Cause.INVALID) from None

    def _socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        self._check_address(str(host))
        return socket.socket(family, kind, protocol)

    def _check_address(self, host: str) -> None:
        address = _unwrapped(ip_address(host))
        is_public = address.is_global and not (address.is_multicast or address.is_reserved)
        if isinstance(address, IPv6Address) and address.is_site_local:
            is_public = False
        if not (is_public or any(address in network for network in self._allowed)):
            message = "The URL leads to a private address that http.allow_private does not list."
            raise ShoalError(message, Cause.INVALID)


def _parse(url: str) -> URL:
    with suppress(ValueError):
        if (parsed := URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed
    raise ShoalError("A URL must start with http:// or https:// and a host.", Cause.INVALID)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
