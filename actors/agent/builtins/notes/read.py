"""Reading the caller's notes."""

from shoal.actors.agent.builtins.notes import NAME, scope_of
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.actors.spec.queries import GetRecords


async def _read(run: Run, key: str, arguments: Arguments) -> dict[str, str]:
    notes = await run.kit.link.ask(GetRecords(scope_of(run), arguments.get("name")))
    return {note.key: note.value for note in notes}


def tool(kit: Kit) -> Tool:
    description = "Read the notes from earlier jobs: all, or one by name."
    return built_in("notes.read", description, _read, {}, {"name": NAME}, read_only=True)
