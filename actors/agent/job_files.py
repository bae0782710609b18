"""The job's files: the blackboard that all of its tasks share."""

import asyncio
from pathlib import PurePosixPath

from pydantic import ValidationError

from shoal.actors.agent.run import Run
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import File, clean_path
from shoal.actors.spec.queries import GetRecords, PutRecord


def inside_job(path: str) -> str:
    try:
        return clean_path(path)
    except ValueError as error:
        raise ShoalError(str(error), Cause.INVALID) from None


async def list_paths(run: Run) -> list[str]:
    stored = await run.kit.link.ask(GetRecords(run.job, values=False))
    return [*(record.key for record in stored), *run.parked]


async def read_all(run: Run) -> dict[str, tuple[File, int]]:
    """Each stored file with its version."""
    stored = await run.kit.link.ask(GetRecords(run.job))
    return {it.key: (File.model_construct(**it.value), it.version) for it in stored}


async def read(run: Run, path: str) -> tuple[File, int]:
    if path in run.parked:
        return File.model_construct(text=run.parked[path]), 0
    if not (found := await run.kit.link.ask(GetRecords(run.job, path))):
        raise ShoalError(f"There is no file {path}.", Cause.NOT_FOUND)
    return File.model_construct(**found[0].value), found[0].version


def check_writable(run: Run, path: str) -> None:
    if not any(PurePosixPath(path).is_relative_to(it.lstrip("/")) for it in run.kit.agent.writes):
        message = f"{run.kit.name} may write only under: {', '.join(run.kit.agent.writes)}."
        raise ShoalError(message, Cause.REFUSED)


async def write(run: Run, key: str, path: str, text: str) -> int:
    """Replaces the version that the task has seen, and gives the new version."""
    check_writable(run, path)
    if not (expected := run.seen_files.get(path, 0)):
        await _check_folders(run, path)
    try:
        file = File(text=text, written_by=run.idempotency_key(key))
    except ValidationError as error:
        raise ShoalError(f"{path}: {error.errors()[0]['msg']}", Cause.INVALID) from None
    try:
        return await run.kit.link.ask(PutRecord(run.job, path, file.model_dump(), expected))
    except ShoalError as error:
        if error.cause is not Cause.REFUSED:
            raise
        message = f"Conflict: {path} has content that you have not seen. Read it, then write again."
        raise ShoalError(message, Cause.REFUSED) from None


async def _check_folders(run: Run, path: str) -> None:
    """A file inside a file could be laid out on no disk, for a command or for the caller."""
    ask, folders = run.kit.link.ask, PurePosixPath(path).parents[:-1]
    inside, *above = await asyncio.gather(
        ask(GetRecords(run.job, values=False, prefix=f"{path}/")),
        *(ask(GetRecords(run.job, str(folder), values=False)) for folder in folders),
    )
    if inside:
        raise ShoalError(f"{path} is a folder: it holds {inside[0].key}.", Cause.INVALID)
    if found := next(filter(None, above), None):
        raise ShoalError(f"{found[0].key} is a file, so it cannot hold {path}.", Cause.INVALID)
