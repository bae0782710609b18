"""Commands in the job's files: run on copies, with the changes saved once or not at all."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel

from shoal.actors.agent import job_files
from shoal.actors.agent.journal import Performance
from shoal.actors.agent.run import Run
from shoal.actors.agent.sandbox import Command, Result, obstacle, run_command
from shoal.actors.agent.tools import Arguments, Tool, call_tool, check_arguments
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.files import MAX_FILE_BYTES, File
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.values import Json, digest

OUTPUT_IN_ERRORS = 1500

Stamp = tuple[int, str | None]
"""A file's version and writer. Versions alone start again when a file is deleted."""
ABSENT: Stamp = (0, None)


@dataclass(frozen=True)
class Errand:
    command: Command
    conclude: Callable[[Result], Json]
    """Gives the call's value. If it raises, nothing is saved."""


class _Change(BaseModel):
    file: File | None
    replaces: Stamp


class _Staged(BaseModel):
    """Stored before any file is, so that a second try finishes the first and runs nothing."""

    value: Json
    printed: str = ""
    changes: dict[str, _Change] = {}


def command_tool(
    name: str,
    description: str,
    parameters: dict[str, Json],
    prepare: Callable[[Run, Arguments], Awaitable[Errand]],
) -> Tool:
    """A tool whose every call runs one command."""

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments(name, parameters, arguments)
        confined = await asyncio.to_thread(obstacle) is None

        async def perform(performance: Performance) -> Json:
            given = performance.arguments
            check_arguments(name, parameters, given)  # a person or a hook may have edited them
            writer = run.idempotency_key(f"{key}#{digest(given)}")
            return await _work(run, writer, partial(prepare, run, given), confined)

        return await call_tool(
            run, key, name, arguments, perform, repeatable=True, unconfined=not confined
        )

    return Tool(name, description, parameters, use)


async def _work(
    run: Run, writer: str, prepare: Callable[[], Awaitable[Errand]], confined: bool
) -> Json:
    link, scope = run.kit.link, f"{run.job}/staged"
    if earlier := await link.ask(GetRecords(scope, writer)):
        staged = _Staged.model_validate(earlier[0].value)
    else:
        staged = await _attempt(run, writer, await prepare(), confined)
        if not staged.changes:
            return staged.value
        await link.ask(PutRecord(scope, writer, staged.model_dump(mode="json")))
    taken, saved = await _save(run, writer, staged.changes)
    if not taken:
        # The value stays, for a try that never learns that this one ended.
        await link.ask(PutRecord(scope, writer, _Staged(value=staged.value).model_dump()))
        return staged.value
    why = f"Conflict: someone else changed {', '.join(taken[:10])} while the command ran."
    if saved or earlier:
        raise ShoalError(f"{why} Some of its changes may have been saved.", Cause.REFUSED)
    await link.ask(PutRecord(scope, writer, None))  # so that a retry runs it afresh
    raise _unsaved(why, staged.printed)


async def _attempt(run: Run, writer: str, errand: Errand, confined: bool) -> _Staged:
    stored = await job_files.read_all(run)
    files = {path: file.content for path, (file, _) in stored.items()}
    files |= {path: text.encode() for path, text in run.parked.items()}
    hidden = [run.kit.team.folder]
    result = await run_command(errand.command, files, confined=confined, hidden=hidden)
    printed = (result.stdout + result.stderr)[-OUTPUT_IN_ERRORS:]
    if result.stopped:
        raise _unsaved(f"The command was stopped: {result.stopped}.", printed, Cause.FAILED)
    value, changes = errand.conclude(result), {}
    for path, content in result.changed.items():
        if path in run.parked:
            continue
        try:
            job_files.check_writable(run, job_files.inside_job(path))
            if len(content or b"") > MAX_FILE_BYTES:
                raise ShoalError(f"A file holds at most {MAX_FILE_BYTES // 2**20} MB.")
        except ShoalError as error:
            raise _unsaved(f"The command changed {path!r}. {error}", printed) from None
        file = None if content is None else File.of(content, written_by=writer)
        replaces = (stored[path][1], stored[path][0].written_by) if path in stored else ABSENT
        changes[path] = _Change(file=file, replaces=replaces)
    return _Staged(value=value, printed=printed, changes=changes)


async def _save(run: Run, writer: str, changes: dict[str, _Change]) -> tuple[list[str], bool]:
    """Gives the paths that someone else changed first, and whether it wrote any."""
    ask, due, taken = run.kit.link.ask, [], []
    stored = await asyncio.gather(*(ask(GetRecords(run.job, path)) for path in changes))
    for (path, change), found in zip(changes.items(), stored, strict=True):
        now = (found[0].version, found[0].value.get("written_by")) if found else ABSENT
        if now == change.replaces:
            due.append(PutRecord(run.job, path, change.file and change.file.model_dump(), now[0]))
        elif not (now[1] == writer if change.file else now == ABSENT):  # or it is done already
            taken.append(path)
    if taken:
        return taken, False
    outcomes = await asyncio.gather(*map(ask, due), return_exceptions=True)
    for put, outcome in zip(due, outcomes, strict=True):
        if isinstance(outcome, ShoalError) and outcome.cause is Cause.REFUSED:
            taken.append(put.key)
        elif isinstance(outcome, BaseException):
            raise outcome
    return taken, len(taken) < len(due)


def _unsaved(why: str, printed: str, cause: Cause = Cause.REFUSED) -> ShoalError:
    output = f" Its output ended:\n{printed}" if printed else ""
    return ShoalError(f"{why} None of its changes were saved.{output}", cause)


def summary(result: Result) -> dict[str, Json]:
    """What a model is told of a command that ran to its end."""
    told = {
        "stdout": result.stdout,
        "stderr": result.stderr,
        "saved": sorted(path for path, it in result.changed.items() if it is not None),
        "deleted": sorted(path for path, it in result.changed.items() if it is None),
        "links_and_special_files_not_saved": result.skipped,
    }
    return {"exit_code": result.exit_code} | {
        name: it for name, it in told.items() if it or name == "stdout"
    }
