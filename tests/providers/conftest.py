import pytest

from shoal.actors.spec.models import PROVIDERS
from shoal.testing import ScriptedModel


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def server():
    with ScriptedModel() as server:
        yield server
