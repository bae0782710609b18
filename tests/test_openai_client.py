import pytest

from shoal import Cause, ShoalError
from shoal.actors.agent.openai_client import openai_client
from shoal.actors.spec.chat import Reply, ToolCall, ToolResult

HELLO = {"role": "user", "content": "Hello"}


async def test_a_past_reply_gets_its_reasoning_back():
    prompts, first = [], Reply("", [ToolCall("c1", "look", "{}")], reasoning={"signed": "yes"})

    async def complete(prompt):
        prompts.append(prompt)
        return first

    create = openai_client(complete).chat.completions.create
    message = (await create(model="any", messages=[HELLO])).choices[0].message
    result = {"role": "tool", "tool_call_id": "c1", "content": "seen"}
    await create(model="any", messages=[HELLO, message, result])
    assert prompts[1].messages[1:] == [first, ToolResult("c1", "seen")]


async def test_a_failure_keeps_its_cause_and_what_is_not_served_is_named():
    async def complete(prompt):
        raise ShoalError("The model is down.", Cause.UNAVAILABLE)

    client = openai_client(complete)
    with pytest.raises(ShoalError) as caught:
        await client.chat.completions.create(model="any", messages=[HELLO])
    assert caught.value.cause is Cause.UNAVAILABLE
    with pytest.raises(ShoalError, match="not /v1/embeddings"):
        await client.embeddings.create(model="any", input="Hello")
