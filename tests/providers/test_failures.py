import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from shoal.actors.agent.models import open_model
from shoal.actors.spec.chat import (
    Prompt,
    UserMessage,
)
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.testing import Answer, Cut, Drop, Fault
from tests.providers.asking import (
    HELLO,
    ask,
    canned,
    failure,
    opened,
    url_of,
)


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (Fault(500), Cause.UNAVAILABLE),
        (Fault(529), Cause.UNAVAILABLE),
        (Fault(429), Cause.RATE_LIMITED),
        (Fault(403), Cause.REFUSED),
        (Fault(404), Cause.INVALID),
        (Drop(), Cause.INTERRUPTED),
        (Cut(), Cause.INTERRUPTED),
    ],
)
async def test_a_failure_has_its_cause_and_is_not_retried(server, provider, streamed, move, cause):
    server.script = [move]
    assert (await failure(provider, url_of(server, provider), HELLO, streamed)).cause is cause


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (429, {"error": {"code": "insufficient_quota"}}, Cause.REFUSED),
        (400, {"error": {"message": "Your credit balance is too low"}}, Cause.REFUSED),
        (400, {"error": {"type": "exceed_context_size_error"}}, Cause.OVERFLOW),
        (400, {"message": "This model's maximum context length is 9 tokens"}, Cause.OVERFLOW),
        (429, {"error": {"code": "project_spend_limit_exceeded"}}, Cause.REFUSED),
        (
            429,
            {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}},
            Cause.REFUSED,
        ),
        (400, {"error": "the input length exceeds the context length"}, Cause.OVERFLOW),
        (400, {"error": "Please reduce the length of the messages."}, Cause.OVERFLOW),
        (400, {"error": {"code": "tool_use_failed"}}, Cause.INTERRUPTED),
        (408, "", Cause.UNAVAILABLE),
        (200, [{"error": {"code": "rate_limit_exceeded"}}], Cause.RATE_LIMITED),
        (200, [{"error": {"code": "400"}}], Cause.INVALID),
        (502, "<html>Bad gateway</html>", Cause.UNAVAILABLE),
        (307, "", Cause.INVALID),
        (200, "<html>Welcome</html>", Cause.FAILED),
        (200, {"other": "service"}, Cause.FAILED),
        (200, {"error": {"code": 429}}, Cause.RATE_LIMITED),
        (200, [{"type": "error", "error": {"type": "overloaded_error"}}], Cause.INTERRUPTED),
        (200, [{"type": "ping"}], Cause.INTERRUPTED),
    ],
)
async def test_what_other_servers_say(provider, status, body, cause):
    async with canned(body, status) as url:
        assert (await failure(provider, url, HELLO, True)).cause is cause


@pytest.mark.parametrize("header", ["seconds", "milliseconds", "date", "nonsense"])
async def test_retry_after(provider, header):
    headers, expected = {
        "seconds": ({"Retry-After": "7"}, 7),
        "milliseconds": ({"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        "date": ({"Retry-After": formatdate(time.time() + 600)}, pytest.approx(600, abs=60)),
        "nonsense": ({"Retry-After": "inf"}, None),
    }[header]
    async with canned({}, 429, headers) as url:
        assert (await failure(provider, url)).retry_after == expected


@pytest.mark.parametrize("length", [1, 5000])
async def test_overflow(server, provider, length):
    server.context = 1000
    prompt = Prompt("", [UserMessage("x" * length)])
    assert (await failure(provider, url_of(server, provider), prompt)).cause is Cause.OVERFLOW


async def test_a_server_that_is_down_is_unavailable(provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert (await failure(provider, url)).cause is Cause.UNAVAILABLE


@pytest.mark.parametrize("limit", ["silence", "total"])
async def test_a_timeout_is_an_interruption(server, provider, streamed, limit):
    server.script = lambda request: Answer("Late.", latency=60)
    url = url_of(server, provider)
    found = await failure(provider, url, HELLO, streamed, timeouts={limit: 0.05})
    assert found.cause is Cause.INTERRUPTED
    assert limit in found.message


async def test_the_environments_key_goes_only_to_the_environments_server(provider, monkeypatch):
    prefix, seen = provider.partition("_")[0].upper(), []
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{prefix}_{name}", "secret")
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "X-Gate: secret\nauthorization: Bearer secret")
    empty = {"choices": [{"message": {}}], "content": [], "output": [], "status": "completed"}
    async with canned(empty, seen=seen) as url:
        await ask(provider, url)
        await ask(provider, url, api_key=" mine\n")
        assert "secret" not in str(seen)
        monkeypatch.delenv(f"{prefix}_CUSTOM_HEADERS")
        monkeypatch.setenv(f"{prefix}_BASE_URL", url)
        await ask(provider, None)
    assert [each.get("Authorization") for each in seen] == [None, "Bearer mine", "Bearer secret"]


@pytest.mark.parametrize("status", [400, 401, 403, 500])
async def test_a_key_that_the_server_repeats_stays_out_of_the_error(provider, status):
    async with canned({"error": {"message": "Bad key sk-12345"}}, status) as url:
        assert "sk-12345" not in (await failure(provider, url, api_key="sk-12345")).message


def test_mistakes_in_a_spec_are_named(provider, monkeypatch):
    variable = f"{provider.partition('_')[0].upper()}_API_KEY"
    monkeypatch.delenv(variable, raising=False)
    for settings, named in [
        ({}, variable),
        ({"base_url": "localhost:8000"}, "base_url"),
        ({"base_url": "http://me:secret@localhost/v1"}, "password"),
        ({"api_key": "sk-…"}, "character"),
    ]:
        with pytest.raises(ShoalError, match=named):
            open_model(ModelSpec(use=f"{provider}:m", **settings))


async def test_the_pool_holds_back_no_call(server, provider):
    count, everyone = 1200, asyncio.Event()

    async def when_all_are_in(request):
        if server.concurrency == count:
            everyone.set()
        await everyone.wait()
        return "Hi."

    server.script = when_all_are_in
    async with opened(provider, url_of(server, provider), timeouts={"total": 60}) as model:
        await asyncio.gather(*(model.complete(HELLO) for _ in range(count)))
    assert server.peak_concurrency == count
