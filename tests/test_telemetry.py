"""Statistics, spans and alerts from a real supervisor and store, with the test as its worker."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from shoal.actors.spec import messages as m
from shoal.actors.spec import queries as q
from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Cause, Failure
from shoal.actors.spec.stats import GetStats
from shoal.actors.spec.team import Team
from shoal.actors.spec.tracing import span_id
from shoal.actors.spec.work import Answer, Call, Order, Outcome, Request
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.supervisor import Supervisor
from tests.harness import unique, until
from tests.receivers import Receiver, spans_in

BROKEN = Failure(Cause.FAILED, "secret reason")
DOWN = Failure(Cause.UNAVAILABLE, "It is down.")
CALLER = "00-" + "ab" * 16 + "-" + "cd" * 8


class Bench:
    def __init__(self, folder, **settings):
        agents = {"a": {"description": "A."}, "b": {"description": "B.", "fallback": "a"}}
        self.team = Team(name=unique(), models={"default": "openai:m"}, agents=agents, **settings)
        self.now, self._path = 1e9, str(folder / "shoal.db")
        self.restart()

    def restart(self, held=()):
        store = Store(open_database(self._path))
        store.claim()
        self.supervisor = Supervisor(self.team, store, self.now)
        self.send(m.Hello("a", 1000, list(held)))

    def send(self, *messages, after=0, peer="worker"):
        self.now += after
        return self.supervisor.process(self.now, [(peer, it) for it in messages])[peer]

    def ask(self, query):
        [told] = self.send(q.Ask(0, query), peer="caller")
        assert told.error is None
        return told.result

    def start(self, to="a", **request):
        id = unique()
        self.ask(q.Submit(Request(id, Order(to, "secret text"), "me", id, id, **request)))
        return id, 0, 1

    def call(self, lease, call, outcome, usage=None, seconds=0):
        self.send(m.Begin(lease, call, "secret argument"))
        self.send(m.End(lease, call.key, outcome, usage), after=seconds)

    async def spans(self, collector):
        await self.supervisor.telemetry.flush()
        return collector.spans

    async def idle_until(self, condition):
        def a_moment_later():
            self.send(after=2)
            return condition()

        await until(a_moment_later)

    async def alerts(self, webhook, count):
        """Lets time pass until that many have come, and then until all are on record."""
        await self.idle_until(lambda: len(webhook.bodies) >= count)
        await self.idle_until(lambda: not self.supervisor.telemetry._alerter._posts)
        self.send(after=2)
        return webhook.alerts


@pytest.fixture
def collector(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver


def test_rates_and_percentiles_are_exact(tmp_path):
    bench = Bench(tmp_path)
    leases = [bench.start() for _ in range(101)]
    for number, lease in enumerate(leases[:100]):
        bench.send(m.Finish(lease, Outcome(error=BROKEN if number < 10 else None)), after=1)
    bench.ask(q.Cancel(leases[100][0], None))
    agent = bench.ask(GetStats()).agents["a"]
    assert (agent.completed, agent.failed, agent.canceled, agent.success_rate) == (90, 10, 1, 0.9)
    assert (agent.latency.p50, agent.latency.p95, agent.latency.p99) == (50, 95, 99)


def test_job_counts_follow_retries_pruning_and_restarts(tmp_path):
    def counts():
        return {state: n for state, n in bench.ask(GetStats()).jobs.items() if n}

    bench = Bench(tmp_path)
    assert counts() == {}
    good, bad = bench.start(), bench.start()
    bench.send(m.Finish(good, Outcome()), m.Finish(bad, Outcome(error=BROKEN)))
    assert counts() == {"completed": 1, "failed": 1}
    bench.ask(q.Retry(bad[0], None))
    assert counts() == {"completed": 1, "working": 1}
    bench.now += 5
    bench.restart()
    assert counts() == {"completed": 1, "working": 1}
    assert bench.ask(GetStats()).since == bench.now
    bench.ask(q.Prune(bench.now))
    assert counts() == {"working": 1}


def test_a_call_in_flight_at_a_restart_is_counted(tmp_path):
    bench = Bench(tmp_path)
    lease = bench.start()
    bench.send(m.Begin(lease, Call("k", "model", "default")))
    bench.restart(held=[lease])
    bench.send(m.End(lease, "k", Outcome({}), Usage(7, 3, 0.5)), m.Finish(lease, Outcome()))
    stats = bench.ask(GetStats())
    assert stats.agents["a"].usage == stats.models["default"].usage == Usage(7, 3, 0.5)


def test_an_agent_that_falls_back_has_failed(tmp_path):
    bench = Bench(tmp_path)
    bench.send(m.Hello("b", 1, []), peer="other")
    bench.send(m.Finish(bench.start("b"), Outcome(error=DOWN)), peer="other")
    agents = bench.ask(GetStats()).agents
    assert (agents["b"].success_rate, agents["a"].running) == (0, 1)


def test_made_up_tool_names_share_one_row(tmp_path):
    bench = Bench(tmp_path)
    lease = bench.start()
    for name in ("x", "y", "skill:z"):
        bench.call(lease, Call(name, "tool", name), Outcome(error=BROKEN))
    agent = bench.ask(GetStats()).agents["a"]
    assert ({name: it.failed for name, it in agent.tools.items()}, agent.skills) == (
        {"(other)": 3},
        {},
    )


def a_job_with_secrets(bench, **request):
    lease = bench.start(**request)
    bench.call(lease, Call("m", "model", "default"), Outcome({"text": "secret reply"}), Usage(5, 2))
    bench.call(lease, Call("t", "tool", "f"), Outcome(error=BROKEN))
    bench.send(m.Finish(lease, Outcome("secret output")))
    return lease[0]


async def test_spans_follow_the_conventions_and_hold_no_content(tmp_path, collector):
    bench = Bench(tmp_path)
    job = a_job_with_secrets(bench)
    chat, tool, task = await bench.spans(collector)
    assert (chat.name, tool.name, task.name) == ("chat m", "execute_tool f", "invoke_agent a")
    assert (task.trace, task.parent, task.service) == (job, "", bench.team.name)
    assert (chat.id, chat.parent) == (span_id(job, 0, "m"), task.id)
    assert chat.attributes["gen_ai.provider.name"] == "openai"
    assert chat.attributes["gen_ai.usage.input_tokens"] == 5
    assert (tool.error, tool.attributes["error.type"], task.error) == ("", "failed", None)
    assert b"secret" not in b"".join(collector.bodies)


async def test_content_is_sent_when_asked_for(tmp_path, collector, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "chosen")
    bench = Bench(tmp_path)
    a_job_with_secrets(bench)
    chat, tool, task = await bench.spans(collector)
    [reply] = json.loads(chat.attributes["gen_ai.output.messages"])
    assert reply["parts"] == [{"type": "text", "content": "secret reply"}]
    assert tool.attributes["gen_ai.tool.call.arguments"] == "secret argument"
    assert (tool.error, task.service) == ("secret reason", "chosen")
    assert "secret text" in task.attributes["gen_ai.input.messages"]


async def test_the_sampler_decides_for_whole_jobs(tmp_path, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    bench = Bench(tmp_path)
    a_job_with_secrets(bench)
    a_job_with_secrets(bench, traceparent=f"{CALLER}-00")
    sampled = a_job_with_secrets(bench, traceparent=f"{CALLER}-01")
    spans = await bench.spans(collector)
    assert [(it.trace, it.attributes["shoal.job"]) for it in spans] == 3 * [("ab" * 16, sampled)]
    assert spans[-1].parent == "cd" * 8


async def test_a_retried_job_reuses_no_span_id(tmp_path, collector):
    bench = Bench(tmp_path)
    job, task, _ = bench.start()
    for attempt in (1, 2):
        bench.call((job, task, attempt), Call("t", "tool", "f"), Outcome(error=BROKEN))
        bench.send(m.Finish((job, task, attempt), Outcome(error=BROKEN)))
        bench.ask(q.Retry(job, None))
    assert len({span.id for span in await bench.spans(collector)}) == 4


async def test_a_collector_that_hangs_holds_up_no_job(tmp_path, collector, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    collector.gate.clear()
    bench = Bench(tmp_path)
    a_job_with_secrets(bench)
    await until(lambda: collector.bodies)
    assert bench.ask(q.GetStatus(a_job_with_secrets(bench), None)).state == "completed"
    assert len(collector.bodies) == 1
    collector.gate.set()
    assert len(await bench.spans(collector)) == 6


async def test_spans_go_by_grpc_too_in_batches_that_a_collector_takes(tmp_path, monkeypatch):
    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        spans = []

        def Export(self, request, context):
            self.spans += spans_in(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    server, collector = grpc.server(ThreadPoolExecutor(1)), Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "GRPC")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    bench = Bench(tmp_path)
    lease = bench.start()
    for number in range(100):
        bench.call(lease, Call(str(number), "tool", "f"), Outcome("鱼" * 16_000))
    await bench.spans(collector)
    await until(lambda: len(collector.spans) == 100)
    server.stop(None)


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("OTEL_SDK_DISABLED", "true", False),
        ("OTEL_TRACES_EXPORTER", "none", False),
        ("OTEL_TRACES_EXPORTER", "zipkin", True),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", True),
    ],
)
async def test_jobs_run_untraced(
    tmp_path, collector, monkeypatch, caplog, variable, value, complaint
):
    monkeypatch.setenv(variable, value)
    bench = Bench(tmp_path)
    assert bench.ask(q.GetStatus(a_job_with_secrets(bench), None)).state == "completed"
    assert await bench.spans(collector) == []
    assert (value in caplog.text) == complaint


def ask_a_person(bench, text="Which week, <!channel>?"):
    lease = bench.start()
    bench.send(m.Begin(lease, Call("k", "ask", "person"), {"text": text, "detail": None}))
    bench.send(m.Idle(lease, ["k"]))
    return lease[0]


async def test_a_question_is_announced_once_through_failures_and_restarts(tmp_path, caplog):
    with Receiver(500, 503) as webhook:
        bench = Bench(tmp_path, alerts={"webhook": f"{webhook.url}/hush"})
        job = ask_a_person(bench)
        await bench.idle_until(lambda: "HTTP 500" in caplog.text)
        bench.restart()
        first, *again = await bench.alerts(webhook, 3)
        assert again == [first, first]
        assert (first["job"], first["question"]["text"]) == (job, "Which week, <!channel>?")
        assert "channel" not in first["text"] and "hush" not in caplog.text
        bench.restart()
        other = ask_a_person(bench)
        assert [it["job"] for it in (await bench.alerts(webhook, 4))[3:]] == [other]
        bench.ask(q.GiveAnswer(job, None, None, Answer(value="W1")))
        await bench.alerts(webhook, 4)
        assert [it.key for it in bench.ask(q.GetRecords("alerts"))] == [f"question:{other}:q1"]


async def test_a_job_is_stuck_once_for_each_silence(tmp_path):
    with Receiver() as webhook:
        settings = {"alerts": {"webhook": webhook.url, "stuck_after": "5h"}}
        bench = Bench(tmp_path, **settings, limits={"job_timeout": "9d"})
        lease = bench.start()
        assert await bench.alerts(webhook, 0) == []
        bench.now += 5 * 3600
        assert [it["kind"] for it in await bench.alerts(webhook, 1)] == ["stuck"]
        bench.call(lease, Call("k", "step", "s"), Outcome())
        assert len(await bench.alerts(webhook, 1)) == 1
        bench.now += 5 * 3600
        assert len({it["id"] for it in await bench.alerts(webhook, 2)}) == 2


async def test_an_outage_is_one_alert(tmp_path):
    with Receiver() as webhook:
        bench = Bench(tmp_path, alerts={"webhook": webhook.url, "stuck_after": "9d"})
        call = Call("k", "model", "default")
        for _ in range(5):
            bench.call(bench.start(), call, Outcome(error=DOWN))
        assert bench.ask(GetStats()).models["default"].breaker == "open"
        await bench.alerts(webhook, 1)
        bench.now += 10
        assert bench.ask(GetStats()).models["default"].breaker == "half-open"
        bench.call(bench.start(), call, Outcome(error=DOWN))
        [alert] = await bench.alerts(webhook, 1)
        assert (alert["kind"], alert["model"]) == ("breaker", "default")


def test_a_webhook_must_be_a_url_and_is_never_quoted(tmp_path):
    with pytest.raises(ValueError, match="https://") as caught:
        Bench(tmp_path, alerts={"webhook": "hooks/hush"})
    assert "hush" not in str(caught.value)
