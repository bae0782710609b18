import pytest

from shoal.testing import ScriptedModel
from tests.harness import Served, copy_team


@pytest.fixture(scope="session")
def model_server():
    with ScriptedModel(lambda request: "ok") as server:
        yield server


@pytest.fixture
def model(model_server):
    """The shared team's model, with a clean slate."""
    model_server.script = lambda request: "ok"
    model_server.requests.clear()
    yield model_server
    model_server.verify()


@pytest.fixture(scope="session")
def model_urls(model_server):
    return {"MODEL_URL": model_server.url, "ANTHROPIC_URL": model_server.anthropic_url}


@pytest.fixture(scope="session")
def shop(tmp_path_factory, model_urls):
    with Served(copy_team("shop", tmp_path_factory.mktemp("shared")), env=model_urls) as served:
        yield served


@pytest.fixture
async def team(shop):
    async with shop.connect() as client:
        yield client
