import signal

import pytest

from shoal.testing import ScriptedModel
from tests.harness import Served, copy_team
from tests.postgres import Postgres

# Run in a shell's background, the tests and all their children would ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def model_server():
    with ScriptedModel(lambda request: "ok") as server:
        yield server


@pytest.fixture
def model(model_server):
    """The shared team's model, with a clean slate."""
    yield from _with_clean_slate(model_server)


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


@pytest.fixture(scope="session")
def small_server():
    with ScriptedModel(lambda request: "ok", context=8000) as server:
        yield server


@pytest.fixture
def small(small_server):
    """The studio's model with a context of 8,000 tokens."""
    yield from _with_clean_slate(small_server)


@pytest.fixture(scope="session")
def studio_env(model_urls, small_server):
    return model_urls | {"SMALL_MODEL_URL": small_server.url}


@pytest.fixture(scope="session")
def studio_server(tmp_path_factory, studio_env):
    with Served(copy_team("studio", tmp_path_factory.mktemp("shared")), env=studio_env) as served:
        yield served


@pytest.fixture
async def studio(studio_server):
    async with studio_server.connect() as client:
        yield client


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    server.start()
    yield server
    server.remove()


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.full)])
def location(request, tmp_path):
    """Where a new store can be made, once for each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "shoal.db")
    return request.getfixturevalue("postgres_url")


def _with_clean_slate(server):
    server.script = lambda request: "ok"
    server.requests.clear()
    server.rejected.clear()
    yield server
    server.verify()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"A skip counts as a failure: {report.longrepr}"
    return report
