"""The team's skills: those in its folders, and their versions in the store that all nodes share.

A skill enters the store at its first use. From then on the store says which version is current,
and the team's own copy counts again only when it changes.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

from pydantic import ValidationError

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetRecords, PutRecord, Query
from shoal.actors.spec.skills import Contents, Entry, Listed, Release, Upload, catalog_of
from shoal.actors.spec.team import Team
from shoal.skills.bundle import Bundle
from shoal.skills.catalog import BUNDLED, Catalog
from shoal.skills.errors import SkillError
from shoal.skills.git import without_credentials
from shoal.skills.skill import Skill

T = TypeVar("T")

ENTRIES, VERSIONS = "skills", "skills:versions"
FROM_TEAM = "team"
"""The source of a skill that is in the operator's copy of the team, but not on the nodes."""
RESCAN_AFTER_S = 30
BUNDLES_KEPT = 32

log = logging.getLogger(__name__)


class Ask(Protocol):
    def __call__(self, query: Query[T]) -> Awaitable[T]: ...


@contextmanager
def about(name: str) -> Iterator[None]:
    """Turns the loader's errors into the runtime's."""
    try:
        yield
    except SkillError as error:
        raise ShoalError(f"Skill {name}: {error}", Cause.INVALID) from None
    except ValidationError as error:
        raise ShoalError(f"Skill {name}: {error.errors()[0]['msg']}", Cause.INVALID) from None


