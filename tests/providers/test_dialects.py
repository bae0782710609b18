import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web

from shoal.actors.spec.chat import (
    Prompt,
    Reply,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from shoal.actors.spec.failure import Cause
from shoal.actors.spec.models import ModelSpec
from shoal.testing import Answer, Fault, call
from tests.providers.asking import (
    CLOSED,
    HELLO,
    TOOLS,
    ask,
    canned,
    delta,
    failure,
    opened,
    serving,
)


@pytest.mark.parametrize("url", [None, "https://eu.api.openai.com/v1"])
async def test_openai_itself_is_sent_responses_that_it_does_not_keep(monkeypatch, url):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    async with opened("openai", url, api_key="key", max_tokens=77) as model:
        body = model.body(replace(HELLO, tools=TOOLS), stream=False)
        assert (model.path, body["max_output_tokens"], body["store"]) == ("/responses", 77, False)
        assert body["tools"][0]["strict"] is False
        assert model.schema_fields(CLOSED)["text"]["format"]["strict"]
        assert model.schema_fields(CLOSED | {"required": []}) == {}


async def test_azure_gets_its_own_dialect():
    async with opened("openai", "https://a.openai.azure.com/openai/v1", max_tokens=77) as model:
        body = model.body(HELLO, stream=False)
        assert (body["max_completion_tokens"], body.get("max_tokens")) == (77, None)
        assert model.schema_fields(CLOSED)["response_format"]["json_schema"]["strict"]
        assert model.schema_fields(CLOSED | {"required": []}) == {}


async def test_commentary_is_no_part_of_an_answer_and_goes_back_in_its_place():
    def message(phase, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": phase, "phase": phase, "content": content}

    thought = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"}
    output = [thought, message("commentary", "Let me see."), message("final_answer", "{}")]
    response = {"status": "completed", "output": output}
    async with canned(response) as url, opened("openai_responses", url) as model:
        reply = await model.complete(HELLO)
        assert reply.text == "{}"
        assert model.body(Prompt("", [reply]), False)["input"] == output


async def test_a_response_that_fails_midway_has_its_cause():
    event = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}
    async with canned([event]) as url:
        assert (await failure("openai_responses", url, HELLO, True)).cause is Cause.OVERFLOW


@pytest.mark.parametrize("change", ["summary", "tools"])
async def test_thinking_that_a_change_made_stale_is_dropped_once(server, change):
    server.script = lambda request: Answer(calls=[call("look")], reasoning=f"Turn {request.turn}.")
    messages, tools = [UserMessage("Look.")], TOOLS
    async with opened("anthropic", server.anthropic_url) as model:
        for turn in range(4):
            if (turn, change) == (2, "summary"):
                messages[0] = UserMessage("Look. Your work so far: none.")
            elif turn == 2:
                tools = [*TOOLS, replace(TOOLS[0], name="read")]
            reply = await model.complete(Prompt("", messages, tools))
            messages += [reply, ToolResult(reply.calls[0].id, "blue")]
    assert len(server.rejected) == 1
    assert [it.reasoning for it in server.requests[-1].messages[1::2]] == [None, None, "Turn 2."]


@pytest.mark.parametrize(
    ("wanted", "complaint"),
    [
        ("reasoning_content", "The `reasoning_content` in the thinking mode must be passed back"),
        ("thought_signature", "Function call is missing a thought_signature in functionCall parts"),
        ("max_completion_tokens", "Unsupported parameter: 'max_tokens' is not supported"),
    ],
)
async def test_what_a_server_insists_on_is_sent_from_then_on(server, wanted, complaint):
    server.script = lambda it: "Hi." if wanted in str(it.body) else Fault(400, message=complaint)
    past = [Reply(calls=[ToolCall("a", "look", "{}")]), ToolResult("a", "seen")]
    async with opened("openai", server.url) as model:
        for _ in range(2):
            assert (await model.complete(Prompt("", [*HELLO.messages, *past], TOOLS))).text == "Hi."
    assert len(server.requests) == 3


async def test_openrouters_fragments_of_reasoning_go_back_whole():
    kind = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    fragments = [kind | {"text": "Let", "signature": ""}, kind | {"text": " me."}]
    fragments += [kind | {"signature": "s"}, sealed, sealed]
    events = [*(delta(reasoning_details=[it]) for it in fragments), delta("stop", content="Hi.")]
    async with canned(events) as url, opened("openai", url) as model:
        [sent] = model.body(Prompt("", [await model.complete(HELLO)]), False)["messages"]
    whole = kind | {"text": "Let me.", "signature": "s"}
    assert sent["reasoning_details"] == [whole, sealed, sealed]


@pytest.mark.parametrize(
    "reason",
    ["insufficient_system_resource", "function_call_filter: MALFORMED_FUNCTION_CALL", "error"],
)
async def test_half_an_answer_is_no_answer(reason):
    async with canned([delta(content="The total is 1"), delta(reason)]) as url:
        found = await failure("openai", url, HELLO, True)
    assert found.cause is Cause.INTERRUPTED and reason in found.message


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("openai", {"choices": []}),
        ("anthropic", {"content": [], "stop_reason": "pause_turn"}),
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}),
    ],
)
async def test_a_reply_that_was_never_finished_is_no_empty_answer(provider, body):
    async with canned(body) as url:
        assert (await failure(provider, url)).cause is Cause.INTERRUPTED


