"""Skills as a team grants, stores and serves them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import BaseModel, Field

from shoal.actors.spec.files import File, JobPath
from shoal.actors.spec.team import Agent, Team
from shoal.skills.bundle import MAX_SKILL_FILES, Bundle
from shoal.skills.catalog import Catalog

LESSON = "lesson"
"""The grant for proposing changes to skills."""
RUN_SCRIPT = "run_skill_script"
CALL_PREFIX = "skill:"
"""Starts the name of the journaled call that loads a skill."""


def is_pattern(grant: str) -> bool:
    return bool(re.search(r"[*?]", grant))


def core_skills(agent: Agent) -> list[str]:
    return list(dict.fromkeys(it for it in agent.skills if not is_pattern(it)))


def skill_patterns(agent: Agent) -> list[str]:
    return [it for it in agent.skills if is_pattern(it)]


def fits(full_name: str, patterns: Iterable[str]) -> bool:
    names = full_name, full_name.rpartition("/")[2]
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def catalog_of(team: Team, *, refresh: bool = False) -> Catalog:
    return Catalog.of(team.skills, team.folder, team.name, refresh=refresh)


class Contents(BaseModel):
    """A bundle as JSON."""

    files: dict[JobPath, File] = Field(max_length=MAX_SKILL_FILES)

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        return cls(files={path: File.of(content) for path, content in bundle.contents.items()})

    def bundle(self) -> Bundle:
        return Bundle({path: file.content for path, file in self.files.items()})


class Release(BaseModel):
    version: str
    description: str
    note: str
    """Where it came from: a folder, a commit or a lesson."""
    at: float
    replaced: str | None = None


class Entry(BaseModel):
    """One skill's history in the store."""

    name: str
    version: str = ""
    """The one that jobs get from now on."""
    releases: dict[str, Release] = {}
    source: str | None = None
    """What an operator added it from. None for a skill of the team's own `skills`."""
    seen: str | None = None
    """What the team's own copy was when last looked at: its version, or its git URL."""


class Upload(BaseModel):
    name: str = Field(pattern=r"^[^\x00-\x1f]+/[^\x00-\x1f/]+$", max_length=1000)
    contents: Contents
    note: str = Field(max_length=2000)
    source: str | None = Field(default=None, max_length=2000)
    only_if_new: bool = False
    """Leaves the skill alone if it has had this version before."""


class Choice(BaseModel):
    name: str
    version: str | None = None


class Listed(BaseModel):
    name: str
    description: str
    version: str | None = None
    """None until it is first used."""
    source: str | None = None


class Listing(BaseModel):
    skills: list[Listed]
    problems: list[str]


class Found(BaseModel):
    name: str
    description: str
    score: float
    jobs: int
    """Of the latest that loaded it."""
    completed: int
    failed: int


class Lesson(BaseModel):
    id: str
    skill: str
    version: str
    job: str
    agent: str
    reason: str
    old: str
    new: str
    diff: str
    state: Literal["open", "accepted", "rejected"] = "open"
    became: str | None = None
