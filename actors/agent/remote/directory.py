"""Who is out there: the cards of `url:` agents, of peers' agents and of registered agents."""

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pydantic import SecretStr

from shoal.actors.agent.remote.records import Asker
from shoal.actors.agent.run import Kit
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.peers import REGISTRY, SCHEMAS, is_outside_name
from shoal.actors.spec.queries import GetRecords, PutRecord, Record
from shoal.actors.spec.schemas import schema_mistake
from shoal.actors.spec.team import UNDESCRIBED, Team
from shoal.actors.spec.values import Json, digest, plain

if TYPE_CHECKING:
    import httpx2
    from a2a.types import AgentCard, AgentSkill

    from shoal.actors.agent.remote.connection import Connection

SCOPE = "registry"
MAX_REGISTERED = 1000
MAX_DESCRIPTION_CHARS = 2000
MAX_TAGS = 50


@dataclass
class Entry:
    name: str
    description: str
    version: str
    """Changes when what the card promises does."""
    tags: list[str] = field(default_factory=list)
    input: Json = None
    """A JSON Schema, if its card has one."""
    problem: str | None = None
    """Why it cannot take work now."""
    reported_load: float | None = None


@dataclass
class Registration:
    url: str
    ttl: float
    expires: float
    entry: Entry

    @classmethod
    def of(cls, record: Record) -> "Registration":
        return cls(**record.value | {"entry": Entry(**record.value["entry"])})

    @property
    def present_entry(self) -> Entry:
        if time.time() < self.expires:
            return self.entry
        return replace(self.entry, problem=f"{self.entry.name} has stopped sending heartbeats.")


class Directory:
    def __init__(self, team: Team, ask: Asker) -> None:
        self._team = team
        self._ask = ask
        self._http: httpx2.AsyncClient | None = None
        self._connections: dict[tuple[str, str], Connection] = {}

    async def entries(self) -> list[Entry]:
        """An agent that is down keeps its last card. A peer that never answered lists nobody."""
        urls = [name for name, agent in self._team.agents.items() if agent.url]
        found = await asyncio.gather(*map(self._listed_by, [*urls, *self._team.peers]))
        records = await self._ask(GetRecords(SCOPE))
        registered = [Registration.of(record).present_entry for record in records]
        return [*(entry for some in found for entry in some), *registered]

    async def fresh_entry(self, name: str) -> Entry:
        """By its card as it is now. Raises if the agent cannot take work."""
        if name.startswith(f"{REGISTRY}/"):
            return await self._renew_card(name)
        peer, outside, _ = name.partition("/")
        connection = self._peer(peer) if outside else self.connection(name)
        entries = self._entries_on(peer, await connection.card(fresh=True), is_peer=bool(outside))
        if found := next((entry for entry in entries if entry.name == name), None):
            return found
        has = ", ".join(entry.name for entry in entries[:20])
        raise ShoalError(f"There is no agent {name}. That peer offers: {has}.", Cause.NOT_FOUND)

    async def registered_url(self, name: str) -> str | None:
        """None for an agent whose URL is in team.yaml, and so may not be stored."""
        is_registered = name.startswith(f"{REGISTRY}/")
        return Registration.of(await self._record(name)).url if is_registered else None

    def connection(self, name: str, registered_url: str | None = None) -> "Connection":
        prefix, outside, short = name.partition("/")
        if registered_url:
            variable = f"SHOAL_REGISTRY_TOKEN_{short.upper().replace('-', '_')}"
            return self._open(name, registered_url, SecretStr(os.environ.get(variable, "")))
        if not outside and (agent := self._team.agents.get(name)) and agent.url:
            return self._open(name, agent.url, agent.token)
        if is_outside_name(name) and (peer := self._team.peers.get(prefix)):
            return self._open(name, f"{peer.url.rstrip('/')}/agents/{short}/", peer.token)
        raise ShoalError(f"The team knows no remote agent '{name}'.", Cause.NOT_FOUND)

    async def register(self, name: str, url: str, ttl: float) -> Entry:
        taken = {record.key for record in await self._ask(GetRecords(SCOPE, values=False))}
        if len(taken | {name}) > MAX_REGISTERED:
            raise ShoalError(f"The registry is full ({MAX_REGISTERED} agents).", Cause.INVALID)
        try:
            entry = _entry(name, await self.connection(name, url).card(fresh=True))
        except ShoalError as error:
            self._connections.pop((name, url), None)
            raise ShoalError(f"The card cannot be read. {error}", Cause.INVALID) from None
        registration = Registration(url, ttl, time.time() + ttl, entry)
        await self._ask(PutRecord(SCOPE, name, plain(registration)))
        return entry

    async def heartbeat(self, name: str, load: float | None) -> Entry:
        record = await self._record(name)
        known = Registration.of(record)
        try:
            entry = _entry(name, await self.connection(name, known.url).card(fresh=True))
        except ShoalError as error:
            entry = replace(known.entry, problem=str(error))
        entry.reported_load = load
        await self._update(record, replace(known, expires=time.time() + known.ttl, entry=entry))
        return entry

    async def deregister(self, name: str) -> None:
        self._connections.pop((name, Registration.of(await self._record(name)).url), None)
        await self._ask(PutRecord(SCOPE, name, None))

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

    async def _renew_card(self, name: str) -> Entry:
        record = await self._record(name)
        known = Registration.of(record)
        if time.time() >= known.expires:
            raise ShoalError(str(known.present_entry.problem), Cause.UNAVAILABLE)
        entry = _entry(name, await self.connection(name, known.url).card(fresh=True))
        if entry.version != known.entry.version:
            await self._update(record, replace(known, entry=entry))
        return entry

    async def _record(self, name: str) -> Record:
        if is_outside_name(name) and (found := await self._ask(GetRecords(SCOPE, name))):
            return found[0]
        raise ShoalError(f"{name} is not registered.", Cause.NOT_FOUND)

    async def _update(self, record: Record, registration: Registration) -> None:
        try:
            await self._ask(PutRecord(SCOPE, record.key, plain(registration), record.version))
        except ShoalError as error:
            if error.cause is not Cause.REFUSED:  # else a newer write, or a removal, stands
                raise

    async def _listed_by(self, source: str) -> list[Entry]:
        is_peer, problem, card = source in self._team.peers, None, None
        with contextlib.suppress(ShoalError):
            connection = self._peer(source) if is_peer else self.connection(source)
            try:
                await connection.card()
            except ShoalError as error:
                problem = str(error)
            card = connection.last_card
        if card:
            entries = self._entries_on(source, card, is_peer=is_peer)
        else:
            entries = [] if is_peer else [Entry(source, self._team.agents[source].description, "")]
        return [replace(entry, problem=problem) for entry in entries]

    def _entries_on(self, source: str, card: "AgentCard", *, is_peer: bool) -> list[Entry]:
        if is_peer:
            schemas = _input_schemas(card)
            entries = (_skill_entry(source, it, schemas.get(it.id)) for it in card.skills)
            return [entry for entry in entries if is_outside_name(entry.name)]
        entry, ours = _entry(source, card), self._team.agents[source].description
        return [entry if ours == UNDESCRIBED else replace(entry, description=ours)]

    def _peer(self, name: str) -> "Connection":
        if (peer := self._team.peers.get(name)) is None:
            raise ShoalError(f"The team has no peer '{name}'.", Cause.NOT_FOUND)
        return self._open(name, peer.url, peer.token)

    def _open(self, name: str, url: str, token: SecretStr | None) -> "Connection":
        # The SDK takes a second to import, and most teams call nobody outside.
        from shoal.actors.agent.remote.connection import Connection, open_http

        if (name, url) not in self._connections:
            self._http = self._http or open_http()
            secret = token.get_secret_value().strip() if token else None
            self._connections[name, url] = Connection(self._http, name, url, secret)
        return self._connections[name, url]


