"""Files into a job, and out of it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import MAX_FILE_BYTES
from shoal.actors.spec.submission import MAX_FILES
from shoal.cli.output import say


def read_files(sources: Iterable[Path]) -> dict[str, bytes]:
    """A folder brings its files under its own name, leaving out hidden ones such as .env."""
    files: dict[str, bytes] = {}
    for source in sources:
        top = source.name if source.name not in ("", "..") else source.resolve().name
        for path in _within(source) if source.is_dir() else [source]:
            name = Path(top, path.relative_to(source)).as_posix()
            if name in files:
                raise ShoalError(f"Two files are named {name}.", Cause.INVALID)
            if len(files) == MAX_FILES:
                raise ShoalError(f"A job takes at most {MAX_FILES:,} files.", Cause.INVALID)
            with path.open("rb") as file:
                files[name] = file.read(MAX_FILE_BYTES + 1)
            if len(files[name]) > MAX_FILE_BYTES:
                message = f"{path}: a file holds at most {MAX_FILE_BYTES // 2**20} MB."
                raise ShoalError(message, Cause.INVALID)
    return files


def _within(folder: Path) -> Iterator[Path]:
    """A link is left out too, since it may lead to a file that nobody meant to send."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            say(f"Left out {path}, which is not a plain file or folder.")
        else:
            yield from _within(path) if path.is_dir() else [path]


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Refuses to replace a file that differs; the job keeps its own."""
    for name, content in files.items():
        if (path := folder / name).is_file() and path.read_bytes() != content:
            raise ShoalError(f"{path} exists and differs; choose another --out.", Cause.INVALID)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        say(f"Wrote {folder / name}")
