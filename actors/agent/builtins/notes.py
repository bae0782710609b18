"""Notes that last across jobs, kept apart for each caller."""

from collections.abc import Iterator

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.actors.spec.queries import GetRecords, PutRecord

NAME = {"type": "string", "pattern": r"^[^\x00-\x1f]+$", "maxLength": 200}
TEXT = {"type": "string", "maxLength": 20_000}


def _scope(run: Run) -> str:
    return f"notes:{run.envelope.caller}"


async def _read(run: Run, key: str, arguments: Arguments) -> dict[str, str]:
    notes = await run.kit.link.ask(GetRecords(_scope(run), arguments.get("name")))
    return {note.key: note.value for note in notes}


async def _write(run: Run, key: str, arguments: Arguments) -> str:
    await run.kit.link.ask(PutRecord(_scope(run), arguments["name"], arguments["text"] or None))
    return "Saved." if arguments["text"] else "Deleted."


def tools(kit: Kit) -> Iterator[Tool]:
    description = "Read the notes from earlier jobs: all, or one by name."
    yield built_in("notes.read", description, _read, {}, {"name": NAME}, read_only=True)
    description = "Save a note for later jobs. Empty text deletes it."
    yield built_in("notes.write", description, _write, {"name": NAME, "text": TEXT})
