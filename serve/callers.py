"""Who is calling, and what they may do."""

from dataclasses import dataclass

from shoal.actors.spec.http import CallerQuota, Grant

NO_QUOTA = CallerQuota()


@dataclass(frozen=True)
class Caller:
    name: str
    is_operator: bool = False
    allowed: tuple[str, ...] | None = None
    """The agents and workflows that it may use; None for all."""
    quota: CallerQuota = NO_QUOTA

    @classmethod
    def granted(cls, name: str, grant: Grant, *, is_operator: bool) -> "Caller":
        allowed = None if grant.agents is None else tuple(grant.agents)
        return cls(name, is_operator, allowed, grant.quota)

    @property
    def owner(self) -> str | None:
        """Whose jobs it may see: its own, or everyone's."""
        return None if self.is_operator else self.name

    def may_use(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed


OPERATOR = Caller("operator", is_operator=True)
