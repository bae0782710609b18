"""How many replicas an agent has, and where they run."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from shoal.actors.spec.base import Seconds, Section

RAY_NAMES = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}


def _divisible(amount: float) -> float:
    if 0 < amount < 0.0001 or (amount > 1 and not amount.is_integer()):
        raise ValueError("Ray takes a whole number, or a fraction from 0.0001 to 1")
    return amount


Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), AfterValidator(_divisible)]


class Replicas(Section):
    min: NonNegativeInt = 1
    max: PositiveInt | None = None
    """By default the same as `min`, or 1."""
    slots: PositiveInt = 200
    """Tasks at once on one replica."""
    idle: Seconds = 30
    """How long a replica is not needed before it is removed."""

    @property
    def most(self) -> int:
        return self.max or self.min or 1


class Resources(Section):
    cpu: Amount = 0
    gpu: Amount = 0
    memory: ByteSize = ByteSize(0)
    """Bytes, or a size such as 512MiB or 2GB."""
    custom: dict[Annotated[str, StringConstraints(min_length=1)], Amount] = {}
    """Resources that nodes declare with `ray start --resources`."""

    @field_validator("custom")
    @classmethod
    def _not_built_in(cls, custom: dict[str, float]) -> dict[str, float]:
        if taken := [name for name in custom if name.lower() in RAY_NAMES]:
            raise ValueError(f"write `{taken[0].lower()}` directly under `resources`")
        return custom

    @property
    def amounts(self) -> dict[str, float]:
        """What one replica reserves, under Ray's names."""
        wanted = {name: getattr(self, key) for key, name in RAY_NAMES.items()} | self.custom
        return {name: amount for name, amount in wanted.items() if amount}
