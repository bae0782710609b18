"""What lies between a replica and its model: proxies, TLS, redirects and cookies."""

import os
import ssl
from base64 import b64encode

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shoal.actors.spec.failure import Cause
from tests.providers.asking import HELLO, ask, canned, failure, opened

HI = {"choices": [{"message": {"content": "Hi."}}]}


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def say_hi(request):
    return web.json_response(HI)


@pytest.mark.parametrize(("variable", "scheme"), [("http_proxy", "http://"), ("ALL_PROXY", "")])
async def test_a_proxy_is_used_with_its_password(monkeypatch, variable, scheme):
    seen = []
    async with canned(HI, seen=seen) as proxy:
        monkeypatch.setenv(variable, proxy.replace("http://", f"{scheme}me:pass@"))
        assert (await ask("openai", "http://127.0.0.2:9/v1")).text == "Hi."
    assert seen[0]["Host"] == "127.0.0.2:9"
    assert seen[0]["Proxy-Authorization"] == f"Basic {b64encode(b'me:pass').decode()}"


@pytest.mark.parametrize(("host", "no_proxy"), [("127.0.0.1", ""), ("127.0.0.2", "a, 127.0.0.2")])
async def test_this_machine_and_no_proxy_go_direct(monkeypatch, host, no_proxy):
    seen = []
    async with canned(HI, seen=seen) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", no_proxy)
        assert (await failure("openai", f"http://{host}:9/v1")).cause is Cause.UNAVAILABLE
    assert seen == []


async def test_a_certificate_counts_only_if_its_authority_is_trusted(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = RawTestServer(say_hi)
    await server.start_server(ssl=context)
    async with server:
        url = str(server.make_url(""))
        assert "certificate verify failed" in (await failure("openai", url)).message
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await ask("openai", url)).text == "Hi."


async def test_a_redirect_takes_no_prompt_elsewhere():
    seen = []
    async with canned(HI, seen=seen) as other, canned("", 307, {"Location": other}) as url:
        assert "HTTP 307" in (await failure("openai", url)).message
    assert seen == []


async def test_one_call_leaves_no_cookie_for_the_next():
    seen = []
    async with (
        canned(HI, headers={"Set-Cookie": "who=me"}, seen=seen) as url,
        opened("openai", url.replace("127.0.0.1", "localhost")) as model,
    ):
        await model.complete(HELLO)
        await model.complete(HELLO)
    assert [headers.get("Cookie") for headers in seen] == [None, None]
