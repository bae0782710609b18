import json
import socket

import pytest

from tests.harness import cli
from tests.mcp.opening import HERE, TOKEN, VETERAN, listening

PUPPET = {"command": "python", "args": [str(HERE / "servers/puppet.py")]}


def write_team(folder, servers, tools=()):
    (folder / "steps.py").write_text("def run(task): ...")
    agents = {"a": {"description": "A.", "run": "steps:run", "tools": list(tools)}}
    team = {"mcpServers": servers, "agents": agents, "planning": {"match": "words"}}
    (folder / "team.yaml").write_text(json.dumps(team))
    return folder


@pytest.mark.full
async def test_check_names_each_cause_and_its_cure(tmp_path):
    async with listening(tmp_path, TOKEN=TOKEN) as port:
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            url, nowhere = (f"http://127.0.0.1:{it}/mcp" for it in (port, unused.getsockname()[1]))
            bearer = {"Authorization": f"Bearer {TOKEN}"}
            cases = {
                "absent": ({"command": "no-such-server"}, "command not found", "Install it"),
                "closed": ({"url": nowhere}, "connection refused", "Start the server"),
                "mixed": (
                    {"url": url, "type": "sse", "headers": bearer},
                    "transport",
                    "type: http",
                ),
                "locked": ({"url": url}, "authentication failed", "`headers`"),
                "ancient": (VETERAN | {"args": [VETERAN["args"][0], "1999"]}, "mismatch", "Update"),
                "bare": (PUPPET | {"env": {"EMPTY": 1}}, "no tools", "Check its `args`"),
                "broken": ({"command": "python", "args": ["-c", "import zzz"]}, "stderr", "'zzz'"),
                "shelved": (PUPPET | {"disabled": True}, "disabled", "Remove"),
                "typo": (PUPPET, "matches nothing", "Nearest: typo.give"),
            }
            servers = {name: entry for name, (entry, *_) in cases.items()}
            servers |= {"fine": PUPPET, "spare": PUPPET | {"disabled": True}}
            checked = cli("check", write_team(tmp_path, servers, ["shelved.*", "typo.giv"]))
    assert checked.returncode == 1
    reports = checked.stdout.replace("\nok  ", "\nFAIL").split("\nFAIL  ")
    for name, (_, cause, cure) in cases.items():
        assert f"FAIL  MCP server {name}:" in checked.stdout
        [report] = [it for it in reports if it.startswith(f"MCP server {name}:")]
        assert cause in report and cure in report
    assert "ok    MCP server fine: 2 tool(s)" in checked.stdout
    assert "ok    MCP server spare: disabled" in checked.stdout


def test_check_names_an_unset_variable(tmp_path):
    checked = cli("check", write_team(tmp_path, {"s": PUPPET | {"env": {"K": "${NOT_SET_KEY}"}}}))
    assert checked.returncode == 1 and "NOT_SET_KEY" in checked.stderr


def test_tools_are_listed_although_a_server_fails(tmp_path):
    write_team(tmp_path, {"s": PUPPET, "absent": {"command": "no-such-server"}}, ["s.give"])
    listed = cli("tools", tmp_path)
    assert listed.stdout.splitlines() == ["s.relist  (not granted)", "s.give  (a)"]
    assert listed.returncode == 1 and "command not found" in listed.stderr


def test_a_tool_is_called_by_hand_and_its_question_answered(tmp_path):
    (tmp_path / "typed").write_text("4A\r\n")
    with (tmp_path / "typed").open() as typed:
        team = write_team(tmp_path, {"s": VETERAN})
        called = cli("tools", team, "s.book", "--call", "{}", stdin=typed)
    assert called.stdout == "Booked 4A\n" and "Which seat?" in called.stderr
