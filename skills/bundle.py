"""One version of a skill, whole and in memory, as it travels between machines."""

import hashlib
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from shoal.skills import frontmatter
from shoal.skills.errors import SkillError
from shoal.skills.manifest import MANIFEST, Manifest

ENTRY = "SKILL.md"
MAX_BUNDLE_BYTES = 32 * 2**20
MAX_SKILL_FILES = 10_000


@dataclass(frozen=True)
class Bundle:
    contents: Mapping[str, bytes]

    @cached_property
    def version(self) -> str:
        """A digest of every file's path and bytes."""
        digest = hashlib.sha256()
        for path, content in sorted(self.contents.items()):
            digest.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
        return digest.hexdigest()[:16]

    @cached_property
    def description(self) -> str:
        return frontmatter.description(frontmatter.parse(frontmatter.split(self.read(ENTRY))[0]))

    @cached_property
    def body(self) -> str:
        """The instructions: SKILL.md without its frontmatter."""
        return frontmatter.split(self.read(ENTRY))[1]

    @cached_property
    def files(self) -> list[str]:
        """Those that an agent may be told of and read. The manifest holds the cases' answers."""
        return sorted(self.contents.keys() - {ENTRY, MANIFEST})

    @cached_property
    def manifest(self) -> Manifest:
        manifest = Manifest.parse(self.read(MANIFEST)) if MANIFEST in self.contents else Manifest()
        for name, script in manifest.scripts.items():
            if script.run not in self.contents:
                raise SkillError(f"{MANIFEST}: script {name!r} runs {script.run}, which is missing")
        return manifest

    def checked(self) -> "Bundle":
        """Raises what would otherwise come up at first use."""
        if sum(map(len, self.contents.values())) > MAX_BUNDLE_BYTES:
            raise SkillError(f"the skill's files exceed {MAX_BUNDLE_BYTES // 2**20} MB")
        _ = self.description, self.manifest
        return self

    def read(self, path: str) -> str:
        if path not in self.contents:
            raise SkillError(f"the skill has no file {path!r}")
        try:
            return io.TextIOWrapper(io.BytesIO(self.contents[path]), "utf-8-sig").read()
        except UnicodeDecodeError as error:
            raise SkillError(f"{path!r} is not UTF-8 text") from error

    def edited(self, old: str, new: str) -> "Bundle":
        """Replaces one passage of the instructions; with no `old`, adds to their end."""
        text = self.read(ENTRY)
        head = text[: text.rindex(self.body)] if self.body else f"{text.rstrip()}\n\n"
        if old and (count := self.body.count(old)) != 1:
            raise SkillError(f"`old` must occur once in the instructions; it occurs {count} times")
        body = self.body.replace(old, new) if old else f"{self.body}\n\n{new}"
        if body.strip() == self.body:
            raise SkillError("the change leaves the instructions as they are")
        return Bundle({**self.contents, ENTRY: f"{head}{body.strip()}\n".encode()})
