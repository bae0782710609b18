"""The supervisor of a deployed team, which also remembers how the team was deployed."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from shoal.actors.supervisor.actor import SupervisorActor
from shoal.serve.site import RaySite
from shoal.serve.state_folder import StateFolder

STATE_PATIENCE_S = 30
"""For an earlier supervisor's process to end, or a command that has the store open."""


@dataclass(frozen=True)
class Deployed:
    site: RaySite
    state: StateFolder
    url: str
    token: str = field(repr=False)
    tenure: str
    temporary: bool = False
    """Started for `shoal run`, and taken down when the last of those has left."""


class Resident(SupervisorActor):
    async def __init__(self, deployed: Deployed) -> None:  # type: ignore[misc]
        self._deployed = deployed
        self._visitors: set[str] = set()
        # Held for life, so that a command on the head goes through HTTP and not to the store.
        self._holding = ExitStack()
        self._holding.enter_context(deployed.state.owned(STATE_PATIENCE_S, deployed.token))
        self._holding.enter_context(deployed.state.announced(deployed.url))
        await super().__init__(deployed.site, deployed.state.store, deployed.tenure)

    async def deployed(self) -> Deployed:
        return self._deployed

    async def arrive(self, visitor: str) -> None:
        self._visitors.add(visitor)

    async def leave(self, visitor: str) -> bool:
        """Whether the team is still wanted."""
        self._visitors.discard(visitor)
        return bool(self._visitors) or not self._deployed.temporary
