import pytest

from tests.harness import Served, copy_team
from tests.mcp.opening import HERE, TOKEN, listening


@pytest.fixture(scope="module")
async def web(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    async with listening(folder, TOKEN=TOKEN) as port:
        yield folder, f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
async def shed(tmp_path_factory, model_urls):
    folder = copy_team("toolshed", tmp_path_factory.mktemp("mcp"))
    async with listening(tmp_path_factory.mktemp("web"), TOKEN="token-of-the-web") as port:
        env = {
            "SERVERS": str(HERE / "servers"),
            "NODE_BIN": str(HERE / "node/node_modules/.bin"),
            "WEB_URL": f"http://127.0.0.1:{port}/mcp",
            "MEMORY": str(folder / "memory.jsonl"),
        }
        with Served(folder, env=model_urls | env) as served:
            yield served


@pytest.fixture
async def team(shed):
    async with shed.connect() as client:
        yield client
