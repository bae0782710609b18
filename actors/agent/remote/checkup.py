"""Trying a team's remote agents and peers, with no cluster running."""

from collections.abc import Awaitable

from pydantic import SecretStr

from shoal.actors.agent.remote.connection import Connection, open_http
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.team import Team


def remote_trials(team: Team) -> dict[str, Awaitable[str]]:
    """Each gives a line about what it found, or raises."""
    used = {name for agent in team.agents.values() for name in agent.delegates}
    used |= {step.agent for workflow in team.workflows.values() for step in workflow.steps.values()}
    trials: dict[str, Awaitable[str]] = {
        f"remote agent {name}": _try(name, agent.url, agent.token, set())
        for name, agent in team.agents.items()
        if agent.url
    }
    for name, peer in team.peers.items():
        wanted = {it.partition("/")[2] for it in used if it.startswith(f"{name}/")}
        trials[f"peer {name}"] = _try(name, peer.url, peer.token, wanted)
    return trials


async def _try(name: str, url: str, token: SecretStr | None, wanted: set[str]) -> str:
    async with open_http() as http:
        secret = token.get_secret_value().strip() if token else None
        connection = Connection(http, name, url, secret)
        card = await connection.card()
        try:
            await connection.look("0" * 32)  # cards are public, so this is what tries the token
        except ShoalError as error:
            if error.cause not in (Cause.NOT_FOUND, Cause.INVALID):
                raise
    offered = [skill.id for skill in card.skills]
    if missing := sorted(wanted.difference(offered)):
        raise ShoalError(f"it has no agent {', '.join(missing)}; it has {', '.join(offered)}")
    return f"{card.name} {card.version} answers, with {len(offered)} skill(s)"
