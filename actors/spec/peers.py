"""Agents outside the team: `url:` agents, and those of peers and of the registry."""

from pydantic import SecretStr

from shoal.actors.spec.base import Section

REMOTE = "shoal.remote"
"""The built-in agent that stands in for every name of the form `peer/agent`."""


def post_of(name: str) -> str:
    """The member of the staff who runs the tasks that go to this name."""
    return REMOTE if "/" in name else name


class Peer(Section):
    url: str
    token: SecretStr | None = None
