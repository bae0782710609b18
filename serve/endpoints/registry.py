"""The registry: every agent that the team can use, and registration at run time."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from pydantic import Field

from shoal.actors.agent.remote.directory import Directory, Entry
from shoal.actors.agent.remote.recall import Recall
from shoal.actors.agent.remote.records import ERRANDS
from shoal.actors.spec.base import Name, Seconds, Section
from shoal.actors.spec.peers import REGISTRY, AgentUrl
from shoal.actors.spec.queries import AgentLoad, GetLoad, GetRecords
from shoal.actors.spec.values import Json
from shoal.serve.dependencies import Anyone, Operator, Via
from shoal.serve.gateway import Gateway

Kind = Literal["agent", "workflow", "remote", "peer", "registered"]


class Registration(Section):
    url: Annotated[AgentUrl, Field(max_length=2000)]
    ttl: Annotated[Seconds, Field(le=86400)] = 60
    """How long it counts as alive after each heartbeat."""


class Heartbeat(Section):
    load: float | None = Field(default=None, ge=0, le=1)
    """How busy it is. Among equally able agents, the least busy gets the work."""


class Listing(Section):
    name: str
    kind: Kind
    description: str
    version: str
    tags: list[str]
    input: Json = None
    """The JSON Schema of its input, if it has one."""
    healthy: bool
    problem: str | None = None
    """Like the three below, it is shown only to operators."""
    running: int | None = None
    """This team's tasks that it has now."""
    backlog: int | None = None
    reported_load: float | None = None


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    gateway: Gateway = app.state.gateway
    directory = _directory_of(app)
    recalling = asyncio.create_task(Recall(directory, gateway.ask).run())
    try:
        yield
    finally:
        recalling.cancel()
        await directory.close()


async def _directory(request: Request) -> Directory:
    return _directory_of(request.app)


def _directory_of(app: FastAPI) -> Directory:
    """Made at first use, since an app that is not served has no lifespan."""
    if not hasattr(app.state, "directory"):
        app.state.directory = Directory(app.state.gateway.team, app.state.gateway.ask)
    directory: Directory = app.state.directory
    return directory


Known = Annotated[Directory, Depends(_directory)]
router = APIRouter(prefix="/api/registry", lifespan=_lifespan)


@router.get("")
async def list_agents(
    gateway: Via,
    directory: Known,
    caller: Anyone,
    q: Annotated[str, Query(max_length=2000)] = "",
    healthy: bool | None = None,
) -> list[Listing]:
    """Those that the caller may use. With `q`, those that share words with it, the best first."""
    team = gateway.team
    outside, loads, errands = await asyncio.gather(
        directory.entries(), gateway.ask(GetLoad()), gateway.ask(GetRecords(ERRANDS))
    )
    entries = {
        name: Entry(name, it.description, team.version, input=it.input)
        for name, it in team.offerings.items()
    }
    entries |= {entry.name: entry for entry in outside}
    sent = Counter(record.value["to"] for record in errands)
    listings = {
        name: _listing(entry, _kind(gateway, name), loads.get(name), sent[name])
        for name, entry in entries.items()
        if caller.may_use(name)
    }
    names = await asyncio.to_thread(_search, listings, q) if q.strip() else list(listings)
    hidden = dict.fromkeys(("problem", "running", "backlog", "reported_load"))
    found = [listings[name] for name in names if healthy in (None, listings[name].healthy)]
    return found if caller.is_operator else [it.model_copy(update=hidden) for it in found]


@router.put("/{name}")
async def register(name: Name, wanted: Registration, directory: Known, _: Operator) -> Entry:
    """Reads the agent's card, and offers it as `registry/NAME`."""
    return await directory.register(f"{REGISTRY}/{name}", wanted.url, wanted.ttl)


@router.post("/{name}/heartbeat")
async def heartbeat(
    name: Name, directory: Known, _: Operator, beat: Heartbeat | None = None
) -> Entry:
    """Keeps the registration alive, and reads the card again."""
    return await directory.heartbeat(f"{REGISTRY}/{name}", beat.load if beat else None)


@router.delete("/{name}", status_code=204)
async def deregister(name: Name, directory: Known, _: Operator) -> None:
    """It gets no new work. What it has is followed to the end."""
    await directory.deregister(f"{REGISTRY}/{name}")


def _kind(gateway: Gateway, name: str) -> Kind:
    if "/" in name:
        return "registered" if name.startswith(f"{REGISTRY}/") else "peer"
    if agent := gateway.team.agents.get(name):
        return "remote" if agent.url else "agent"
    return "workflow"


def _listing(entry: Entry, kind: Kind, load: AgentLoad | None, sent: int) -> Listing:
    tripped = "Its recent tasks met outages." if load and load.breaker_open else None
    problem = entry.problem or tripped
    return Listing(
        name=entry.name,
        kind=kind,
        description=entry.description,
        version=entry.version,
        tags=entry.tags,
        input=entry.input,
        healthy=problem is None,
        problem=problem,
        running=load.running if load else None if kind == "workflow" else sent,
        backlog=load.backlog if load else None,
        reported_load=entry.reported_load,
    )


def _search(listings: dict[str, Listing], query: str) -> list[str]:
    from shoal.skills.matching import Matcher

    texts = {name: " ".join([it.description, *it.tags]) for name, it in listings.items()}
    return [match.name for match in Matcher(texts, "words").rank(query, len(texts))]
