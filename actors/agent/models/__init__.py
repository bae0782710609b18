"""Models behind one interface. A provider is one module here, named as in `use:`."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol

from shoal.actors.spec.chat import Prompt, Reply
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec


class Model(Protocol):
    async def complete(
        self, prompt: Prompt, on_delta: Callable[[str], None] | None = None
    ) -> Reply:
        """Asks once, and streams the reply's text to `on_delta` if given. Raises `ShoalError`."""

    async def close(self) -> None: ...


def open_model(spec: ModelSpec) -> Model:
    """Connects to nothing yet. The first use of a provider imports its client, which is slow."""
    if spec.provider == "local":
        raise ShoalError("A local model must be served before it is opened.", Cause.INVALID)
    model: Model = import_module(f"{__name__}.{spec.provider}").Provider(spec)
    return model
