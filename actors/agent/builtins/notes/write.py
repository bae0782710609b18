"""Saving or deleting one of the caller's notes."""

from shoal.actors.agent.builtins.notes import NAME, scope_of
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.actors.spec.queries import PutRecord

TEXT = {"type": "string", "maxLength": 20_000}


async def _write(run: Run, key: str, arguments: Arguments) -> str:
    await run.kit.link.ask(PutRecord(scope_of(run), arguments["name"], arguments["text"] or None))
    return "Saved." if arguments["text"] else "Deleted."


def tool(kit: Kit) -> Tool:
    description = "Save a note for later jobs. Empty text deletes it."
    return built_in("notes.write", description, _write, {"name": NAME, "text": TEXT})
