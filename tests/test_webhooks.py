"""Push notifications, file URLs and cards, on ingress replicas with settings of their own."""

import pytest
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from aiohttp import web
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import ParseDict
from jwt import PyJWKSet

from shoal import ShoalError
from shoal.actors.spec.http import Http
from shoal.actors.spec.queries import GetRecords
from shoal.serve.a2a.push import OUTBOX
from shoal.serve.outside import Outside
from tests.doors import Lobby, Site, message
from tests.harness import unique, until

CREATE = "CreateTaskPushNotificationConfig"


@pytest.fixture
def lobby(tmp_path):
    return Lobby(tmp_path, allow_private=["127.0.0.1/32"], max_body="1MiB")


async def test_a_webhook_hears_each_change_once_and_its_secrets_are_not_stored(lobby, tmp_path):
    async with Site() as hook, lobby.ingress() as one:
        secret = unique()
        config = {"url": f"{hook.url}/{secret}", "token": secret}
        config["authentication"] = {"scheme": "Bearer", "credentials": secret}
        settings = {"returnImmediately": True, "taskPushNotificationConfig": config}
        task = (await one.call("SendMessage", message=message("hi"), configuration=settings))[
            "task"
        ]
        async with lobby.ingress() as two, lobby.ingress():
            await until(hook.states)
            await two.call("CancelTask", id=task["id"])
            await until(lambda: not lobby.store.records(GetRecords(OUTBOX)))
            listed = await two.call("ListTaskPushNotificationConfigs", taskId=task["id"])
    assert hook.states() == ["WORKING", "CANCELED"]
    headers = hook.heard[0][0]
    assert headers["Authorization"] == f"Bearer {headers['X-A2A-Notification-Token']}"
    assert [it["url"] for it in listed["configs"]] == [config["url"]]
    assert not any(secret.encode() in it.read_bytes() for it in tmp_path.iterdir())


async def test_a_failed_notification_is_sent_again_by_the_next_replica(lobby):
    async with Site(lambda request: web.Response(status=503)) as hook:
        async with lobby.ingress() as door:
            id = (await door.say("hi", waits=False))["id"]
            await door.call("CancelTask", id=id)
            await door.call(CREATE, taskId=id, url=hook.url)
            await until(lambda: lobby.store.records(GetRecords(OUTBOX))[0].value["tries"])
        hook.answer = lambda request: web.Response()
        async with lobby.ingress():
            assert await until(hook.states) == ["CANCELED"]


async def test_a_deleted_webhook_hears_no_more(lobby):
    async with Site() as gone, Site() as kept, lobby.ingress() as door:
        id = (await door.say("hi", waits=False))["id"]
        for name, hook in (("gone", gone), ("kept", kept)):
            await door.call(CREATE, taskId=id, id=name, url=hook.url)
            await until(hook.states)
        for _ in range(2):
            await door.call("DeleteTaskPushNotificationConfig", taskId=id, id="gone")
        await door.call("CancelTask", id=id)
        await until(lambda: not lobby.store.records(GetRecords(OUTBOX)))
    assert (gone.states(), kept.states()) == (["WORKING"], ["WORKING", "CANCELED"])


async def test_a_client_of_version_0_3_is_notified_in_its_own_format(lobby):
    async with Site() as hook, lobby.ingress() as door:
        id = (await door.say("hi", waits=False))["id"]
        del door.headers["A2A-Version"]
        config = {"url": hook.url}
        await door.call(
            "tasks/pushNotificationConfig/set", taskId=id, pushNotificationConfig=config
        )
        [(_, body, _)] = await until(lambda: hook.heard)
    assert (body["kind"], body["status"]["state"]) == ("task", "working")


async def test_private_targets_are_refused_by_default(tmp_path):
    async with Site() as inside, Lobby(tmp_path).ingress() as door:
        id = (await door.say("hi", waits=False))["id"]
        for url in (inside.url, inside.url.replace("127.0.0.1", "localhost")):
            hook = await door.error(CREATE, taskId=id, url=url)
            file = await door.error("SendMessage", message=message({"url": url}))
            assert "private address" in hook["message"]
            assert "private address" in file["message"]
            with pytest.raises(ShoalError, match="private address"):
                await Outside(Http()).post(url, b"{}", {})  # as if the name had changed since
    assert not inside.heard


@pytest.mark.parametrize(
    "host",
    [
        *("10.1.2.3", "192.168.0.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
        *("[::1]", "[fd00::1]", "[fe80::1]", "[::ffff:127.0.0.1]", "[64:ff9b::a00:1]"),
    ],
)
async def test_every_kind_of_private_address_is_known(host):
    with pytest.raises(ShoalError, match="private address"):
        await Outside(Http()).check(f"http://{host}/")  # which connects to nothing


async def test_a_file_url_is_fetched_through_redirects_that_stay_allowed(lobby):
    def answer(request):
        if target := request.query.get("to"):
            return web.Response(status=307, headers={"Location": target})
        return web.Response(body=b"x" * int(request.query.get("size", 3)))

    async with Site(answer) as site, Site(host="127.0.0.2") as inside, lobby.ingress() as door:
        task = await door.say({"url": f"{site.url}?to=/file", "filename": "a.txt"}, waits=False)
        assert (await door.get(f"/api/jobs/{task['id']}/files/a.txt")).text == "xxx"
        for query, problem in ((f"to={inside.url}", "private"), (f"size={2**21}", "limit on size")):
            error = await door.error("SendMessage", message=message({"url": f"{site.url}?{query}"}))
            assert problem in error["message"]
        with pytest.raises(ShoalError, match="HTTP 307"):
            await Outside(lobby.team.http).post(f"{site.url}?to={inside.url}", b"{}", {})
    assert not inside.heard


async def test_a_signed_card_verifies_and_names_the_public_url(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    form = pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
    (tmp_path / "card.pem").write_bytes(key.private_bytes(*form))
    lobby = Lobby(tmp_path, signing_key="card.pem", public_url="https://team.test/shop/")
    async with lobby.ingress() as door:
        keys = PyJWKSet.from_dict((await door.get("/.well-known/jwks.json")).json())
        public = (await door.get("/agents/script/.well-known/agent-card.json")).json()
        extended = await door.call("GetExtendedAgentCard")
    verify = create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])
    for served in (public, extended):
        card = ParseDict(served, AgentCard(), ignore_unknown_fields=True)
        assert card.supported_interfaces[0].url == "https://team.test/shop/agents/script"
        verify(card)
        card.description = "Something else."
        with pytest.raises(InvalidSignaturesError):
            verify(card)


async def test_a_cards_version_changes_only_with_its_agent(lobby):
    async def versions(team):
        async with lobby.ingress(team=team) as door:
            paths = ("", "/agents/script", "/agents/other")
            cards = [await door.get(f"{path}/.well-known/agent-card.json") for path in paths]
        return [card.json()["version"] for card in cards]

    agents = dict(lobby.team.agents)
    agents["other"] = agents["other"].model_copy(update={"instructions": "Be brief."})
    before = await versions(lobby.team)
    after = await versions(type(lobby.team)(name="lobby", agents=agents))
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True, False]


async def test_deduplication_can_be_turned_off(tmp_path):
    async with Lobby(tmp_path, deduplicate=False).ingress() as door:
        first, second = [await door.say("hi", messageId="same", waits=False) for _ in range(2)]
        assert first["id"] != second["id"]
        assert "deduplicates" not in (await door.get("/.well-known/agent-card.json")).text
