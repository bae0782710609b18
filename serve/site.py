"""How the actors of one team find each other on Ray."""

import contextlib
import gc
import os
import pickle
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from shoal.actors.agent.models import Model
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.link import Batch, Link, SessionLost
from shoal.actors.spec.team import Team
from shoal.serve import logs

if TYPE_CHECKING:
    from shoal.actors.agent.mcp.servers import McpServers

T = TypeVar("T")

BEAT_S = 0.5
GC_THRESHOLD = 50_000
"""Allocations between collections. Live work is many small objects, and few are garbage."""
MAX_OPEN_CALLS = 100_000
ON_HEAD = {"node:__internal_head__": 0.001}
"""The one node that no autoscaler removes, so it keeps whatever is kept in files."""


def in_serve(name: str) -> str:
    """Serve puts the names of applications and deployments in metrics, which take only ASCII."""
    return name if name.isascii() else f"xn--{name.encode('punycode').decode()}"


def namespace_of(team: str) -> str:
    return f"shoal-{team}"


def on_head(function: Callable[..., T], *arguments: object) -> T:
    task: Any = ray.remote(function)
    options = {"num_cpus": 0, "resources": ON_HEAD, "max_retries": 0}
    try:
        result: T = ray.get(task.options(**options).remote(*arguments))
    except RayTaskError as error:
        if isinstance(error.cause, ShoalError):
            raise error.cause from None
        raise
    return result


@dataclass(frozen=True)
class RaySite:
    team: Team = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    """Variables that every actor takes on. Ray would show them if they were its `env_vars`."""
    log: Path | None = None
    """Where all actors log, on a single machine."""
    files: str | None = None
    """On a cluster, the fingerprint of the bundle that belongs in the team's folder."""
    release: str = field(default_factory=lambda: uuid.uuid4().hex[:8], compare=False)
    """Tells the actors of an update from those that it replaces."""

    @property
    def namespace(self) -> str:
        return namespace_of(self.team.name)

    def enter(self, role: str) -> None:
        gc.set_threshold(GC_THRESHOLD)
        os.environ.update(self.environment)
        if self.files:
            self._move_in(self.files)
        logs.capture(role, self.log, self.team.folder)

    def join(self, role: str) -> Link:
        self.enter(role)
        peer = f"{role}@{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        line = _Line(self, peer, ray.get_runtime_context().current_actor)
        threading.Thread(target=line.beat_forever, name="shoal-lease", daemon=True).start()
        return Link(peer, line.exchange)

    def supervisor(self) -> Any:
        return ray.get_actor("supervisor", self.namespace)

    def start(self, actor: type, name: str, *arguments: object) -> Any:
        """The team's one actor of this name, started by whoever needs it first."""
        options: dict[str, Any] = {"name": name, "namespace": self.namespace, "num_cpus": 0}
        options |= {"lifetime": "detached", "get_if_exists": True, "max_restarts": -1}
        options |= {"max_concurrency": MAX_OPEN_CALLS, "resources": ON_HEAD}
        remote: Any = ray.remote(actor)
        return remote.options(**options).remote(*arguments)

    def shared(self, actor: type, name: str, *arguments: object) -> Any:
        """One actor for the team, which is given the site, and which an update replaces."""
        return self.start(actor, f"{name}@{self.release}", self, *arguments)

    def shared_servers(self) -> "McpServers":
        from shoal.serve.shared_servers import SharedServers

        return cast("McpServers", SharedServers(self))

    def local_model(self, name: str) -> Model:
        from shoal.serve.shared_model import SharedModel

        return SharedModel(self, self.team.models[name])

    def _move_in(self, files: str) -> None:
        from shoal.serve.cluster import bundle

        folder = self.team.folder
        bundle.unpack(folder, files, lambda: on_head(_read, bundle.kept_beside(folder)))
        os.chdir(folder)
        # Ray passes on the deploying process's own folder, whose modules would be found first.
        sys.path[:] = [it for it in sys.path if not any(Path(it).glob("team.y*ml"))]


def _read(file: Path) -> bytes:
    return file.read_bytes()


class _Line:
    def __init__(self, site: RaySite, peer: str, own_handle: Any) -> None:
        self._site = site
        self._peer = peer
        self._own_handle = own_handle
        self._supervisor = site.supervisor()

    async def exchange(self, peer: str, session: str, messages: list[Any], opening: bool) -> Batch:
        release = self._site.release if opening else None
        parcel = pickle.dumps((peer, session, messages, release))
        try:
            batch: Batch = pickle.loads(await self._supervisor.exchange.remote(parcel))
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
            except ActorDiedError:  # an update has replaced it
                known = False
                with contextlib.suppress(ValueError, RayError):
                    self._supervisor = self._site.supervisor()
            except RayError:
                known = False
            time.sleep(BEAT_S)
