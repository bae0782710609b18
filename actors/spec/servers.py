"""The `mcpServers:` block of team.yaml."""

from pydantic import SecretStr

from shoal.actors.spec.base import Section


class ServerSpec(Section):
    command: str | None = None
    args: list[str] = []
    env: dict[str, SecretStr] = {}
    url: str | None = None
    headers: dict[str, SecretStr] = {}
    replicate: bool = False
    """Start a stdio server on each replica, instead of once for the team."""
