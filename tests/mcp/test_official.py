import subprocess

import pytest

from shoal.actors.spec.chat import Image
from shoal.actors.spec.failure import Cause
from tests.mcp.opening import (
    HERE,
    accepting,
    failure,
    opened,
    value,
)


def from_npm(name):
    return str(HERE / f"node/node_modules/.bin/mcp-server-{name}")


@pytest.mark.full
async def test_official_filesystem(tmp_path):
    async with opened(tmp_path, command=from_npm("filesystem"), args=["."]) as servers:
        path = str(tmp_path / "a.png")
        await value(servers, "write_file", path=path, content="png")
        assert await value(servers, "read_text_file", path=path) == {"content": "png"}
        picture = await servers.call_tool("s", "read_media_file", {"path": path})
        assert (picture.value, picture.images) == ("", [Image("image/png", "cG5n")])
        await failure(value(servers, "read_text_file", path=path + "x"), Cause.FAILED)


@pytest.mark.full
async def test_official_memory(tmp_path):
    env = {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    entity = {"name": "Shoal", "entityType": "project", "observations": ["swims"]}
    async with opened(tmp_path, command=from_npm("memory"), env=env) as servers:
        await value(servers, "create_entities", entities=[entity])
        assert (await value(servers, "read_graph"))["entities"] == [entity]


@pytest.mark.full
async def test_official_everything(tmp_path):
    async with opened(tmp_path, command=from_npm("everything")) as servers:
        assert "3" in await value(servers, "get-sum", a=1, b=2)
        assert (await servers.call_tool("s", "get-tiny-image", {})).images
        resources = await servers.list_resources("s")
        assert resources[-1].is_template
        assert (await servers.read_resource("s", resources[0].uri)).value
        prompts = await servers.list_prompts("s")
        assert (await servers.get_prompt("s", prompts[0].name)).value[0]["text"]
        tool = "trigger-elicitation-request"
        asked = await servers.call_tool("s", tool, {})
        done = await servers.call_tool("s", tool, {}, answers=accepting(asked, name="Shoal"))
        assert "Shoal" in done.value


@pytest.mark.full
async def test_official_git_and_time(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    async with opened(tmp_path, command="mcp-server-git") as servers:
        assert "new.txt" in await value(servers, "git_status", repo_path=str(tmp_path))
    async with opened(tmp_path, command="mcp-server-time") as servers:
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        converted = await value(servers, "convert_time", time="01:00", **zones)
        assert "T10:00" in converted["target"]["datetime"]
