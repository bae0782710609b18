"""Finds the skills in some folders, and looks them up by name."""

import difflib
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shoal.skills import git
from shoal.skills.errors import SkillError
from shoal.skills.skill import MAX_SKILL_NAME_CHARS, Skill, is_content

LIBRARY = Path(__file__).resolve().parent / "library"
BUNDLED = "shoal"
"""The library's namespace, which no other skill gets."""
MAX_FOLDER_DEPTH = 16
MAX_FOLDERS = 100_000

_SKILL_FILES = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")


@dataclass(frozen=True)
class Problem:
    path: Path | str
    """A file, a folder or a URL."""
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class Catalog:
    def __init__(self, skills: Iterable[Skill], problems: Iterable[Problem] = ()) -> None:
        self.checkouts: dict[str, git.Checkout] = {}
        """By URL, without its credentials."""
        self.skills = tuple(skills)
        self.problems = tuple(problems)
        self._named: dict[str, list[Skill]] = {}
        for skill in self.skills:
            for name in (skill.name, skill.full_name):
                self._named.setdefault(name, []).append(skill)

    @classmethod
    def of(
        cls, sources: Sequence[str], base: Path, name: str | None = None, *, refresh: bool = False
    ) -> "Catalog":
        """From git URLs, and folders relative to `base`, whose own namespace is `name`."""
        folders, checkouts, unfetched = [], {}, []
        for source in sources:
            if not git.is_url(source):
                folders.append(base / Path(source).expanduser())
                continue
            shown = git.without_credentials(source)
            try:
                checkouts[shown] = git.checkout(source, refresh=refresh)
                folders.append(checkouts[shown].folder)
            except SkillError as error:
                unfetched.append(Problem(shown, str(error)))
        catalog = cls.scan(folders, {base.resolve(): name} if name else {})
        catalog.checkouts, catalog.problems = checkouts, (*unfetched, *catalog.problems)
        return catalog

    @classmethod
    def scan(cls, folders: Sequence[Path], names: Mapping[Path, str] = {}) -> "Catalog":
        """Loads every skill under the folders, and the library. What fails is in `problems`."""
        problems: list[Problem] = []
        found = (file for folder in (*folders, LIBRARY) for file in _find(folder, problems))
        skills = []
        for file in dict.fromkeys(found):
            try:
                skills.append(Skill.load(file, _namespace(file.parent, names)))
            except SkillError as error:
                problems.append(Problem(file, str(error)))
        return cls(_told_apart(skills), problems)

    def get(self, name: str) -> Skill:
        """Takes `name` or `namespace/name`. A user's skill wins a bare name from the library."""
        named = self._named.get(name)
        if not named:
            raise SkillError(self._unknown(name[: 2 * MAX_SKILL_NAME_CHARS]))
        own = [skill for skill in named if skill.namespace != BUNDLED]
        if len(own) > 1 and len({skill.version() for skill in own}) > 1:
            choices = ", ".join(skill.full_name for skill in own)
            raise SkillError(f"several skills are named {name!r}; use one of {choices}")
        return (own or named)[0]

    def url_of(self, skill: Skill) -> str | None:
        inside = (url for url, it in self.checkouts.items() if skill.file.is_relative_to(it.folder))
        return next(inside, None)

    def origin(self, skill: Skill) -> str:
        """Where a skill came from, for its history."""
        url = self.url_of(skill)
        return f"{url} at {self.checkouts[url].commit}" if url else f"folder {skill.folder.name}"

    def _unknown(self, name: str) -> str:
        for problem in self.problems:
            if Path(problem.path).parent.name == name:
                return f"skill {name!r} did not load: {problem}"
        close = difflib.get_close_matches(name, self._named)
        hint = f"; did you mean {' or '.join(close)}?" if close else ""
        unfetched = "".join(f"; {it}" for it in self.problems if isinstance(it.path, str))
        return f"no skill is named {name!r}{unfetched}{hint}"


def _find(root: Path, problems: list[Problem]) -> Iterator[Path]:
    """Follows links, since that is how people share skills, and enters each folder once."""
    start = os.path.realpath(root)
    seen, waiting = {start}, deque([(start, 0)])
    while waiting:
        folder, depth = waiting.popleft()
        if depth > MAX_FOLDER_DEPTH:
            problems.append(
                Problem(Path(folder), f"not searched: over {MAX_FOLDER_DEPTH} folders deep")
            )
            continue
        if len(seen) > MAX_FOLDERS:
            problems.append(Problem(root, f"search stopped: over {MAX_FOLDERS:,} folders"))
            return
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError as error:
            problems.append(Problem(Path(folder), f"cannot list the folder: {error.strerror}"))
            continue
        if name := next((name for name in _SKILL_FILES if name in entries), None):
            # A link to another skill's SKILL.md stands for that skill, with its files.
            target = Path(_target(entries[name]))
            yield target if target.name == name else Path(folder, name)
        for name in sorted(filter(is_content, entries)):
            child = _target(entries[name])
            if child not in seen and os.path.isdir(child):  # noqa: PTH112 (never raises)
                seen.add(child)
                waiting.append((child, depth + 1))


def _target(entry: os.DirEntry[str]) -> str:
    return os.path.realpath(entry) if entry.is_symlink() else entry.path


def _namespace(folder: Path, names: Mapping[Path, str]) -> str:
    """Names the collection that a skill is in: `acme` for acme/pdf and for acme/skills/pdf."""
    if folder.parent == LIBRARY:
        return BUNDLED
    above = (names.get(it, it.name).lstrip(".") for it in folder.parents)
    return next((part for part in above if part not in ("", "skills", BUNDLED)), "local")


def _told_apart(skills: Iterable[Skill]) -> Iterator[Skill]:
    """Where full names clash, the part of the path that differs joins the namespace."""
    namesakes = defaultdict(list)
    for skill in skills:
        namesakes[skill.full_name].append(skill)
    for group in namesakes.values():
        if len(group) == 1:
            yield group[0]
            continue
        shared = Path(os.path.commonpath([skill.folder.parent for skill in group]))
        for skill in group:
            place = skill.folder.relative_to(shared).as_posix()
            yield replace(skill, namespace=f"{skill.namespace}/{place}")
