"""Files into a job, and out of it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import MAX_FILE_BYTES
from shoal.cli.output import say


def read_files(sources: Iterable[Path]) -> dict[str, bytes]:
    """A folder brings its files under its own name, leaving out hidden ones such as .env."""
    files: dict[str, bytes] = {}
    for source in map(Path.resolve, sources):
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if path.is_dir() or any(it.startswith(".") for it in path.relative_to(source).parts):
                continue
            name = path.relative_to(source.parent).as_posix()
            if name in files:
                raise ShoalError(f"Two files are named {name}.", Cause.INVALID)
            try:
                with path.open("rb") as file:
                    files[name] = file.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                raise ShoalError(f"Cannot read {path}: {error.strerror}.", Cause.INVALID) from None
    return files


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Refuses to replace a file that differs; the job keeps its own."""
    for name, content in files.items():
        if (path := folder / name).is_file() and path.read_bytes() != content:
            raise ShoalError(f"{path} exists and differs; choose another --out.", Cause.INVALID)
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            say(f"Wrote {folder / name}")
    except OSError as error:
        raise ShoalError(f"Cannot write to {folder}: {error}", Cause.INVALID) from None
