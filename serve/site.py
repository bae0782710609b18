"""How the actors of one team find each other on Ray."""

import contextlib
import gc
import inspect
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
from ray import cloudpickle
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from shoal.actors.agent.models import Model
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.link import Batch, Link, SessionLost
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import digest
from shoal.serve import logs

if TYPE_CHECKING:
    from shoal.actors.agent.mcp.servers import McpServers

T = TypeVar("T")

BEAT_S = 0.5
GC_THRESHOLD = 50_000
"""Allocations between collections. Live work is many small objects, and few are garbage."""
MAX_OPEN_CALLS = 100_000
PIECE_BYTES = 2**16
"""Ray keeps an argument over 100 KB in its object store, where a restart may no longer find it."""
MAX_ARGUMENT_BYTES = 9 * 2**20
"""Ray does the same with all that passes 10 MiB in one call."""
ON_HEAD = {"node:__internal_head__": 0.001}
"""The one node that no autoscaler removes, so it keeps whatever is kept in files."""


def in_serve(name: str) -> str:
    """Serve puts the names of applications and deployments in metrics, which take only ASCII."""
    return name if name.isascii() else f"xn--{name.encode('punycode').decode()}"


def namespace_of(team: str) -> str:
    return f"shoal-{team}"


def named_actors() -> list[tuple[str, str]]:
    """The namespace and name of each that is not dead."""
    actors: Any = ray.util.list_named_actors(all_namespaces=True)
    return [(it["namespace"], it["name"]) for it in actors]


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
        mark = _mark(ray.get_runtime_context().get_actor_name())
        peer = f"{role}@{socket.gethostname()}:{os.getpid()}:{mark}"
        line = _Line(self, peer)
        threading.Thread(target=line.beat_forever, name="shoal-lease", daemon=True).start()
        return Link(peer, line.exchange)

    def departed(self, peers: list[str]) -> list[str]:
        """Serve gives each replica a name of its own, which Ray frees when the replica dies."""
        alive = {_mark(name) for _, name in named_actors()}
        return [peer for peer in peers if peer.rpartition(":")[2] not in alive]

    def supervisor(self) -> Any:
        return ray.get_actor("supervisor", self.namespace)

    def start(self, actor: type, name: str, *arguments: object) -> Any:
        """The team's one actor of this name, started by whoever needs it first."""
        options: dict[str, Any] = {"name": name, "namespace": self.namespace, "num_cpus": 0}
        options |= {"lifetime": "detached", "get_if_exists": True, "max_restarts": -1}
        options |= {"max_concurrency": MAX_OPEN_CALLS, "resources": ON_HEAD}
        remote: Any = ray.remote(_taking_pieces(actor))
        return remote.options(**options).remote(*_pieces(arguments))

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


def _mark(actor_name: str | None) -> str:
    return digest(actor_name)[:8]


def _pieces(arguments: object) -> list[bytes]:
    whole: bytes = cloudpickle.dumps(arguments)
    if len(whole) > MAX_ARGUMENT_BYTES:
        message = f"The team and its variables take over {MAX_ARGUMENT_BYTES >> 20} MiB."
        raise ShoalError(f"{message} Move long text into skills.", Cause.INVALID)
    return [whole[start : start + PIECE_BYTES] for start in range(0, len(whole), PIECE_BYTES)]


def _taking_pieces(actor: Any) -> type:
    async def begin(self: object, *pieces: bytes) -> None:
        begun = actor.__init__(self, *cloudpickle.loads(b"".join(pieces)))
        if inspect.isawaitable(begun):
            await begun

    return type(actor.__name__, (actor,), {"__init__": begin})


def _read(file: Path) -> bytes:
    return file.read_bytes()


class _Line:
    def __init__(self, site: RaySite, peer: str) -> None:
        self._site = site
        self._peer = peer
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
        while True:
            with contextlib.suppress(ValueError, RayError):
                try:
                    ray.get(self._supervisor.beat.remote(self._peer))
                except ActorDiedError:  # an update has replaced it
                    self._supervisor = self._site.supervisor()
            time.sleep(BEAT_S)
