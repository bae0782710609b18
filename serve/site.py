"""How the actors of one team find each other on Ray."""

import logging
import os
import socket
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

from shoal.actors.agent.models import Model
from shoal.actors.spec.link import Batch, Link, SessionLost
from shoal.actors.spec.team import Team

if TYPE_CHECKING:
    from shoal.actors.agent.mcp.servers import McpServers

BEAT_S = 0.5
LOG_FORMAT = "%(asctime)s %(levelname)s {role} %(message)s"


@dataclass(frozen=True)
class RaySite:
    team: Team
    environment: dict[str, str] = field(repr=False)
    """Variables that every actor takes on."""
    log: Path | None = None
    """Where all actors log, on a single machine."""

    @property
    def namespace(self) -> str:
        return f"shoal-{self.team.name}"

    def enter(self, role: str) -> None:
        os.environ.update(self.environment)
        if self.log:
            handler = logging.FileHandler(self.log, encoding="utf-8", delay=True)
            handler.setFormatter(logging.Formatter(LOG_FORMAT.format(role=role)))
            logging.getLogger("shoal").addHandler(handler)

    def join(self, role: str) -> Link:
        self.enter(role)
        peer = f"{role}@{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        line = _Line(self, peer, ray.get_runtime_context().current_actor)
        threading.Thread(target=line.beat_forever, name="shoal-lease", daemon=True).start()
        return Link(peer, line.exchange)

    def supervisor(self) -> Any:
        return ray.get_actor("supervisor", self.namespace)

    def shared(self, actor: type, name: str, *arguments: object) -> Any:
        """The team's one actor of this name, started by whoever needs it first."""
        options: dict[str, Any] = {"name": name, "namespace": self.namespace, "num_cpus": 0}
        options |= {"lifetime": "detached", "get_if_exists": True, "max_restarts": -1}
        remote: Any = ray.remote(actor)
        return remote.options(**options, max_concurrency=100_000).remote(self, *arguments)

    def shared_servers(self) -> "McpServers":
        from shoal.serve.shared_servers import SharedServers

        return cast("McpServers", SharedServers(self))

    def local_model(self, name: str) -> Model:
        from shoal.serve.shared_model import SharedModel

        return SharedModel(self, self.team.models[name])


class _Line:
    def __init__(self, site: RaySite, peer: str, own_handle: Any) -> None:
        self._site = site
        self._peer = peer
        self._own_handle = own_handle
        self._supervisor = site.supervisor()

    async def exchange(self, peer: str, session: str, messages: list[Any], opening: bool) -> Batch:
        try:
            batch: Batch = await self._supervisor.exchange.remote(peer, session, messages, opening)
        except RayTaskError as error:
            raise error.cause from None
        except RayError as error:
            raise SessionLost from error
        return batch

    def beat_forever(self) -> None:
        """On a thread, so that a function that blocks the event loop does not cost the lease."""
        known = False
        while True:
            try:
                handle = None if known else self._own_handle
                known = ray.get(self._supervisor.beat.remote(self._peer, handle))
            except RayError:
                known = False
            time.sleep(BEAT_S)
