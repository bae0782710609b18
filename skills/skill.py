"""One skill, disclosed in three stages: its description, its body, its files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.skills import frontmatter
from shoal.skills.bundle import ENTRY, MAX_BUNDLE_BYTES, MAX_SKILL_FILES, Bundle
from shoal.skills.errors import SkillError

MAX_SKILL_TEXT_BYTES = 2 * 2**20
MAX_SKILL_NAME_CHARS = 200

_NOT_CONTENT = re.compile(
    r"\.git|\.venv|node_modules|__pycache__|\.DS_Store|\.shoal|\.env(\.(?!example$).*)?",
    re.IGNORECASE,
)
# A tool's bracketed pattern may hold spaces and commas: Bash(git add:*).
_TOOL = re.compile(r"[^\s,()]+(?:\([^()]*\))?")


def is_content(name: str) -> bool:
    """False for what tools leave in a folder, and for files that hold secrets."""
    return not _NOT_CONTENT.fullmatch(name)


@dataclass(frozen=True)
class Skill:
    name: str
    namespace: str
    description: str
    file: Path
    """Its SKILL.md."""
    allowed_tools: tuple[str, ...] = ()
    """What the author asks to have approved in advance. It grants nothing."""

    @classmethod
    def load(cls, file: Path, namespace: str) -> "Skill":
        header, _ = frontmatter.split(_text(file.parent, file.name))
        fields = frontmatter.parse(header)
        description = frontmatter.description(fields)
        name = frontmatter.one_line(fields.get("name")) or file.parent.name
        if len(name) > MAX_SKILL_NAME_CHARS:
            raise SkillError(f"the name is longer than {MAX_SKILL_NAME_CHARS} characters")
        tools = _tools(fields.get("allowed-tools"))
        return cls(name.replace("/", "-"), namespace, description, file, tools)

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def body(self) -> str:
        """The instructions: SKILL.md without its frontmatter."""
        return frontmatter.split(self.read(self.file.name))[1]

    def files(self) -> list[str]:
        """The other files that it carries, as sorted paths for `read`."""
        found = []
        for parent, folders, names in os.walk(self.folder):
            folders[:] = filter(is_content, folders)
            for file in (Path(parent, name) for name in names):
                if file != self.file and _belongs(file, self.folder) and file.is_file():
                    found.append(file.relative_to(self.folder).as_posix())
            if len(found) >= MAX_SKILL_FILES:
                raise SkillError(f"skill {self.name!r} has more than {MAX_SKILL_FILES:,} files")
        return sorted(found)

    def read(self, path: str) -> str:
        """The text of one of its files. No path or link leads out of the folder."""
        return _text(self.folder, path)

    def bundle(self) -> Bundle:
        """The skill as its folder holds it now."""
        contents, room = {}, MAX_BUNDLE_BYTES
        for path in (self.file.name, *self.files()):
            with _reading(path), _locate(self.folder, path).open("rb") as file:
                content = contents[ENTRY if path == self.file.name else path] = file.read(room + 1)
            if (room := room - len(content)) < 0:
                break
        return Bundle(contents).checked()

    def version(self) -> str:
        """The same wherever the folder lies."""
        return self.bundle().version


def _tools(value: object) -> tuple[str, ...]:
    entries = value if isinstance(value, list) else [value]
    return tuple(tool for entry in entries for tool in _TOOL.findall(frontmatter.one_line(entry)))


def _belongs(file: Path, folder: Path) -> bool:
    real, home = Path(os.path.realpath(file)), os.path.realpath(folder)
    return real.is_relative_to(home) and all(map(is_content, real.relative_to(home).parts))


def _locate(folder: Path, path: str) -> Path:
    file = folder / path
    if not _belongs(file, folder):
        raise SkillError(f"{path!r} leads outside the skill's own files")
    if not file.is_file():
        raise SkillError(f"the skill has no file {path!r}")
    return file


def _text(folder: Path, path: str) -> str:
    with _reading(path):
        file = _locate(folder, path)
        if file.stat().st_size > MAX_SKILL_TEXT_BYTES:
            raise SkillError(f"{path!r} is larger than {MAX_SKILL_TEXT_BYTES >> 20} MB")
        return file.read_text(encoding="utf-8-sig")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise SkillError(f"{path!r} is not UTF-8 text") from error
    except OSError as error:
        raise SkillError(f"cannot read {path!r}: {error.strerror}") from error
    except ValueError as error:
        raise SkillError(f"{path!r} is not a valid path") from error
