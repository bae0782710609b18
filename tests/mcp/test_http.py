import asyncio
import socket

import psutil
import pytest
import trustme

from shoal.actors.spec.failure import Cause, ShoalError
from tests.mcp.opening import (
    BEARER,
    accepting,
    calls,
    failure,
    listening,
    opened,
    until,
    value,
)


async def test_http_mistakes_name_their_cause(tmp_path, web):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://ann:hunter2@127.0.0.1:{unused.getsockname()[1]}/mcp?key=hunter2"
        for entry, words in [
            ({"url": nowhere}, "connection refused"),
            ({"url": nowhere, "type": "sse"}, "connection refused"),
            ({"url": f"{web[1]}/mcp", "headers": {"Authorization": "hunter2"}}, "authentication"),
            ({"url": f"{web[1]}/mcp", "headers": {"Key": "hunter2\nx"}}, "a bad header"),
            ({"url": f"{web[1]}/mcp", "headers": BEARER, "type": "sse"}, "try `type: http`"),
            ({"url": f"{web[1]}/other"}, "wrong transport or path"),
        ]:
            async with opened(tmp_path, **entry) as servers:
                message = await failure(servers.list_tools("s"), Cause.UNAVAILABLE)
            assert words in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, Cause.UNAVAILABLE),
        (403, Cause.REFUSED),
        (429, Cause.RATE_LIMITED),
        (502, Cause.INTERRUPTED),
        (202, Cause.INTERRUPTED),
    ],
)
async def test_a_gateways_status_decides_the_cause(tmp_path, web, status, cause):
    async with opened(tmp_path, url=f"{web[1]}/mcp", headers=BEARER) as servers:
        await servers.list_tools("s")
        (web[0] / "status").write_text(str(status))
        with pytest.raises(ShoalError) as raised:
            await value(servers, "add", a=1, b=2)
        (web[0] / "status").unlink()
        assert (raised.value.cause, raised.value.failure.retry_after) == (cause, 7)
        assert await value(servers, "add", a=1, b=2) == 3


async def test_an_http_server_dies_stays_down_and_returns(tmp_path):
    async with (
        listening(tmp_path) as port,
        opened(tmp_path, url=f"http://127.0.0.1:{port}/mcp") as servers,
    ):
        pid = (await value(servers, "about"))["pid"]
        await failure(value(servers, "die"), Cause.INTERRUPTED)
        await until(lambda: not psutil.pid_exists(pid))
        assert "connection refused" in await failure(value(servers, "die"), Cause.UNAVAILABLE)
        async with listening(tmp_path, port=port):
            assert await value(servers, "add", a=1, b=2) == 3
    assert calls(tmp_path) == ["die"]


async def test_an_older_http_server_asks_several_callers_and_loses_its_session(tmp_path):
    async with (
        listening(tmp_path, OLDER="1") as port,
        opened(tmp_path, url=f"http://127.0.0.1:{port}/mcp") as servers,
    ):
        asked = await asyncio.gather(*(servers.call_tool("s", "book", {}) for _ in range(3)))
        for seat, one in zip("ABC", asked, strict=True):
            booked = await servers.call_tool("s", "book", {}, answers=accepting(one, seat=seat))
            assert booked.value == f"Booked {seat}"
        pid = (await value(servers, "about"))["pid"]
        psutil.Process(pid).kill()
        await until(lambda: not psutil.pid_exists(pid))
        async with listening(tmp_path, port=port, OLDER="1"):
            assert "lost its session" in await failure(value(servers, "about"), Cause.UNAVAILABLE)
            assert await value(servers, "add", a=1, b=2) == 3


async def test_oauth_client_credentials(tmp_path, web):
    client = {"issuer": web[1], "client_id": "shop", "client_secret": "sesame"}
    async with opened(tmp_path, url=f"{web[1]}/mcp", client_credentials=client) as servers:
        assert await value(servers, "add", a=1, b=2) == 3
    client["client_secret"] = "barley"
    async with opened(tmp_path, url=f"{web[1]}/mcp", client_credentials=client) as servers:
        assert "authentication failed" in await failure(servers.list_tools("s"), Cause.UNAVAILABLE)


async def test_client_certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, subject in [("server.pem", "127.0.0.1"), ("client.pem", "client.test")]:
        authority.issue_cert(subject).private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    async with listening(tmp_path, CERT="server.pem", CA="ca.pem") as port:
        url = f"https://127.0.0.1:{port}/mcp"
        async with opened(tmp_path, url=url, tls={"ca": "ca.pem", "cert": "client.pem"}) as servers:
            assert await value(servers, "add", a=1, b=2) == 3
        for tls in (None, {"ca": "ca.pem"}, {"ca": "missing.pem"}):
            async with opened(tmp_path, url=url, tls=tls) as servers:
                assert "`tls" in await failure(servers.list_tools("s"), Cause.UNAVAILABLE)
