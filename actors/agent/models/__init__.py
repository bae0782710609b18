"""Models behind one interface. A provider is one module here, named as in `use:`."""

import os
import re
from collections.abc import Callable
from importlib import import_module
from typing import Protocol

from shoal.actors.spec.chat import Prompt, Reply
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.models import ModelSpec

_OPENAI_ITSELF = re.compile(r"$|https://([\w-]+\.)+openai\.com(/|$)")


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
    provider, url = spec.provider, spec.base_url or os.environ.get("OPENAI_BASE_URL", "")
    if provider == "openai" and _OPENAI_ITSELF.match(url):
        provider = "openai_responses"  # Its reasoning models take no tools in chat completions.
    model: Model = import_module(f"{__name__}.{provider}").Provider(spec)
    return model
