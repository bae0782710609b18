"""How many replicas an agent has, and where they run."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from shoal.actors.spec.base import Section


class Replicas(Section):
    min: NonNegativeInt = 1
    max: PositiveInt | None = None
    """By default the same as `min`, or 1."""
    slots: PositiveInt = 200
    """Tasks at once on one replica."""

    @property
    def most(self) -> int:
        return self.max or self.min or 1


class Resources(Section):
    cpu: NonNegativeFloat = 0
    gpu: NonNegativeFloat = 0
