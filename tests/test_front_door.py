"""Tokens, what each caller can see, and the limits on what it can send."""

import asyncio
import json
import re
import subprocess
import sys
import time

import httpx
import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi.routing import iter_route_contexts
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal import ShoalError
from shoal.serve.auth import tokens
from shoal.serve.limits import check_nesting
from tests.doors import Lobby, Site, Visitor, envelope, message, output_of
from tests.harness import cli, copy_team, unique, until

PUBLIC = re.compile(r"/healthz|/ui(/.*)?|.*/\.well-known/[\w-]+\.json")
SECRET = "the-other-callers-secret"
RPC_METHODS = (
    *("GetTask", "ListTasks", "CancelTask", "SubscribeToTask", "SendMessage"),
    *("SendStreamingMessage", "tasks/get", "tasks/cancel", "tasks/resubscribe"),
    *(f"{verb}TaskPushNotificationConfig" for verb in ("Create", "Get", "Delete")),
    "ListTaskPushNotificationConfigs",
)


@pytest.fixture
async def operator(shop):
    async with Visitor(shop.url) as visitor:
        yield visitor


def every_route(folder, job):
    """Each method and path that the app has, aimed at one job."""
    fillers = {"job": job, "id": job, "agent": "script", "path": "private.txt"}
    for route in iter_route_contexts(Lobby(folder).app().routes):
        path = re.sub(r"{(\w+)[^}]*}", lambda it: fillers.get(it[1], "accept"), route.path)
        for method in sorted((route.methods or {"GET", "POST"}) - {"HEAD"}):
            yield method, path


async def test_every_route_but_the_public_ones_needs_a_token(shop, tmp_path):
    routes = list(every_route(tmp_path, unique()))
    assert {("POST", "/agents/script/"), ("GET", "/api/tokens")} <= set(routes)
    for token in (None, "wrong"):
        async with Visitor(shop.url, token) as stranger:
            for method, path in routes:
                if not (method == "GET" and PUBLIC.fullmatch(path)):
                    response = await stranger.request(method, path, json={"code": "guess"})
                    assert response.status_code == 401, (method, path)


async def test_no_route_shows_or_changes_another_callers_job(shop, operator, tmp_path):
    async with (
        Visitor(shop.url, await operator.new_token()) as owner,
        Visitor(shop.url, await operator.new_token()) as other,
    ):
        file = {"text": SECRET, "filename": "private.txt"}
        job = (await owner.say("interview", {"data": SECRET}, file, contextId=SECRET))["id"]

        async def parked():
            detail = (await owner.get(f"/api/jobs/{job}")).json()
            return not detail["running"] and detail

        before = await until(parked)
        # One body that fits as many routes as it can, so that they get past validation.
        sent = message("mine", taskId=job)
        bodies = [{}, {"text": "x", "step": "x"}, {"value": "x"}, {"jobs": [job]}]
        bodies += [{"message": sent, "url": "http://127.0.0.1:9"}]
        for method, path in every_route(tmp_path, job):
            for body in bodies if method != "GET" else [None]:
                if path == "/api/jobs" and body == {}:
                    continue  # it would be a job of its own
                response = await other.request(method, path, json=body, params={"job": job})
                assert SECRET not in response.text, (method, path)
                assert response.status_code < 500, (method, path, response.text)
                assert job not in path or response.is_client_error, (method, path)
        params = {"id": job, "taskId": job, "message": sent, "url": "http://127.0.0.1:9"}
        for method in RPC_METHODS:
            version = {"A2A-Version": "0.3" if "/" in method else "1.0"}
            response = await other.post("/", json=envelope(method, params), headers=version)
            assert SECRET not in response.text
            assert method == "ListTasks" or "-32001" in response.text, (method, response.text)
        assert (await owner.get(f"/api/jobs/{job}")).json() == before
        assert SECRET in (await operator.get(f"/api/jobs/{job}/files/private.txt")).text
        assert job in (await owner.get("/api/calls")).text
        assert job not in (await other.get("/api/calls")).text
        await owner.call("CancelTask", id=job)


async def test_a_token_is_kept_to_its_agents_and_quota(shop, operator):
    token = await operator.new_token(agents=["script"], quota={"jobs": 1, "tokens_per_job": 500})
    async with Visitor(shop.url, token) as caller:
        for path, body in (
            ("/api/jobs", {"to": "deputy"}),
            ("/api/jobs", {"to": "script", "priority": 1}),
            ("/agents/deputy/message:send", {"message": message("say hi")}),
            ("/api/tokens", {"name": "mine"}),
            ("/api/sign-in-codes", {}),
            ("/api/prune", {"older_than": "1000d"}),
        ):
            assert (await caller.post(path, json=body)).status_code == 403, path
        held = await caller.say("hang", waits=False)
        over = await caller.rpc("SendMessage", message=message("say hi"))
        assert (over.status_code, over.headers["Retry-After"]) == (429, "5")
        await caller.call("CancelTask", id=held["id"])
        assert output_of(await caller.say("say hi")) == "hi"
        assert '"tokens":500' in (await caller.get(f"/api/jobs/{held['id']}/events")).text


