"""The `models:` block of team.yaml."""

import os
import pkgutil
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveInt, SecretStr, model_validator

from shoal.actors.spec.base import Seconds, Section
from shoal.actors.spec.chat import Usage
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

_MODULES = pkgutil.iter_modules([str(Path(__file__).parents[1] / "agent" / "models")])
PROVIDERS = tuple(module.name for module in _MODULES if not module.ispkg)
_CAPS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}


class ModelLimits(Section):
    concurrent: PositiveInt | None = None
    requests_per_minute: PositiveInt | None = None
    tokens_per_minute: PositiveInt | None = None

    @property
    def metered(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)


class Price(Section):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    """For input read from the provider's cache; by default, as `input`."""


class Timeouts(Section):
    connect: Seconds = 10
    silence: Seconds = 300
    """Before a reply starts, or inside a streamed one."""
    total: Seconds = 900
    """For a whole reply."""


class ModelSpec(Section):
    use: str
    """`local`, `local:FILE.gguf`, `openai:NAME` or `anthropic:NAME`."""
    base_url: str | None = Field(default=None, min_length=1)
    """Never empty: a blank variable would send the prompts and the key to the provider."""
    api_key: SecretStr | None = None
    context: PositiveInt | None = None
    """Tokens that the model can hold, prompt and reply together."""
    max_tokens: PositiveInt | None = None
    """Per reply."""
    options: dict[str, Json] = {}
    """More fields for each request's body, such as `temperature`."""
    timeouts: Timeouts = Timeouts()
    limits: ModelLimits = ModelLimits()
    price: Price | None = None
    fallback: str | None = None
    """The model that takes over when this one is down."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        return {"use": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.use != "local" and not (self.name and self.provider in ("local", *PROVIDERS)):
            named = ", ".join(f"{provider}:NAME" for provider in PROVIDERS)
            raise ValueError(f"'{self.use}' is not a model; write local, local:FILE.gguf, {named}")
        for cap in _CAPS & self.options.keys():  # Budgets would reserve for another figure.
            raise ValueError(f"leave {cap} out of `options`, and write `max_tokens` beside `use`")
        return self

    @property
    def provider(self) -> str:
        return self.use.partition(":")[0]

    @property
    def vendor(self) -> str:
        """Whose key it takes: `openai` for `openai_responses`."""
        return self.provider.partition("_")[0]

    @property
    def name(self) -> str:
        return self.use.partition(":")[2]

    @property
    def effective_limits(self) -> ModelLimits:
        # A local server takes one call at a time; the others wait best in the scheduler's queue.
        if self.provider == "local" and self.limits.concurrent is None:
            return self.limits.model_copy(update={"concurrent": 1})
        return self.limits

    @property
    def context_tokens(self) -> int:
        return self.context or (8192 if self.provider == "local" else 128_000)

    @property
    def reply_tokens(self) -> int:
        return self.max_tokens or min(4096, self.context_tokens // 8)

    def find_key(self) -> str:
        """The environment's key is for the provider's own service, never for a `base_url`."""
        variable = f"{self.vendor.upper()}_API_KEY"
        key = self.api_key.get_secret_value().strip() if self.api_key else ""
        if not key and not self.base_url:
            key = os.environ.get(variable, "").strip()
            if not key:
                advice = f"needs a key: set {variable}, or `api_key` in team.yaml"
                raise ShoalError(f"The model {self.use} {advice}.", Cause.INVALID)
        if not (key.isascii() and key.isprintable()):
            problem = "holds a character that no key has; copy it again"
            raise ShoalError(f"The key for {self.use} {problem}.", Cause.INVALID)
        return key

    def priced(self, usage: Usage) -> Usage:
        if self.price is None:
            return usage
        # Anthropic and OpenAI charge more for what they write to a cache, so a reserve assumes it.
        may_write = self.provider != "openai" or not self.base_url
        read, written = usage.cache or (0, usage.input_tokens * may_write)
        surcharge = 1 if self.options.get("cache_control", {}).get("ttl") == "1h" else 0.25
        price = self.price
        cost = (
            (usage.input_tokens - read + written * surcharge) * price.input
            + read * (price.input if price.cached_input is None else price.cached_input)
            + usage.output_tokens * price.output
        )
        return Usage(usage.input_tokens, usage.output_tokens, cost / 1e6)
