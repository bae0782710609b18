"""The HTTP interfaces on clusters of their own: other clients, crashes, TLS and generated input."""

import base64
import json
import os
import signal
import ssl
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import httpx
import pytest
import trustme
from aiohttp import web

from tests.doors import Site, Visitor, message, output_of, said_in, state_of
from tests.harness import Served, copy_team, send, unique, until

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with Served(copy_team("desk", tmp_path_factory.mktemp("doorways"))) as served:
        yield served


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_the_official_javascript_client(desk, binding):
    script = Path(__file__).parent / "node/a2a_client.mjs"
    command = ["node", script, f"{desk.url}/agents/clerk/", binding]
    seen = json.loads(subprocess.check_output(command, env=os.environ | desk.env))
    assert "NotCancelable" in seen.pop("late")
    assert seen == {
        "output": "hello",
        "streamed": ["task", "artifactUpdate", "statusUpdate"],
        "states": ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_CANCELED"],
        "listed": 3,
    }


async def test_written_files_are_artifacts_of_the_teams_task(desk):
    async with Visitor(desk.url, agent=None) as visitor:
        file = {"raw": base64.b64encode(b"quiet").decode(), "filename": "in.txt"}
        task = await visitor.say("in.txt", file, messageId=f"shout-{unique()}")
    _, written = task["artifacts"]
    raw = base64.b64encode(b"QUIET").decode()
    assert written["parts"] == [{"raw": raw, "filename": "loud.txt", "mediaType": "text/plain"}]


async def test_streams_webhooks_and_message_ids_outlast_the_ingress(desk):
    async def numbered_events(after):
        headers = {"Last-Event-ID": str(after)}
        async with visitor.stream("GET", f"/api/jobs/{id}/events", headers=headers) as response:
            async for line in response.aiter_lines():
                if line.startswith("id:"):
                    yield int(line[3:])

    async with Site(lambda request: web.Response(status=503)) as hook:
        async with Visitor(desk.url, agent="clerk") as visitor:
            opening = message("", messageId=f"ask-{unique()}")
            settings = {"taskPushNotificationConfig": {"url": hook.url}}
            sent = await visitor.call("SendMessage", message=opening, configuration=settings)
            id = sent["task"]["id"]
            await until(lambda: hook.heard)
            async with (
                aclosing(visitor.events("SubscribeToTask", id=id)) as stream,
                aclosing(numbered_events(0)) as events,
            ):
                assert said_in((await anext(stream))["task"]) == "First?"
                numbers = [await anext(events) for _ in range(3)]
                [ingress] = desk.replicas("shoal.ingress")
                send(ingress, signal.SIGKILL)
                with pytest.raises(httpx.TransportError):
                    await anext(stream)
        hook.answer = lambda request: web.Response()
        await until(desk.is_healthy)
        async with Visitor(desk.url, agent="clerk") as visitor:
            assert (await visitor.call("SendMessage", message=opening))["task"]["id"] == id
            await visitor.say("one", taskId=id)
            stream = visitor.events("SubscribeToTask", id=id)
            assert said_in((await anext(stream))["task"]) == "Second?"
            task = await visitor.say("two", taskId=id)
            tail = [event async for event in stream]
            numbers += [number async for number in numbered_events(numbers[-1])]
            cursor = (await visitor.get(f"/api/jobs/{id}/status")).json()["cursor"]
        assert output_of(task) == ["one", "two"]
        updates = [it["artifactUpdate"]["artifact"] for it in tail if "artifactUpdate" in it]
        assert (updates, state_of(tail[-1]["statusUpdate"])) == (task["artifacts"], "COMPLETED")
        assert numbers == list(range(1, cursor + 1))
        await until(lambda: "COMPLETED" in hook.states())
        assert hook.heard[-1][1] == {"task": task}


def test_schemathesis_finds_no_server_error(desk, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{desk.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {desk.token}", "--checks", "not_a_server_error"]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "15"]
    command += ["--generation-deterministic", "--suppress-health-check", "all"]
    # Registering makes the server fetch the URL, and a generated one could name any host.
    command += ["--exclude-name", "PUT /api/registry/{name}"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


class ServedWithTls(Served):
    def __init__(self, folder, trusting):
        super().__init__(folder)
        self.url = self.url.replace("http:", "https:")
        self._trusting = trusting

    def is_healthy(self):
        try:
            response = httpx.get(f"{self.url}/healthz", verify=self._trusting, trust_env=False)
        except httpx.TransportError:
            return False
        return response.is_success


async def test_tls_with_client_certificates(tmp_path):
    folder, authority = copy_team("desk", tmp_path), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, subject in (("server", "127.0.0.1"), ("client", "caller.test")):
        issued = authority.issue_cert(subject).private_key_and_cert_chain_pem
        issued.write_to_path(folder / f"{name}.pem")
    tls = "http:\n  tls: {cert: server.pem, key: server.pem, client_ca: ca.pem}\n"
    (folder / "team.yaml").write_text((folder / "team.yaml").read_text().replace("http:\n", tls))
    known, unknown = (ssl.create_default_context(cafile=folder / "ca.pem") for _ in range(2))
    known.load_cert_chain(folder / "client.pem")

    with ServedWithTls(folder, known) as served:
        async with Visitor(served.url, agent="clerk", verify=known) as visitor:
            assert output_of(await visitor.say("safely")) == "safely"
            card = (await visitor.get("/.well-known/agent-card.json")).json()
            assert card["supportedInterfaces"][0]["url"] == served.url
        async with Visitor(served.url, verify=unknown) as stranger:
            with pytest.raises((httpx.TransportError, ssl.SSLError)):
                await stranger.get("/healthz")
        assert "SHOAL_CA" in served.cli("jobs").stderr
        served.env |= {"SHOAL_CA": "ca.pem", "SHOAL_CERT": "client.pem"}
        assert "safely" in served.cli("jobs").stdout
