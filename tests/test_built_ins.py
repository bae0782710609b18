"""The built-in tools, and the job's files that they reach."""

import json
from types import SimpleNamespace

import pytest

from shoal.actors.agent.builtins import built_in_tools
from shoal.actors.agent.job_files import check_writable
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.team import BUILT_IN_TOOLS, Agent
from tests.harness import outcome


def kit_with(**grants):
    return SimpleNamespace(name="a", agent=Agent(description="A.", **grants))


async def tools(studio, *calls, files=None):
    return await outcome(studio, "tools", to="clerk", input=list(calls), files=files or {})


def test_each_module_gives_the_tool_that_its_path_names():
    assert {"ask", "files.read"} < set(BUILT_IN_TOOLS)
    assert [tool.name for tool in built_in_tools(kit_with(tools=["*"]))] == BUILT_IN_TOOLS
    assert built_in_tools(kit_with()) == []


@pytest.mark.parametrize("folder", ["src", "src/", "/src", "./src"])
def test_a_folder_under_writes_may_be_spelled_in_any_way(folder):
    run = SimpleNamespace(kit=kit_with(writes=[folder]))
    check_writable(run, "src/a.py")
    with pytest.raises(ShoalError, match="may write only under"):
        check_writable(run, "src2/a.py")


async def test_grep_finds_every_match_in_a_long_line_at_its_offset(studio):
    line = json.dumps([f"{'ß' * 300} Needle {n}" for n in range(3)], ensure_ascii=False)
    text = f"needle, needle\nhay\n{line}"
    grep = ["files.grep", {"text": "needle", "glob": "./*.txt"}]
    [found] = (await tools(studio, grep, files={"a.txt": text.encode()})).output
    places = [it.removeprefix("a.txt@").split(": ") for it in found.splitlines()]
    assert places[0] == ["0", "needle, needle"] and len(places) == 4
    for number, (offset, excerpt) in enumerate(places[1:]):
        assert f"Needle {number}" in excerpt and text.startswith(excerpt, int(offset))


async def test_a_file_is_not_written_inside_another(studio):
    writes = [["files.write", {"path": it, "text": ""}] for it in ("reports/", "reports/a.txt")]
    assert "reports is a file" in (await tools(studio, *writes)).error.message


async def test_a_file_is_not_written_over_a_folder(studio):
    paths = "reports/ab/c.txt", "reports/a", "reports/ab"
    writes = [["files.write", {"path": it, "text": ""}] for it in paths]
    assert "reports/ab is a folder" in (await tools(studio, *writes)).error.message


async def test_an_edit_leaves_a_binary_file_alone(studio):
    edit = ["files.edit", {"path": "reports/a", "old": "", "new": "text"}]
    read = ["files.read", {"path": "reports/a"}]
    done = await tools(studio, read, edit, files={"reports/a": b"\xff"})
    assert "is not text" in done.error.message
