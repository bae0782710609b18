"""Saving or deleting one of the caller's notes."""

from shoal.actors.agent.builtins.notes import NAME, scope_of
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetRecords, PutRecord

MAX_NOTE_CHARS = 20_000
MAX_NOTES = 1000
TEXT = {"type": "string", "maxLength": MAX_NOTE_CHARS}


async def _write(run: Run, key: str, arguments: Arguments) -> str:
    names = {it.key for it in await run.kit.link.ask(GetRecords(scope_of(run), values=False))}
    if arguments["text"] and arguments["name"] not in names and len(names) >= MAX_NOTES:
        message = f"There are {MAX_NOTES:,} notes, which is the limit. Delete one first."
        raise ShoalError(message, Cause.REFUSED)
    await run.kit.link.ask(PutRecord(scope_of(run), arguments["name"], arguments["text"] or None))
    return "Saved." if arguments["text"] else "Deleted."


def tool(kit: Kit) -> Tool:
    description = "Save a note for later jobs. Empty text deletes it."
    return built_in("notes.write", description, _write, {"name": NAME, "text": TEXT})
