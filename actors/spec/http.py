"""The `http:` block of team.yaml."""

from shoal.actors.spec.base import Section


class Http(Section):
    public_url: str | None = None
    """Where callers reach the team, if that is not the address that it listens on."""