async def test_tokens_are_hashed_work_on_every_replica_and_can_be_revoked(tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "CACHE_S", 0)
    lobby = Lobby(tmp_path)
    async with lobby.ingress() as one, lobby.ingress() as two:
        token = await one.new_token(name="ada")
        for taken in ("ada", "operator", "jwt:ada"):
            assert (await two.post("/api/tokens", json={"name": taken})).status_code == 422
        assert not any(token.encode() in it.read_bytes() for it in tmp_path.iterdir())
        assert "hash" not in (await one.get("/api/tokens")).text
        async with Visitor(two.base_url, token) as ada:
            assert (await ada.get("/api/me")).json()["name"] == "ada"
            await one.delete("/api/tokens/ada")
            assert (await ada.get("/api/me")).status_code == 401
        async with Visitor(two.base_url, await one.new_token(lifetime="1ms")) as late:
            await asyncio.sleep(0.001)
            assert (await late.get("/api/me")).status_code == 401


async def test_revoking_a_token_ends_its_streams(tmp_path):
    async with (
        Lobby(tmp_path).ingress() as operator,
        Visitor(operator.base_url, await operator.new_token(name="ada")) as ada,
    ):
        path = f"/api/jobs/{(await ada.post('/api/jobs', json={'to': 'script'})).json()['id']}"
        async with ada.stream("GET", f"{path}/events") as response:
            chunks = response.aiter_text()
            assert "submitted" in await anext(chunks)
            await operator.delete("/api/tokens/ada")
            assert (await operator.post(f"{path}/amendments", json={"text": SECRET})).is_success
            await operator.post(f"{path}/cancel")
            assert SECRET not in "".join([chunk async for chunk in chunks])


@pytest.mark.parametrize("field", ["text", "input", "context_id", "to"])
async def test_half_a_character_is_refused_at_the_door(tmp_path, caplog, field):
    async with Lobby(tmp_path).ingress() as operator:
        body = json.dumps({"to": "script", field: "\ud83d"})
        headers = {"Content-Type": "application/json"}
        assert (await operator.post("/api/jobs", content=body, headers=headers)).status_code == 422
    assert not [it for it in caplog.records if it.levelname == "ERROR"]


async def test_a_sign_in_code_works_once_and_for_minutes(tmp_path, monkeypatch):
    async with Lobby(tmp_path).ingress() as operator, Visitor(operator.base_url, None) as browser:

        async def new_code():
            return {"code": (await operator.post("/api/sign-in-codes")).json()["code"]}

        code = await new_code()
        tries = await asyncio.gather(*(browser.post("/api/sign-in", json=code) for _ in range(5)))
        assert sorted(it.status_code for it in tries) == [200, 401, 401, 401, 401]
        monkeypatch.setattr(tokens, "CODE_S", -1)
        assert (await browser.post("/api/sign-in", json=await new_code())).status_code == 401
        session = next(it for it in tries if it.is_success).json()
        assert time.time() < session["expires"] <= time.time() + tokens.SESSION_S
        browser.headers["Authorization"] = f"Bearer {session['token']}"
        assert (await browser.get("/api/me")).json()["is_operator"]


async def test_a_jwt_is_checked_against_the_issuer(tmp_path):
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("first", "next", "forged")}
    published = ["first"]

    def answer(request):
        if request.path.endswith("openid-configuration"):
            return web.json_response({"jwks_uri": f"{issuer.url}/keys"})
        to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
        jwks = [to_jwk(keys[it].public_key(), as_dict=True) | {"kid": it} for it in published]
        return web.json_response({"keys": jwks})

    async def who(key=keys["first"], kid="first", algorithm="ES256", **changes):
        claims = {"iss": issuer.url, "aud": "shoal", "sub": "operator", "exp": time.time() + 60}
        claims = {name: it for name, it in (claims | changes).items() if it}
        token = jwt.encode(claims, key, algorithm, {"kid": kid})
        response = await door.get("/api/me", headers={"Authorization": f"Bearer {token}"})
        return response.json() if response.is_success else response.status_code

    async with Site(answer) as issuer:
        rules = {"issuer": issuer.url, "audience": "shoal", "operators": ["boss"]}
        async with Lobby(tmp_path, jwt=rules | {"agents": ["other"]}).ingress() as door:
            caller = await who()
            assert (caller["name"], caller["is_operator"]) == ("jwt:operator", False)
            assert caller["allowed"] == ["other"]
            assert (await who(sub="boss"))["is_operator"]
            for wrong in (
                {"key": keys["forged"]},
                {"key": None, "algorithm": "none"},
                {"key": "shared" * 8, "algorithm": "HS256"},
                {"aud": "elsewhere"},
                {"iss": "http://127.0.0.1:9"},
                {"exp": time.time() - 100},
                {"exp": None},
                {"sub": None},
            ):
                assert await who(**wrong) == 401, wrong
            assert len(issuer.heard) == 2
            published.append("next")
            assert (await who(keys["next"], "next"))["name"] == "jwt:operator"


