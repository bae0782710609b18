"""The job's files: the blackboard that all of its tasks share."""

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
    prefixes = [prefix.strip("/") for prefix in run.kit.agent.writes]
    if not any(not it or path == it or path.startswith(f"{it}/") for it in prefixes):
        message = f"{run.kit.name} may write only under: {', '.join(run.kit.agent.writes)}."
        raise ShoalError(message, Cause.REFUSED)


async def write(run: Run, key: str, path: str, content: bytes | None, expected: int) -> int:
    """Replaces the version that the writer has seen, or deletes it, and gives the new version."""
    check_writable(run, path)
    try:
        file = None if content is None else File.of(content, written_by=run.idempotency_key(key))
    except ValidationError as error:
        raise ShoalError(f"{path}: {error.errors()[0]['msg']}", Cause.INVALID) from None
    try:
        return await run.kit.link.ask(
            PutRecord(run.job, path, file and file.model_dump(), expected)
        )
    except ShoalError as error:
        if error.cause is not Cause.REFUSED:
            raise
        message = f"Conflict: {path} has content that you have not seen. Read it, then write again."
        raise ShoalError(message, Cause.REFUSED) from None
