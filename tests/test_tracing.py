"""One request through two clusters and an MCP server, seen by a collector and in the logs."""

import httpx
import pytest

from shoal.testing import ScriptedModel, call
from tests.harness import Served, copy_team, until
from tests.receivers import Receiver

pytestmark = pytest.mark.full

TRACE, CALLER = "5e" * 16, "ca" * 8


async def test_one_trace_runs_from_the_caller_to_an_mcp_server(tmp_path):
    script = [[call("stock_count", item="secret"), call("mutter")], "A secret seven."]
    with Receiver() as collector, ScriptedModel(script) as model:
        # Long enough that spans leave only when the teams stop.
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        with (
            Served(copy_team("back", tmp_path), env=env | {"MODEL_URL": model.url}) as back,
            Served(copy_team("front", tmp_path), env=env | {"BACK_URL": back.url}) as front,
        ):
            headers = front.headers | {"traceparent": f"00-{TRACE}-{CALLER}-01"}
            async with httpx.AsyncClient(headers=headers, trust_env=False) as http:
                body = {"text": "How many secrets?", "to": "relay"}
                job = (await http.post(f"{front.url}/api/jobs", json=body)).json()["id"]
                async with front.connect() as team:
                    assert await team.job(job).result() == "A secret seven."
                stats = (await http.get(f"{front.url}/api/stats")).json()
            async with back.connect() as team:
                [theirs] = (await team.jobs()).jobs
            label = f"clerk job={theirs.id} task=0 trace={TRACE}"
            await until(lambda: f"INFO {label} logged" in back.output.read_text())

    spans = {span.id: span for span in collector.spans if span.trace == TRACE}
    assert [it.name for it in spans.values() if it.parent not in spans] == ["invoke_workflow relay"]
    [span] = [it for it in spans.values() if it.service == "stock" and "count" in it.name]
    path = []
    while (span := spans[span.parent]).parent != CALLER:
        path.append((span.service, span.name))
    assert path == [
        ("back", "tools/call count"),
        ("back", "invoke_agent clerk"),
        ("front", "SendMessage"),
        ("front", "invoke_agent office"),
    ]
    assert [it.name for it in spans.values()].count("chat test") == 2
    assert all(it.trace == TRACE for it in collector.spans if it.service != "stock")
    assert b"secret" not in b"".join(collector.bodies)
    assert stats["remotes"]["office"]["success_rate"] == 1
    stream = back.output.read_text()
    assert f"PRINT {label} printed 1" in stream and f"PRINT {label} and a second line" in stream
    assert model.url not in stream
