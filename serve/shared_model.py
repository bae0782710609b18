"""A local model is loaded once for the team, and replicas reach it over HTTP."""

import asyncio
from collections.abc import Callable

import ray
from pydantic import SecretStr
from ray.exceptions import RayError, RayTaskError

from shoal.actors.agent.models import Model, local, open_model
from shoal.actors.spec.chat import Prompt, Reply
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, ShoalError
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.values import digest
from shoal.serve.site import RaySite


def host_name(spec: ModelSpec) -> str:
    """The same across updates of the team, which so need not load the model again."""
    return f"model-{digest([spec.use, spec.context_tokens])}"


class ModelHost:
    """A Ray actor."""

    def __init__(self, site: RaySite, spec: ModelSpec) -> None:
        site.enter("model")
        self._site = site
        self._spec = spec
        self._server: local.LocalServer | None = None

    async def endpoint(self) -> tuple[str, str]:
        """The server's URL and key. Blocks on purpose: callers queue up behind the one load."""
        if self._server is None:
            weights = local.prepare(self._spec, self._site.team.folder)
            self._server = local.LocalServer(weights, self._spec, ray.util.get_node_ip_address())
        return self._server.url, self._server.api_key


class SharedModel:
    def __init__(self, site: RaySite, spec: ModelSpec) -> None:
        self._spec = spec
        self.host = site.start(ModelHost, host_name(spec), site, spec)
        self._client: Model | None = None
        self._endpoint: tuple[str, str] | None = None
        self._suspect = True
        self._connecting = asyncio.Lock()

    async def complete(
        self, prompt: Prompt, on_delta: Callable[[str], None] | None = None
    ) -> Reply:
        client = await self._connect()
        try:
            return await client.complete(prompt, on_delta)
        except ShoalError as error:
            self._suspect |= error.cause in INFRASTRUCTURE  # a restarted host has a new port
            raise

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _connect(self) -> Model:
        async with self._connecting:
            if self._suspect and (endpoint := await self._locate()) != self._endpoint:
                await self.close()
                self._endpoint = url, key = endpoint
                served = {"use": "openai:local", "base_url": url, "api_key": SecretStr(key)}
                served["max_tokens"] = self._spec.reply_tokens
                self._client = open_model(self._spec.model_copy(update=served))
            self._suspect = False
        assert self._client
        return self._client

    async def _locate(self) -> tuple[str, str]:
        try:
            endpoint: tuple[str, str] = await self.host.endpoint.remote()
        except RayTaskError as error:
            raise error.cause from None
        except RayError:
            raise ShoalError("The local model's process was lost.", Cause.UNAVAILABLE) from None
        return endpoint