async def test_without_tokens_only_this_machine_and_this_origin_are_served(tmp_path):
    lobby = Lobby(tmp_path)
    async with lobby.ingress(no_auth=True) as door:
        del door.headers["Authorization"]
        for headers, status in (
            ({}, 200),
            ({"Origin": str(door.base_url).rstrip("/")}, 200),
            ({"Host": "localhost:8000"}, 200),
            ({"Host": "rebound.test"}, 403),
            ({"Host": "localhost.rebound.test"}, 403),
            ({"Origin": "http://other.test"}, 403),
            ({"Origin": "http://127.0.0.1:9"}, 403),
            ({"Origin": "null"}, 403),
        ):
            assert (await door.get("/api/jobs", headers=headers)).status_code == status, headers
        assert "securitySchemes" not in (await door.get("/.well-known/agent-card.json")).json()
    afar = httpx.ASGITransport(lobby.app(no_auth=True), client=("192.0.2.1", 1))
    async with Visitor("http://localhost", None, transport=afar) as door:
        assert (await door.get("/api/jobs")).status_code == 403


async def test_requests_past_a_limit_are_refused(tmp_path):
    async def chunks():
        for _ in range(17):
            yield b" " * 2**16

    async with Lobby(tmp_path, max_body="1MiB").ingress() as door:
        for content in (b" " * (2**20 + 1), chunks()):
            assert (await door.post("/api/jobs", content=content)).status_code == 413
        assert (await door.post("/api/sign-in", content=b" " * 5000)).status_code == 413
        deep = await door.post("/", content=b"[" * 100_000)
        assert (deep.status_code, "http.max_nesting" in deep.text) == (422, True)
        brackets = await door.post("/api/jobs", json={"to": "script", "text": '\\"' + "[" * 999})
        assert brackets.status_code == 202
        token = await door.new_token(quota={"requests_per_minute": 2})
        async with Visitor(door.base_url, token) as eager:
            replies = [await eager.get("/api/me") for _ in range(3)]
        assert [it.status_code for it in replies] == [200, 200, 429]
        assert 0 < int(replies[-1].headers["Retry-After"]) <= 30
        assert (await door.get("/api/me")).is_success


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


TRICKY = st.text('[]{}"\\a')


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.recursive(TRICKY, lambda it: st.lists(it) | st.dictionaries(TRICKY, it), max_leaves=12))
def test_nesting_is_measured_as_a_parser_would(value):
    body, depth = json.dumps([value]).encode(), depth_of([value])
    check_nesting(body, depth)
    with pytest.raises(ShoalError, match="nested deeper"):
        check_nesting(body, depth - 1)


async def test_an_internal_error_is_logged_and_not_shown(tmp_path, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError(SECRET)

    monkeypatch.setattr("shoal.serve.gateway.Gateway.job_for", broken)
    async with Lobby(tmp_path).ingress() as door:
        sent = {"message": message("hi")}
        for path, body in (
            ("/", envelope("SendMessage", sent)),
            ("/", envelope("SendStreamingMessage", sent)),
            ("/message:send", sent),
            ("/api/jobs", {}),
        ):
            response = await door.post(path, json=body)
            assert "internal error" in response.text
            assert SECRET not in response.text
    assert SECRET in caplog.text


def test_the_tokens_command_needs_no_server_and_no_protocol_library(tmp_path):
    folder = copy_team("desk", tmp_path)
    command = [sys.executable, "-Ximporttime", "-m", "shoal", "tokens", "create", "ada"]
    made = subprocess.run(
        [*command, "--agent", "clerk", "--jobs", "5"], cwd=folder, capture_output=True, text=True
    )
    assert made.stdout.startswith(tokens.TOKEN_PREFIX)
    assert not re.findall(r"\| +(a2a|mcp|ray)$", made.stderr, re.MULTILINE)
    assert cli("tokens", "list", cwd=folder).stdout == "ada  clerk; 5 jobs\n"
