"""A to-do list, which stays in the prompt when older turns are summarised."""

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in

LINES = {"type": "array", "items": {"type": "string"}}


async def _write(run: Run, key: str, arguments: Arguments) -> str:
    done = [f"[x] {item}" for item in arguments.get("done", ())]
    return "\n".join(["To-do list:", *done, *(f"[ ] {item}" for item in arguments["open"])])


def tool(kit: Kit) -> Tool:
    description = "Replace your to-do list."
    return built_in(
        "todo", description, _write, {"open": LINES}, {"done": LINES}, read_only=True, kept_by=""
    )
