"""What is kept beside the journal about remote work, since it must be found from outside a task."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from shoal.actors.spec.queries import Query

T = TypeVar("T")

ERRANDS = "remote-errands"
CHOICES = "remote-choices"


class Asker(Protocol):
    def __call__(self, query: Query[T], /) -> Awaitable[T]: ...


@dataclass
class Errand:
    """Work that may be running elsewhere. It is kept until that work is over or canceled."""

    job: str
    task: int
    to: str
    registered_url: str | None
    remote_task: str | None = None
    context: str | None = None
    """Finds the task at a Shoal team while its id has not arrived."""


@dataclass
class Choice:
    """The lead picked an agent for a job, by this version of its card."""

    job: str
    version: str
    setback: Literal["rejected", "changed"] | None = None
    task: int = 0
    """The task that met the setback."""


def choice_key(job: str, agent: str) -> str:
    return f"{job} {agent}"
