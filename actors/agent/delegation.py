"""Handing work to another agent, a workflow, or a fresh copy of oneself."""

from collections.abc import Iterator

from shoal.actors.agent.remote.directory import directory_of
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in, check_arguments
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.team import UNDESCRIBED
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import Call

DELEGATE = "delegate"
DESCRIBE = "describe_colleagues"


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
    offerings = kit.team.offerings
    undescribed = [
        name
        for name in kit.agent.delegates
        if name not in offerings or offerings[name].description == UNDESCRIBED
    ]
    if undescribed:
        yield _describing(undescribed)
    lines = ["Give a task to a colleague, who sees only what you write. Calls run in parallel."]
    for name in kit.agent.delegates:
        if name in undescribed:
            lines.append(f"- {name}: Outside the team. Call {DESCRIBE} to learn what it does.")
            continue
        offering = offerings[name]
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


def _describing(names: list[str]) -> Tool:
    """Cards come and change at run time, while a tool's description is fixed."""

    async def describe(run: Run, key: str, arguments: Arguments) -> Json:
        entries = {it.name: it for it in await directory_of(run.kit).entries()}
        return {
            name: {"description": it.description, "input": it.input, "up": not it.problem}
            if (it := entries.get(name))
            else {"up": False}
            for name in names
        }

    about = "Say what the colleagues outside the team do, and what input they take."
    return built_in(DESCRIBE, about, describe, {}, read_only=True)