_directories: dict[object, Directory] = {}


def directory_of(kit: Kit) -> Directory:
    """All of a replica's tasks share one, and so its cards and connections."""
    if kit.link not in _directories:
        _directories[kit.link] = Directory(kit.team, kit.link.ask)
    return _directories[kit.link]


def _entry(name: str, card: "AgentCard") -> Entry:
    texts = [card.description, *(skill.description for skill in card.skills)]
    tags = sorted({tag for skill in card.skills for tag in skill.tags})
    schema = _input_schemas(card).get(card.skills[0].id) if len(card.skills) == 1 else None
    version = digest([card.version, texts, tags, [*card.default_input_modes]])[:12]
    return Entry(name, _line(" ".join(dict.fromkeys(texts))), version, tags[:MAX_TAGS], schema)


def _skill_entry(peer: str, skill: "AgentSkill", schema: Json) -> Entry:
    version = digest([skill.description, [*skill.tags], schema])[:12]
    name, tags = f"{peer}/{skill.id}", skill.tags[:MAX_TAGS]
    return Entry(name, _line(skill.description), version, tags, schema)


def _input_schemas(card: "AgentCard") -> dict[str, Json]:
    """By skill, from the extension that a Shoal team's card has."""
    from google.protobuf.json_format import MessageToDict

    from shoal.actors.agent.remote.parts import with_integers

    listed = [MessageToDict(it.params) for it in card.capabilities.extensions if it.uri == SCHEMAS]
    return {
        skill: schemas["input"]
        for skill, schemas in with_integers(listed[0] if listed else {}, trusted=True).items()
        if isinstance(schemas, dict)
        and isinstance(schemas.get("input"), dict)
        and not schema_mistake(schemas["input"])
    }


def _line(text: str) -> str:
    """A planner reads one agent a line, so a card must not be able to add lines."""
    return " ".join(text.split())[:MAX_DESCRIPTION_CHARS] or UNDESCRIBED