async def test_anthropics_reason_for_a_refusal_is_kept():
    body = {"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "Unsafe."}}
    async with canned(body) as url:
        assert await ask("anthropic", url) == Reply("Unsafe.", stop="refusal")


async def test_a_prompt_that_ollama_cut_short_is_an_overflow():
    body = {"choices": [{"message": {"content": "Hi."}}], "usage": {"prompt_tokens": 4096}}
    async with canned(body | {"system_fingerprint": "fp_ollama"}) as url:
        assert (await ask("openai", url, Prompt("", [UserMessage("a word " * 2000)]))).text == "Hi."
        found = await failure("openai", url, Prompt("", [UserMessage("a word " * 2500)]))
    assert found.cause is Cause.OVERFLOW and "OLLAMA_CONTEXT_LENGTH" in found.message


async def test_the_words_and_delays_in_geminis_and_openrouters_errors_are_found():
    gemini = [{"error": {"message": "Slow down.", "details": [{"retryDelay": "37s"}]}}]
    async with canned(json.dumps(gemini), 429) as url:
        found = await failure("openai", url)
    assert found.retry_after == 37 and found.message.endswith("429: Slow down.")
    routed = {"error": {"message": "Provider returned error", "metadata": {"raw": "Bad tool."}}}
    async with canned(routed, 400) as url:
        assert (await failure("openai", url)).message.endswith("400: Bad tool.")


async def test_cached_tokens_have_their_own_prices(provider):
    details = {"cached_tokens": 900, "cache_write_tokens": 80}
    usage = {
        "openai": {"prompt_tokens": 1000, "prompt_tokens_details": details},
        "openai_responses": {"input_tokens": 1000, "input_tokens_details": details},
        "anthropic": {
            "input_tokens": 20,
            "cache_read_input_tokens": 900,
            "cache_creation_input_tokens": 80,
        },
    }[provider] | {"output_tokens": 10, "completion_tokens": 10}
    empty = {"choices": [{"message": {}}], "content": [], "output": [], "status": "completed"}
    async with canned(empty | {"usage": usage}) as url:
        reply = await ask(provider, url)
    spec = ModelSpec(use=f"{provider}:m", price={"input": 4, "cached_input": 0.4, "output": 20})
    assert spec.priced(reply.usage).cost == pytest.approx((80 + 360 + 400 + 200) / 1e6)
    assert spec.priced(Usage(1000, 10)).cost == pytest.approx((5000 + 200) / 1e6)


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
