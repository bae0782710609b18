import pytest
from jsonschema import Draft202012Validator

from shoal.actors.spec.chat import (
    Prompt,
    ToolSpec,
)
from shoal.actors.spec.values import plain
from shoal.testing import Fault
from tests.providers.asking import (
    CLOSED,
    HELLO,
    TOOLS,
    ask,
    opened,
    url_of,
)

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
    sent = Draft202012Validator(
        tool.get("input_schema") or tool.get("function", tool)["parameters"]
    )
    assert sent.is_valid(good)
    assert not sent.is_valid(bad)
    assert schema == before


def enforces_schema(request):
    return bool(request.body.keys() & {"response_format", "output_config", "text"})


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
