"""The `local` model: prepared once, then served from this process over the OpenAI protocol."""

from shoal.actors.agent.models.local.server import LocalServer
from shoal.actors.agent.models.local.weights import prepare

__all__ = ["LocalServer", "prepare"]
