import pytest

from tests.local_model.hub import (
    Hub,
)


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "cache") as hub:
        yield hub


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with Hub(tmp_path_factory.mktemp("tiny") / "cache") as hub:
        return hub.prepared()
