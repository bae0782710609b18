"""A shell command in the job's files."""

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.sandbox import Command, Limits
from shoal.actors.agent.tools import Arguments, Tool
from shoal.actors.agent.workbench import Errand, command_tool, summary

MAX_SECONDS = 600
PARAMETERS = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "maxLength": 100_000},
        "seconds": {"type": "number", "exclusiveMinimum": 0, "maximum": MAX_SECONDS},
    },
    "required": ["command"],
}
DESCRIPTION = (
    "Run a shell command in a folder of the job's files; changes there are saved. It has Python"
    f" and no network, and is stopped after `seconds` (default {Limits.seconds})."
)


async def _prepare(run: Run, arguments: Arguments) -> Errand:
    limits = Limits(seconds=arguments.get("seconds", Limits.seconds))
    return Errand(Command(arguments["command"], limits=limits), summary)


def tool(kit: Kit) -> Tool:
    return command_tool("execute", DESCRIPTION, PARAMETERS, _prepare)
