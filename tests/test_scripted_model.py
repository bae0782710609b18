import asyncio
import json

import aiohttp
import anthropic
import openai
import pytest

from shoal.testing import Answer, Call, Cut, Drop, Fault, ScriptedModel, call
from shoal.testing.meter import Window

HELLO = {"role": "user", "content": "Hello"}
BASICS = {"model": "m", "max_tokens": 100, "messages": [HELLO]}
OBJECT = {"type": "object", "properties": {}}


def openai_client(model, key="key"):
    return openai.OpenAI(base_url=model.url, api_key=key, max_retries=0)


def anthropic_client(model, key="key"):
    return anthropic.Anthropic(base_url=model.anthropic_url, api_key=key, max_retries=0)


def chat(model, **fields):
    with openai_client(model) as client:
        return client.chat.completions.create(**BASICS | fields)


def look_then_answer(request):
    if request.turn == 0:
        return Answer("Let me see.", [call("look", name=request.text)], reasoning="Hm, so.")
    return f"{request.system} {request.tools} {request.results}"


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client_holds_a_conversation(streamed):
    messages = [{"role": "system", "content": "Brief."}, HELLO]
    tools = [{"type": "function", "function": {"name": "look", "parameters": OBJECT}}]
    with ScriptedModel(look_then_answer) as model, openai_client(model) as client:

        def ask():
            fields = {"model": "m", "messages": messages, "tools": tools}
            if not streamed:
                return client.chat.completions.create(**fields)
            usage = {"include_usage": True}
            with client.chat.completions.stream(**fields, stream_options=usage) as stream:
                return stream.get_final_completion()

        first = ask()
        openai.types.chat.ChatCompletion.model_validate(first.to_dict())
        [made] = first.choices[0].message.tool_calls
        assert json.loads(made.function.arguments) == {"name": "Hello"}
        messages.append(first.choices[0].message)
        messages.append({"role": "tool", "tool_call_id": made.id, "content": "blue"})
        second = ask()
    assert second.choices[0].message.content == "Brief. ['look'] ['blue']"
    assert second.model == "scripted-m"
    assert first.usage.total_tokens + second.usage.total_tokens == model.tokens


@pytest.mark.parametrize("streamed", [False, True])
def test_the_anthropic_client_holds_a_conversation(streamed):
    messages = [HELLO]
    tools = [{"name": "look", "input_schema": OBJECT}]
    with ScriptedModel(look_then_answer) as model, anthropic_client(model) as client:

        def ask():
            fields = BASICS | {"system": "Brief.", "messages": messages, "tools": tools}
            if not streamed:
                return client.messages.create(**fields)
            with client.messages.stream(**fields) as stream:
                return stream.get_final_message()

        first = ask()
        anthropic.types.Message.model_validate(first.to_dict())
        made = first.content[-1]
        assert (first.stop_reason, made.input) == ("tool_use", {"name": "Hello"})
        result = {"type": "tool_result", "tool_use_id": made.id, "content": "blue"}
        messages += [first.to_param(), {"role": "user", "content": [result]}]
        second = ask()
    assert second.content[0].text == "Brief. ['look'] ['blue']"
    assert second.model == "scripted-m"
    used = [each.usage.input_tokens + each.usage.output_tokens for each in (first, second)]
    assert sum(used) == model.tokens


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client_holds_a_conversation_of_responses(streamed):
    items, tools = [HELLO], [{"type": "function", "name": "look", "parameters": OBJECT}]
    with ScriptedModel(look_then_answer) as model, openai_client(model) as client:

        def ask():
            fields = {"model": "m", "instructions": "Brief.", "input": items, "tools": tools}
            if not streamed:
                return client.responses.create(**fields)
            with client.responses.stream(**fields) as stream:
                return stream.get_final_response()

        first = ask()
        openai.types.responses.Response.model_validate(first.to_dict())
        items += first.output
        with pytest.raises(openai.BadRequestError, match="no tool output"):
            ask()
        call_id = first.output[-1].call_id
        items.append({"type": "function_call_output", "call_id": call_id, "output": "blue"})
        assert ask().output_text == "Brief. ['look'] ['blue']"


@pytest.fixture(scope="module")
def strict():
    with ScriptedModel() as model:
        yield model


