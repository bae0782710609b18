"""Commands in the job's files: run on copies, with the changes saved once or not at all."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import BaseModel

from shoal.actors.agent import job_files
from shoal.actors.agent.journal import Performance
from shoal.actors.agent.run import Run
from shoal.actors.agent.sandbox import Command, Result, obstacle, run_command
from shoal.actors.agent.tools import Arguments, call_tool
from shoal.actors.spec.failure import INFRASTRUCTURE, Cause, ShoalError
from shoal.actors.spec.files import MAX_FILE_BYTES, File
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.values import Json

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
    printed: str
    changes: dict[str, _Change]


async def work(
    run: Run,
    key: str,
    name: str,
    arguments: Arguments,
    prepare: Callable[[Arguments], Awaitable[Errand]],
) -> Json:
    """One journaled call that runs a command."""
    link, scope, writer = run.kit.link, f"{run.job}/staged", run.idempotency_key(key)
    confined = await asyncio.to_thread(obstacle) is None
    is_staged = False

    async def perform(performance: Performance) -> Json:
        nonlocal is_staged
        if earlier := await link.ask(GetRecords(scope, writer)):
            staged = _Staged.model_validate(earlier[0].value)
        else:
            staged = await _attempt(run, writer, await prepare(performance.arguments), confined)
            if not staged.changes:
                return staged.value
            await link.ask(PutRecord(scope, writer, staged.model_dump(mode="json")))
        is_staged = True
        await _save(run, writer, staged)
        return staged.value

    value = await call_tool(
        run, key, name, arguments, perform, repeatable=True, unconfined=not confined
    )
    if is_staged:
        # The link keeps order, so the call's result is on disk no later than this.
        await link.ask(PutRecord(scope, writer, None))
    return value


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
        changes[job_files.inside_job(path)] = _Change(file=file, replaces=_stamp(stored.get(path)))
    return _Staged(value=value, printed=printed, changes=changes)


async def _save(run: Run, writer: str, staged: _Staged) -> None:
    stored, due = await job_files.read_all(run), {}
    for path, change in staged.changes.items():
        now = _stamp(stored.get(path))
        if not (now[1] == writer if change.file else now == ABSENT):
            due[path] = change
    if taken := [path for path, it in due.items() if _stamp(stored.get(path)) != it.replaces]:
        saved = [path for path in staged.changes if path not in due]
        raise _conflict(taken, saved, staged.printed)
    puts = [
        PutRecord(run.job, path, it.file and it.file.model_dump(), it.replaces[0])
        for path, it in due.items()
    ]
    outcomes = await asyncio.gather(*map(run.kit.link.ask, puts), return_exceptions=True)
    for path, outcome in zip(due, outcomes, strict=True):
        if isinstance(outcome, ShoalError) and outcome.cause not in INFRASTRUCTURE:
            taken.append(path)
        elif isinstance(outcome, BaseException):
            raise outcome
    if taken:
        raise _conflict(taken, [it for it in staged.changes if it not in taken], staged.printed)


def _stamp(stored: tuple[File, int] | None) -> Stamp:
    return (stored[1], stored[0].written_by) if stored else ABSENT


def _conflict(taken: list[str], saved: list[str], printed: str) -> ShoalError:
    message = f"Conflict: someone else changed {', '.join(taken[:10])} while the command ran."
    if saved:
        return ShoalError(f"{message} Its changes to {', '.join(saved)} were saved.", Cause.REFUSED)
    return _unsaved(message, printed)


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