class Library:
    def __init__(self, team: Team, ask: Ask) -> None:
        self.team = team
        self.ask = ask
        self.catalog = Catalog(())
        self._own: dict[str, Skill] = {}
        self._stored: set[str] = set()
        self._rescan_at = 0.0
        self._scanning = asyncio.Lock()
        self._bundles: dict[str, Bundle] = {}

    async def listing(self) -> dict[str, Listed]:
        """Every skill, by its full name."""
        entries = {
            it.key: Entry.model_validate(it.value) for it in await self.ask(GetRecords(ENTRIES))
        }
        await self._scan(set(entries))
        listed = {
            name: Listed(name=name, description=it.description) for name, it in self._own.items()
        }
        # A node that cannot reach a repository still has what another node took from it.
        unfetched = set(map(without_credentials, self.team.skills)) - self.catalog.checkouts.keys()
        for name, entry in entries.items():
            own, description = self._own.get(name), entry.releases[entry.version].description
            if not (own or entry.source or entry.seen in unfetched):
                continue
            if own and all(own.description != it.description for it in entry.releases.values()):
                description = own.description  # it has been edited, and not loaded since
            listed[name] = Listed(
                name=name, description=description, version=entry.version, source=entry.source
            )
        return listed

    async def full_name(self, name: str) -> str:
        """The team's own skills win a bare name, then added ones, then the bundled."""
        await self._scan(set())
        try:
            own = await asyncio.to_thread(self.catalog.get, name)
            if own.namespace != BUNDLED or own.full_name == name:
                return own.full_name
        except SkillError:
            pass
        listed = await self.listing()
        added = [
            it for it in listed.keys() - self._own.keys() if name in (it, it.rpartition("/")[2])
        ]
        if len(added) > 1:
            message = f"Several skills are named {name!r}; use one of {', '.join(sorted(added))}."
            raise ShoalError(message, Cause.INVALID)
        try:
            return added[0] if added else self.catalog.get(name).full_name
        except SkillError as error:
            raise ShoalError(str(error), Cause.NOT_FOUND) from None

    async def entry(self, name: str) -> Entry:
        """The history of the skill of this full name, after any change to the team's copy."""
        entry, _ = await self._read(name)
        if skill := self._own.get(name):
            try:
                return await self._take_in(skill, entry)
            except ShoalError as error:
                if error.cause is not Cause.INVALID or not entry.version:
                    raise
                log.warning("Keeping version %s. %s", entry.version, error)
        return entry

    async def bundle(self, name: str, version: str) -> Bundle:
        if (bundle := self._bundles.pop(version, None)) is None:
            if not (found := await self.ask(GetRecords(VERSIONS, version))):
                raise ShoalError(f"Skill {name} has no version {version}.", Cause.NOT_FOUND)
            bundle = Contents.model_validate(found[0].value).bundle()
        self._bundles[version] = bundle
        if len(self._bundles) > BUNDLES_KEPT:
            del self._bundles[next(iter(self._bundles))]
        return bundle

    async def pinned(self, job: str, name: str) -> Bundle:
        """The version that the job first loaded, whichever of its tasks did."""
        scope = f"{job}/skills"
        while not (pin := await self.ask(GetRecords(scope, name))):
            version = (await self.entry(name)).version
            if await self.put(PutRecord(scope, name, version, expected=0)):
                return await self.bundle(name, version)
        return await self.bundle(name, pin[0].value)

    async def publish(self, upload: Upload) -> Entry:
        await self._scan(set())
        with about(upload.name):
            bundle = upload.contents.bundle().checked()
        if upload.source and upload.name in self._own:
            message = f"The team's `skills` already give {upload.name}; choose another --namespace."
            raise ShoalError(message, Cause.INVALID)
        with suppress(ShoalError):  # so that there is a version to go back to, if it is sound
            await self.entry(upload.name)

        def change(entry: Entry) -> None:
            if len({it.partition("#")[0] for it in (upload.source, entry.source) if it}) > 1:
                message = f"{entry.name} came from {entry.source}; choose another --namespace."
                raise ShoalError(message, Cause.INVALID)
            if not (upload.only_if_new and bundle.version in entry.releases):
                release(entry, bundle, upload.note)
            if upload.name not in self._own:
                entry.source = upload.source or entry.source or FROM_TEAM

        await self.store(upload.name, bundle)
        return await self.change(upload.name, change)

    async def roll_back(self, name: str, version: str | None) -> Entry:
        entry = await self.entry(name)
        chosen = version or entry.releases[entry.version].replaced
        if chosen is None or chosen not in entry.releases:
            wanted = f"version {version}" if version else "earlier version"
            message = f"Skill {name} has no {wanted}; it has {', '.join(entry.releases)}."
            raise ShoalError(message, Cause.NOT_FOUND)
        return await self.change(name, lambda it: setattr(it, "version", chosen))

    async def remove(self, name: str) -> Entry:
        """Its versions stay, so that a job's record can still be traced."""
        if name in self._own:
            message = f"{name} comes with the team's `skills` or with Shoal; it was not added."
            raise ShoalError(message, Cause.INVALID)
        return await self.change(name, lambda it: setattr(it, "source", None))

    async def store(self, name: str, bundle: Bundle) -> None:
        if not await self.ask(GetRecords(VERSIONS, bundle.version, values=False)):
            with about(name):
                contents = Contents.of(bundle).model_dump(exclude_none=True)
            await self.ask(PutRecord(VERSIONS, bundle.version, contents))

    async def change(self, name: str, change: Callable[[Entry], None]) -> Entry:
        while True:
            entry, expected = await self._read(name)
            change(entry)
            if await self.put(PutRecord(ENTRIES, name, entry.model_dump(), expected)):
                return entry

    async def put(self, put: PutRecord) -> bool:
        """False if someone else wrote first."""
        try:
            await self.ask(put)
        except ShoalError as error:
            if error.cause is not Cause.REFUSED:
                raise
            return False
        return True

    async def _read(self, name: str) -> tuple[Entry, int]:
        if found := await self.ask(GetRecords(ENTRIES, name)):
            return Entry.model_validate(found[0].value), found[0].version
        return Entry(name=name), 0

    async def _take_in(self, skill: Skill, entry: Entry) -> Entry:
        # Nodes may have fetched a branch at different times, so there only a new URL is a change.
        if (url := self.catalog.url_of(skill)) and url == entry.seen:
            return entry
        with about(entry.name):
            bundle = await asyncio.to_thread(skill.bundle)
        if (seen := url or bundle.version) == entry.seen:
            return entry

        def change(entry: Entry) -> None:
            if entry.seen != seen:
                release(entry, bundle, self.catalog.origin(skill))
                entry.seen = seen

        await self.store(entry.name, bundle)
        return await self.change(entry.name, change)

    async def _scan(self, stored: set[str]) -> None:
        """Looks at the folders again after a while, or once another node knows a new skill."""
        async with self._scanning:
            if stored - self._stored - self._own.keys() or time.monotonic() > self._rescan_at:
                known = self.catalog.problems
                self.catalog = await asyncio.to_thread(catalog_of, self.team)
                self._own = {skill.full_name: skill for skill in self.catalog.skills}
                self._rescan_at = time.monotonic() + RESCAN_AFTER_S
                for problem in set(self.catalog.problems).difference(known):
                    log.warning("A skill is left out: %s", problem)
            self._stored |= stored


def release(entry: Entry, bundle: Bundle, note: str) -> None:
    """Makes the bundle the entry's current version."""
    if bundle.version == entry.version:
        return
    new = Release(version=bundle.version, description=bundle.description, note=note, at=time.time())
    entry.releases.setdefault(bundle.version, new).replaced = entry.version or None
    entry.version = bundle.version
