import asyncio
import json
import random
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from jsonschema import Draft202012Validator

from shoal.actors.agent.models import open_model
from shoal.actors.spec.chat import (
    Image,
    Prompt,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    UserMessage,
)
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.values import plain
from shoal.testing import Answer, Call, Cut, Drop, Fault, ScriptedModel, call

HELLO = Prompt("Be brief.", [UserMessage("Hello")])
TOOLS = [ToolSpec("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})]
CLOSED = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


@pytest.fixture(params=["openai", "anthropic"])
def provider(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def server():
    with ScriptedModel() as server:
        yield server


def url_of(server, provider):
    return server.url if provider == "openai" else server.anthropic_url


@asynccontextmanager
async def opened(provider, url, **settings):
    model = open_model(ModelSpec(use=f"{provider}:m", base_url=url, **settings))
    try:
        yield model
    finally:
        await model.close()


async def ask(provider, url, prompt=HELLO, streamed=False, **settings):
    deltas = []
    async with opened(provider, url, **settings) as model:
        reply = await model.complete(prompt, deltas.append if streamed else None)
    assert "".join(deltas) == (reply.text if streamed else "")
    return reply


async def failure(*arguments, **settings):
    with pytest.raises(ShoalError) as raised:
        await ask(*arguments, **settings)
    return raised.value.failure


@asynccontextmanager
async def serving(handler):
    async with RawTestServer(handler) as server:
        yield str(server.make_url(""))


def canned(body, status=200, headers=None, seen=None):
    """A server with one fixed reply. A list is a stream of events."""

    async def handle(request):
        if seen is not None:
            seen.append(request.headers)
        if isinstance(body, list):
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in body)
            return web.Response(text=text, content_type="text/event-stream")
        text = body if isinstance(body, str) else json.dumps(body)
        return web.Response(text=text, status=status, headers=headers)

    return serving(handle)


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def test_importing_the_package_imports_no_client():
    code = "import sys, shoal.actors.agent.models; print({'openai', 'anthropic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_a_conversation_with_tools_and_reasoning(server, provider, streamed):
    calls = [call("look", at="海"), call("look")]
    server.script = [Answer("Let me see.", calls, reasoning="Two looks."), "It is blue."]
    url, messages = url_of(server, provider), [UserMessage("What colour?")]
    first = await ask(provider, url, Prompt("Be brief.", messages, TOOLS), streamed)
    assert first.text == "Let me see."
    assert [json.loads(each.arguments) for each in first.calls] == [{"at": "海"}, {}]
    assert plain(first.reasoning) == first.reasoning

    messages += [first, *(ToolResult(each.id, "blue") for each in first.calls)]
    second = await ask(provider, url, Prompt("Be brief.", messages, TOOLS), streamed)
    assert (second.text, second.stop) == ("It is blue.", "done")
    assert (first.usage + second.usage).tokens == server.tokens
    seen = server.requests[1]
    assert (seen.system, seen.tools, seen.results) == ("Be brief.", ["look"], ["blue", "blue"])
    assert seen.messages[1].reasoning == "Two looks."


async def test_a_reply_can_go_on_to_the_other_provider(server, provider):
    other = "anthropic" if provider == "openai" else "openai"
    server.script = [Answer(calls=[Call("look", id="functions.look:0")], reasoning="Hm."), "Done."]
    reply = await ask(provider, url_of(server, provider))
    messages = [*HELLO.messages, reply, ToolResult(reply.calls[0].id, "seen")]
    await ask(other, url_of(server, other), Prompt("", messages, TOOLS))
    assert server.requests[1].messages[1].reasoning is None


@pytest.mark.parametrize(
    ("answer", "text", "stop"),
    [
        (Answer(), "", "done"),
        (Answer("No.", stop="refusal"), "No.", "refusal"),
        (Answer(stop="refusal"), "", "refusal"),
        (Answer("abcd" * 100), "abcd" * 5, "length"),
    ],
)
async def test_replies_that_end_badly(server, provider, streamed, answer, text, stop):
    server.script = [answer]
    reply = await ask(provider, url_of(server, provider), HELLO, streamed, max_tokens=5)
    assert (reply.text, reply.stop) == (text, stop)


async def test_calls_get_distinct_ids(server, provider, streamed):
    server.script = [[Call("look", id=name) for name in ("old", "new", "new", "")]]
    past = [Reply(calls=[ToolCall("old", "look", "{}")]), ToolResult("old", "seen")]
    prompt = Prompt("", [*HELLO.messages, *past], TOOLS)
    ids = [c.id for c in (await ask(provider, url_of(server, provider), prompt, streamed)).calls]
    assert ids[1] == "new"
    assert len(set(ids) - {"old", ""}) == 4


async def test_any_history_is_accepted(server, provider):
    server.script = lambda request: str(len(request.results))
    pick = random.Random(7).choice
    texts = ["", " \n", "text", "文字"]
    arguments = ["", "{}", '{"at": "se', "[1]", "null", '{"n": NaN}', '{"n": 1e999}']
    images = [[], [], [Image("image/png", "AAAA")], [Image("image/svg+xml", "AAAA")]]
    async with opened(provider, url_of(server, provider)) as model:
        for _ in range(100):
            messages, results = [UserMessage(pick(texts))], 0
            for turn in range(pick(range(4))):
                ids = [f"{pick(['c', 'a.b:', 'é'])}{turn}{n}" for n in range(pick(range(3)))]
                calls = [ToolCall(each, pick(["look", "a.b", ""]), pick(arguments)) for each in ids]
                messages.append(Reply(pick(texts), calls))
                for each in ids:
                    messages.append(
                        ToolResult(each, pick(texts), pick([True, False]), pick(images))
                    )
                if not ids or pick([True, False]):
                    messages.append(UserMessage(pick(texts)))
                results += len(ids)
            reply = await model.complete(Prompt(pick(texts), messages, TOOLS))
            assert reply.text == str(results)


async def test_images_and_errors_in_results_reach_the_model(server, provider):
    server.script = ["A cat."]
    calls = [ToolCall("a", "look", "{}"), ToolCall("b", "look", "{}")]
    results = [
        ToolResult("a", "", images=[Image("image/png", "Q0FU")]),
        ToolResult("b", "no", True),
    ]
    prompt = Prompt("", [*HELLO.messages, Reply(calls=calls), *results], TOOLS)
    await ask(provider, url_of(server, provider), prompt)
    [seen] = server.requests
    assert "Q0FU" in json.dumps(seen.body)
    assert seen.messages[3] in (ToolResult("b", "no", True), ToolResult("b", "Error: no"))


STRING = {"type": "string"}
NODE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/N"}}}}


def either(name):
    return {"properties": {"kind": {"const": name}, name: STRING}, "required": ["kind", name]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({}, {}, []),
        ({"type": "object", "properties": None, "required": None}, {}, []),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}, {}, []),
        ({"properties": {"items": {"type": "array"}}}, {"items": [1]}, {"items": 1}),
        ({"$ref": "#/$defs/N", "$defs": {"N": NODE}}, {"kids": [{"kids": []}]}, {"kids": [1]}),
        ({"oneOf": [either("a"), either("b")]}, {"kind": "b", "b": "x"}, {"kind": "c"}),
        ({"anyOf": [either("a"), either("b")]}, {"kind": "a", "a": "x"}, {"a": "x"}),
        ({"allOf": [either("a"), {"required": ["z"]}]}, {"kind": "a", "a": "", "z": 1}, {"z": 1}),
        (
            {"anyOf": [{"properties": {"a": STRING, "b": {"$ref": "#/anyOf/0/properties/a"}}}]},
            {"b": "x"},
            {"b": 1},
        ),
        ({"properties": {"a": {"$ref": "#/missing"}}, "required": ["a"]}, {"a": 1}, {}),
        ({"properties": {"a": {"type": "array", "items": [STRING]}}}, {"a": ["x"]}, {"a": [1]}),
        (
            {"properties": {"a": {"minimum": 0, "exclusiveMinimum": True, "required": True}}},
            {"a": 1},
            {"a": 0},
        ),
    ],
)
async def test_published_schemas_are_accepted_and_keep_meaning(server, provider, schema, good, bad):
    server.script, before = ["Fine."], plain(schema)
    prompt = Prompt("", HELLO.messages, [ToolSpec("t", "", schema)])
    await ask(provider, url_of(server, provider), prompt)
    [tool] = server.requests[0].body["tools"]
    sent = Draft202012Validator(tool.get("input_schema") or tool["function"]["parameters"])
    assert sent.is_valid(good)
    assert not sent.is_valid(bad)
    assert schema == before


