"""Handing work to another agent, a workflow, or a fresh copy of oneself."""

from collections.abc import Iterator

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, check_arguments
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import Call

DELEGATE = "delegate"


async def delegate(run: Run, key: str, to: str, text: str, input: Json = None) -> Json:
    if to not in (allowed := run.kit.agent.delegates):
        message = (
            f"{run.kit.name} may not call '{to}'. Its delegates: {', '.join(allowed) or 'none'}."
        )
        raise ShoalError(message, Cause.REFUSED)
    return await run.journal.call(Call(key, "agent", to), {"text": text, "input": input})


def tools(kit: Kit) -> Iterator[Tool]:
    if not kit.agent.delegates:
        return
    lines = ["Give a task to a colleague, who sees only what you write. Calls run in parallel."]
    for name in kit.agent.delegates:
        offering = kit.team.offerings[name]
        takes = f" Input: {as_text(offering.input)}" if offering.input else ""
        about = "A fresh copy of you." if name == kit.name else offering.description
        lines.append(f"- {name}: {about}{takes}")
    parameters = {
        "type": "object",
        "properties": {
            "to": {"type": "string", "enum": kit.agent.delegates},
            "task": {"type": "string"},
            "input": {"description": "JSON, for a colleague that takes input."},
        },
        "required": ["to", "task"],
    }

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        if (hook := kit.agent.hooks.before_tool) and not run.journal.recorded(key):
            arguments = plain(await kit.hook(hook, DELEGATE, arguments))
        check_arguments(DELEGATE, parameters, arguments)
        return await delegate(run, key, arguments["to"], arguments["task"], arguments.get("input"))

    yield Tool(DELEGATE, "\n".join(lines), parameters, use, read_only=True)
