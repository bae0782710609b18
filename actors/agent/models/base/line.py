"""The connections to one model's server."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from shoal.actors.spec.models import Timeouts
from shoal.actors.spec.peers import LOOPBACK

_IDLE_S = 4
"""Self-hosted servers commonly close a connection after five idle seconds."""
_VENDORS_IDLE_S = 30


class Line:
    def __init__(
        self, url: str, headers: Mapping[str, str], timeouts: Timeouts, *, is_vendors: bool
    ) -> None:
        self._url = URL(url, encoded=True)
        self._headers = headers
        self._timeouts = timeouts
        self._idle_s = _VENDORS_IDLE_S if is_vendors else _IDLE_S
        self._session: aiohttp.ClientSession | None = None

    def post(self, body: bytes) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        self._session = self._session or self._open()  # which needs a running loop
        return self._session.post(self._url, data=body, allow_redirects=False)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        connect, silence = self._timeouts.connect, self._timeouts.silence
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,  # the scheduler limits calls
                keepalive_timeout=self._idle_s,
                ssl=httpx2.create_ssl_context(),  # trusts what the official clients trust
            ),
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(connect=connect, sock_connect=connect, sock_read=silence),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_proxy_for(self._url),
        )


def _proxy_for(url: URL) -> str | None:
    """aiohttp's `trust_env` would look on a thread at every request, and send what .netrc holds."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host in LOOPBACK or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