def function(name="t", parameters=OBJECT):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def calling(arguments="{}"):
    made = {"id": "a", "type": "function", "function": {"name": "t", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [made]}


RESULT = {"role": "tool", "tool_call_id": "a", "content": "x"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"messages": []}, "empty"),
        ({"messages": [HELLO, RESULT]}, "no preceding"),
        ({"messages": [HELLO, calling()]}, "no tool message"),
        ({"messages": [HELLO, calling(), HELLO, RESULT]}, "no tool message"),
        ({"messages": [HELLO, calling("{"), RESULT]}, "not JSON"),
        ({"messages": [HELLO, {"role": "assistant"}]}, "null"),
        ({"messages": [1]}, "malformed"),
        ({"tools": []}, "between 1 and 128"),
        ({"tools": [function("a.b")]}, "does not match"),
        ({"tools": [function(parameters={"type": "string"})]}, "must be 'object'"),
        ({"tools": [function(parameters=OBJECT | {"anyOf": [OBJECT]})]}, "top level"),
        ({"tools": [function(parameters=OBJECT | {"$defs": {"a": {"type": "array"}}})]}, "items"),
        ({"stream_options": {"include_usage": True}}, "needs stream"),
        ({"extra_body": {"temprature": 1}}, "temprature"),
    ],
)
def test_rejects_what_openai_rejects(strict, fields, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        chat(strict, **fields)
    assert reason in strict.rejected[-1]


def says(role, *blocks):
    return {"role": role, "content": list(blocks)}


USE = says("assistant", {"type": "tool_use", "id": "a", "name": "t", "input": {}})
DONE = {"type": "tool_result", "tool_use_id": "a"}
TEXT = {"type": "text", "text": "x"}
FORGED = {"type": "thinking", "thinking": "x", "signature": "y"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"max_tokens": anthropic.omit}, "max_tokens"),
        ({"messages": [{"role": "user", "content": ""}]}, "non-empty"),
        ({"messages": [{"role": "user", "content": " "}]}, "whitespace"),
        ({"messages": [says("user", DONE)]}, "no preceding"),
        ({"messages": [HELLO, USE, HELLO]}, "right after"),
        ({"messages": [HELLO, USE, says("user", TEXT, DONE)]}, "right after"),
        ({"messages": [HELLO, *[USE, says("user", DONE)] * 2]}, "unique"),
        ({"messages": [HELLO, says("assistant", FORGED, TEXT), HELLO]}, "signature"),
        ({"system": [TEXT | {"cache_control": {"type": "ephemeral"}}] * 5}, "At most 4"),
        ({"tools": [{"name": "t", "input_schema": OBJECT}] * 2}, "unique"),
        ({"tools": [{"name": "t", "input_schema": OBJECT | {"required": True}}]}, "Invalid schema"),
        ({"output_config": {"format": {"type": "json_schema", "schema": OBJECT}}}, "additional"),
        ({"extra_body": {"seed": 1}}, "seed"),
    ],
)
def test_rejects_what_anthropic_rejects(strict, fields, reason):
    with anthropic_client(strict) as client, pytest.raises(anthropic.BadRequestError, match=reason):
        client.messages.create(**BASICS | fields, timeout=10)


def test_a_key_is_checked():
    with ScriptedModel(["Hi."], api_key="key") as model:
        with anthropic_client(model, "no") as client, pytest.raises(anthropic.AuthenticationError):
            client.messages.create(**BASICS)
        chat(model)
    assert len(model.requests) == 1


def test_faults():
    with ScriptedModel([Fault(429, retry_after=2), Drop(), Cut()]) as model:
        with pytest.raises(openai.RateLimitError) as raised:
            chat(model)
        assert raised.value.response.headers["Retry-After"] == "2"
        for _ in range(2):
            with pytest.raises(openai.APIConnectionError):
                chat(model)


def test_a_call_is_cut_at_the_reply_cap():
    with ScriptedModel([[Call("a", '{"x":12}'), call("b", text="long"), call("c")]]) as model:
        reply = chat(model, max_tokens=3)
    [choice] = reply.choices
    assert [each.function.arguments for each in choice.message.tool_calls] == ['{"x":12}', '{"te']
    assert (choice.finish_reason, reply.usage.completion_tokens) == ("length", 3)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_minute": 200}])
def test_rate_limits(limit):
    with ScriptedModel(lambda request: Answer("Hi.", output_tokens=80), **limit) as model:
        chat(model)
        chat(model)
        with pytest.raises(openai.RateLimitError) as raised:
            chat(model)
    assert 0 < int(raised.value.response.headers["Retry-After"]) <= 60
    assert (len(model.requests), model.rate_limited) == (2, 1)


def test_the_window_slides():
    window = Window(10)
    window.spend(6, now=0)
    window.spend(4, now=30)
    assert [window.wait_for(amount, now=40) for amount in (6, 7)] == [20, 50]
    assert [window.wait_for(amount, now=60) for amount in (6, 7)] == [0, 30]


def test_unused_replies_fail_the_test():
    with pytest.raises(AssertionError, match=r"unused.*Two"), ScriptedModel(["1", "Two"]) as model:
        chat(model)


@pytest.mark.parametrize(
    ("script", "mistake"),
    [([], AssertionError), (lambda request: 1 / 0, ZeroDivisionError), ([None], TypeError)],
)
def test_a_mistake_in_the_script_fails_the_test(script, mistake):
    with (
        pytest.raises(mistake),
        ScriptedModel(script) as model,
        pytest.raises(openai.BadRequestError),
    ):
        chat(model)


@pytest.mark.full
async def test_holds_thousands_of_requests_at_once():
    count, everyone = 5000, asyncio.Event()

    async def when_all_are_in(request):
        if model.concurrency == count:
            everyone.set()
        await everyone.wait()
        return "Hi."

    async def post():
        async with session.post(f"{model.url}/chat/completions", json=BASICS) as response:
            return response.status

    with ScriptedModel(when_all_are_in, record=False) as model:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            assert set(await asyncio.gather(*(post() for _ in range(count)))) == {200}
    assert (model.peak_concurrency, model.request_count, model.requests) == (count, count, [])
