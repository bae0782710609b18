"""The JSON Schemas that users write, and the one for team.yaml."""

import json
import re
import socket
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.team_schema import team_schema
from tests.harness import cli

ROOT = Path(__file__).parents[1]
TEAMS = [
    it for top in ("examples", "tests", "benchmarks") for it in ROOT.glob(f"{top}/**/team.yaml")
]
EDITOR = Draft202012Validator(team_schema())
AGENT = "agents: {a: {description: x}}\n"


def test_schema_errors_are_short_and_give_the_path():
    schema = {"properties": {"rows": {"items": {"type": "integer"}}}}
    assert schema_errors(schema, {"rows": [1]}) is None
    error = schema_errors(schema, {"rows": [1, "x" * 10_000]})
    assert re.fullmatch(r"rows\[1\]: .{,40} is not of type 'integer'", error)
    assert "leads back to itself" in schema_errors({"$ref": "#"}, 1)


def test_a_ref_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        assert "nothing is fetched" in schema_errors({"$ref": url}, 1)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"uniqueItems": True}, [1, True, [0], [False], {"a": 1}], [{"a": 1}, {"a": 1.0}]),
        ({"pattern": "b+$"}, "abb", "abc"),
        ({"pattern": "b"}, 7, "a"),
        ({"patternProperties": {"^x": {"type": "integer"}}}, {"x1": 1, "y": ""}, {"x1": ""}),
        (
            {
                "properties": {"a": {}},
                "patternProperties": {"^x": {}},
                "additionalProperties": False,
            },
            {"a": 1, "x1": 1},
            {"a": 1, "y": 1},
        ),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "items": [{"type": "array"}, {"$ref": "#"}],
            },
            [[], [[]]],
            [[], [1]],
        ),
    ],
)
def test_the_bounded_keywords_keep_their_meaning(schema, good, bad):
    assert schema_errors(schema, good) is None
    assert "could not be checked" not in schema_errors(schema, bad)


@pytest.mark.parametrize("file", TEAMS, ids=lambda file: file.parent.name)
def test_editors_accept_every_team_here(file):
    EDITOR.validate(yaml.safe_load(file.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "text",
    [
        "agents: {分析: {description: x, max_turns: '${N}', tools: , quota: }}\nmcpServers: m.json",
        "agents: {a: {url: 'https://example.com/'}}\nhttp: {max_body: 1GB}",
        AGENT + "mcpServers: {s: {type: local, command: [a, b], autoApprove: []}}",
        AGENT + "workflows: {w: {description: x, steps: {s: {agent: a, review: self, cache: 1h}}}}",
    ],
)
def test_editors_accept_shorthands(text):
    EDITOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "name: shop",
        "agents: {a: {}}",
        "agents: {a: {description: x, modle: fast}}",
        "agents: {a: {description: x, tools: ask}}",
        AGENT + "folder: .",
        AGENT + "limits: {jobs: many}",
        AGENT + "limits: {jobs: 0}",
        AGENT + "limits: {job_timeout: soon}",
        AGENT + "planning: {match: vibes}",
        AGENT + "workflows: {w: {description: x, steps: {s: {task: Go}}}}",
    ],
)
def test_editors_mark_mistakes(text):
    assert not EDITOR.is_valid(yaml.safe_load(text))


def test_init_points_editors_at_the_schema_that_the_command_prints(tmp_path):
    assert cli("init", tmp_path).returncode == 0
    header = (tmp_path / "team.yaml").read_text(encoding="utf-8").splitlines()[0]
    written = (tmp_path / header.removeprefix("# yaml-language-server: $schema=")).read_text()
    assert json.loads(written) == json.loads(cli("schema").stdout) == team_schema()
    Draft202012Validator.check_schema(team_schema())
