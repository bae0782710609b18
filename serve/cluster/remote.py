"""The head node's functions, called from wherever the command line runs."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shoal.serve.cluster import head
from shoal.serve.cluster.release import Release
from shoal.serve.cluster.resident import Deployed
from shoal.serve.site import on_head


class Cluster:
    def deploy(self, release: Release, host: str, port: int) -> Deployed:
        return on_head(head.deploy, release, (host, port))

    def down(self, name: str) -> None:
        on_head(head.down, name)

    def statuses(self) -> list[head.TeamStatus]:
        return on_head(head.statuses)

    @contextmanager
    def visiting(self, name: str, release: Callable[[], Release]) -> Iterator[Deployed]:
        """The deployed team of this name, or else one that is deployed for the while."""
        visitor = uuid.uuid4().hex
        try:
            found = on_head(head.join, name, visitor)
            yield found or on_head(head.deploy, release(), None, visitor)
        finally:
            on_head(head.leave, name, visitor)
