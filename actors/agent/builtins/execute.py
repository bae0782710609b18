"""A shell command in the job's files."""

from collections.abc import Iterator

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.sandbox import Command, Limits
from shoal.actors.agent.tools import Arguments, Tool, check_arguments
from shoal.actors.agent.workbench import Errand, summary, work
from shoal.actors.spec.values import Json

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


async def _prepare(arguments: Arguments) -> Errand:
    check_arguments("execute", PARAMETERS, arguments)  # a person or a hook may have edited them
    limits = Limits(seconds=arguments.get("seconds", Limits.seconds))
    return Errand(Command(arguments["command"], limits=limits), summary)


async def _use(run: Run, key: str, arguments: Arguments) -> Json:
    check_arguments("execute", PARAMETERS, arguments)
    return await work(run, key, "execute", arguments, _prepare)


def tools(kit: Kit) -> Iterator[Tool]:
    yield Tool("execute", DESCRIPTION, PARAMETERS, _use)