def enforces_schema(request):
    return "response_format" in request.body or "output_config" in request.body


async def test_a_reply_schema_is_sent_only_without_tools(server, provider):
    server.script = lambda request: str(enforces_schema(request))
    url = url_of(server, provider)
    assert (await ask(provider, url, Prompt("", HELLO.messages, (), CLOSED))).text == "True"
    assert (await ask(provider, url, Prompt("", HELLO.messages, TOOLS, CLOSED))).text == "False"


async def test_a_reply_schema_that_is_turned_down_is_left_out_from_then_on(server, provider):
    server.script = lambda request: Fault(400) if enforces_schema(request) else "{}"
    async with opened(provider, url_of(server, provider)) as model:
        for _ in range(2):
            assert (await model.complete(Prompt("", HELLO.messages, (), CLOSED))).text == "{}"
    assert [enforces_schema(each) for each in server.requests] == [True, False, False]


async def test_the_cap_and_options_reach_the_server(server, provider):
    server.script = ["Hi."]
    options = {"temperature": 0, "tool_choice": "auto"}
    await ask(provider, url_of(server, provider), max_tokens=77, options=options)
    body = server.requests[0].body
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("m", 77, 0)


async def test_openais_own_service_gets_its_own_dialect(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    async with opened("openai", None, api_key="key", max_tokens=77) as model:
        body = model.body(HELLO, stream=False)
        assert (body["max_completion_tokens"], body.get("max_tokens")) == (77, None)
        assert model.schema_fields(CLOSED)["response_format"]["json_schema"]["strict"]
        assert model.schema_fields(CLOSED | {"required": []}) == {}


async def test_anthropic_caches_the_shared_prefix_and_the_conversation(server):
    server.script = ["Hi."]
    await ask("anthropic", server.anthropic_url, Prompt("Be brief.", HELLO.messages, TOOLS))
    body = server.requests[0].body
    assert body["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert body["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


async def test_anthropic_thinking_goes_back_in_its_place_and_cached_tokens_count():
    content = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "One."},
        {"type": "tool_use", "id": "a", "name": "look", "input": {}},
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": "Two."},
    ]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    message = {"content": content, "usage": usage | {"output_tokens": 4}}
    async with canned(message) as url, opened("anthropic", url) as model:
        reply = await model.complete(HELLO)
        body = model.body(Prompt("", [*HELLO.messages, reply, ToolResult("a", "x")]), False)
    assert reply.usage == Usage(321, 4)
    assert body["messages"][1]["content"] == content


async def test_streamed_calls_without_index_or_id_and_no_usage():
    whole = [{"function": {"name": "look", "arguments": {"at": at}}} for at in "ab"]
    async with canned([delta(tool_calls=whole), delta("stop")]) as url:
        reply = await ask("openai", url, HELLO, True)
    assert [each.arguments for each in reply.calls] == ['{"at":"a"}', '{"at":"b"}']
    assert reply.usage is None


async def test_a_stream_may_be_split_anywhere():
    events = [delta(content="海\u2028"), delta(content="!"), delta("stop")]
    lines = [": comment", *(f"data:{json.dumps(each, ensure_ascii=False)}" for each in events)]

    async def trickle(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for byte in "\r\n\r\n".join(lines).encode():
            await response.write(bytes([byte]))
            await asyncio.sleep(0)
        return response

    async with serving(trickle) as url:
        assert (await ask("openai", url, HELLO, True)).text == "海\u2028!"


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
    prefix, seen = provider.upper(), []
    for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"{prefix}_{name}", "secret")
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "X-Gate: secret\nauthorization: Bearer secret")
    async with canned({"choices": [], "content": []}, seen=seen) as url:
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
    variable = f"{provider.upper()}_API_KEY"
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
