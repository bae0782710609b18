"""A team's files, on their way to a cluster's nodes.

Ray's `working_dir` would put them in a folder that Ray deletes, along with all that the team's
MCP servers write there.
"""

import hashlib
import io
import logging
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from filelock import FileLock
from pathspec import GitIgnoreSpec

from shoal.actors.spec.failure import Cause, ShoalError

MAX_BYTES = 100 * 2**20
IGNORE_FILES = (".gitignore", ".rayignore")
PRIVATE = GitIgnoreSpec.from_lines(
    [".env", ".env.*", "*.env", ".envrc", ".git", ".shoal", "__pycache__"]
)
STAYS_HOME = ("shoal.db", "pyvenv.cfg")
"""A folder that holds one of these is a team's state or a virtual environment."""

Rules = list[tuple[Path, GitIgnoreSpec]]

log = logging.getLogger(__name__)


def pack(folders: Mapping[str, Path]) -> bytes:
    """Each folder goes under its key. The same files always give the same bytes."""
    files: dict[str, Path] = {}
    size = 0
    for prefix, folder in folders.items():
        for file in _walk(folder, []):
            files[(prefix / file.relative_to(folder)).as_posix()] = file
            if (size := size + file.stat().st_size) > MAX_BYTES:
                largest = max(files.values(), key=lambda it: it.stat().st_size)
                raise ShoalError(
                    f"The team's files pass {MAX_BYTES >> 20} MiB; the largest so far is"
                    f" {largest}. List in .rayignore what the cluster does not need.",
                    Cause.INVALID,
                )
    with io.BytesIO() as packed:
        with ZipFile(packed, "w") as archive:
            for name, file in files.items():
                entry = ZipInfo(name)
                entry.external_attr = (0o755 if file.stat().st_mode & 0o100 else 0o644) << 16
                archive.writestr(entry, file.read_bytes(), ZIP_DEFLATED)
        return packed.getvalue()


def fingerprint(bundle: bytes) -> str:
    return hashlib.sha256(bundle).hexdigest()


def kept_beside(folder: Path) -> Path:
    """The bundle that was last unpacked into the folder."""
    return folder.with_suffix(".zip")


def unpack(folder: Path, wanted: str, fetch: Callable[[], bytes]) -> None:
    """Applies what changed since the last bundle. Files that the team wrote are left alone."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    kept = kept_beside(folder)
    with FileLock(folder.with_suffix(".lock")):
        if kept.exists() and folder.exists() and fingerprint(kept.read_bytes()) == wanted:
            return
        before = _contents(kept) if kept.exists() else {}
        draft = folder.with_suffix(".new")
        draft.write_bytes(fetch())
        after = _contents(draft)
        folder.mkdir(exist_ok=True)
        with ZipFile(draft) as archive:
            # What goes comes first, since a folder may take a file's name.
            for name in [*(before.keys() - after.keys()), *after]:
                file, old, new = folder / name, before.get(name), after.get(name)
                if file.exists() and old == new:
                    continue
                if file.exists() and _checksum(file) not in [it[0] for it in (old, new) if it]:
                    log.warning("%s is not updated, since the team has written to it.", file)
                elif new:
                    _replace(file, archive.read(name), new[1], folder.with_suffix(".part"))
                else:
                    file.unlink(missing_ok=True)
        draft.replace(kept)


def _checksum(file: Path) -> int | None:
    """None for what no bundle can have held."""
    could_be_ours = file.is_file() and file.stat().st_size <= MAX_BYTES
    return zlib.crc32(file.read_bytes()) if could_be_ours else None


def _replace(file: Path, content: bytes, mode: int, draft: Path) -> None:
    """At one stroke, since half a file would pass for the team's own."""
    draft.write_bytes(content)
    draft.chmod(mode)
    file.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(file)


def _contents(bundle: Path) -> dict[str, tuple[int, int]]:
    with ZipFile(bundle) as archive:
        return {it.filename: (it.CRC, it.external_attr >> 16) for it in archive.infolist()}


def _walk(folder: Path, rules: Rules) -> Iterator[Path]:
    lists = [folder / name for name in IGNORE_FILES if (folder / name).is_file()]
    lines = [line for it in lists for line in it.read_text(encoding="utf-8-sig").splitlines()]
    rules = [*rules, (folder, GitIgnoreSpec.from_lines(lines))]
    for path in sorted(folder.iterdir()):
        if PRIVATE.match_file(path.name) or _is_ignored(path, rules):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / mark).exists() for mark in STAYS_HOME):
            if any(above.resolve().is_relative_to(path.resolve()) for above, _ in rules):
                message = f"{path} is a link to a folder that holds it. List it in .rayignore."
                raise ShoalError(message, Cause.INVALID)
            yield from _walk(path, rules)


def _is_ignored(path: Path, rules: Rules) -> bool:
    """As in git, the nearest list that speaks of a path decides."""
    for base, patterns in reversed(rules):
        name = path.relative_to(base).as_posix() + "/" * path.is_dir()
        if (verdict := patterns.check_file(name).include) is not None:
            return verdict
    return False
