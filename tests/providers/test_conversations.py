import json
import random
import subprocess
import sys

import pytest

from shoal.actors.spec.chat import (
    Image,
    Prompt,
    Reply,
    ToolCall,
    ToolResult,
    UserMessage,
)
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.values import plain
from shoal.testing import Answer, Call, Fault, call
from tests.providers.asking import (
    HELLO,
    TOOLS,
    ask,
    opened,
    url_of,
)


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
    other = "openai" if provider == "anthropic" else "anthropic"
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
        (Answer("abcd" * 100), "abcd" * 16, "length"),
    ],
)
async def test_replies_that_end_badly(server, provider, streamed, answer, text, stop):
    server.script = [answer]
    reply = await ask(provider, url_of(server, provider), HELLO, streamed, max_tokens=16)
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


async def test_the_cap_and_options_reach_the_server(server, provider):
    server.script = ["Hi."]
    options = {"temperature": 0, "tool_choice": "auto"}
    await ask(provider, url_of(server, provider), max_tokens=77, options=options)
    [seen] = server.requests
    assert (seen.model, seen.max_tokens, seen.body["temperature"]) == ("m", 77, 0)


def test_a_cap_that_budgets_would_not_see_is_refused():
    with pytest.raises(ValueError, match="write `max_tokens` beside `use`"):
        ModelSpec(use="openai:m", options={"max_completion_tokens": 50_000})


async def test_a_long_reply_is_streamed_though_nobody_watches(server, provider):
    server.script = lambda request: str(request.body.get("stream"))
    assert (await ask(provider, url_of(server, provider))).text == "None"
    assert (await ask(provider, url_of(server, provider), max_tokens=64_000)).text == "True"


async def test_a_base_url_may_be_copied_with_more_of_its_path(server, provider):
    server.script = ["Hi.", "Hi."]
    end = {"openai": "chat/completions", "openai_responses": "responses", "anthropic": "messages"}
    for url in (f"{server.url}/", f"{server.url}/{end[provider]}"):
        assert (await ask(provider, url)).text == "Hi."


async def test_a_model_that_takes_no_images_is_told_of_them(server, provider):
    refusal = Fault(400, message="unknown variant `image_url`, expected `text`")
    server.script = lambda request: refusal if "Q0FU" in str(request.body) else request.results[0]
    result = ToolResult("a", "A photo.", images=[Image("image/png", "Q0FU")])
    prompt = Prompt("", [*HELLO.messages, Reply(calls=[ToolCall("a", "look", "{}")]), result])
    reply = await ask(provider, url_of(server, provider), prompt)
    assert reply.text == "A photo.\n[This result's images cannot be shown to you.]"
