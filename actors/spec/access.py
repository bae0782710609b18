"""Tokens, as the REST API takes and shows them."""

from typing import Self

from pydantic import model_validator

from shoal.actors.spec.base import Name, Seconds, Section
from shoal.actors.spec.http import Grant


class _Named(Grant):
    name: Name
    """The caller that its jobs belong to. A later token of the same name inherits them."""
    operator: bool = False
    """It sees every job, answers approvals and makes tokens."""


class NewToken(_Named):
    lifetime: Seconds | None = None

    @model_validator(mode="after")
    def _operator_is_unbound(self) -> Self:
        if self.operator and self.agents is not None:
            raise ValueError("an operator can make any token, so it cannot be kept to some agents")
        return self


class Token(_Named):
    created: float
    created_by: str
    expires: float | None


class Secret(Section):
    name: str
    token: str
    """Shown this once."""
    expires: float | None


class SignInCode(Section):
    code: str
    expires: float
