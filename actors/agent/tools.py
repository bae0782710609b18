"""Tools, and what every call of one passes: hooks, approval, the journal and redaction."""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

from shoal.actors.agent.journal import Perform, Performance
from shoal.actors.agent.redaction import redact as redact_fields
from shoal.actors.agent.run import Run
from shoal.actors.spec.chat import ToolSpec
from shoal.actors.spec.failure import Cause, ShoalError, failure_of
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.values import Json, digest, plain
from shoal.actors.spec.work import Call

MAX_NAME_CHARS = 64
MAX_LOGGED_NAME_CHARS = 200

Arguments = dict[str, Json]


@dataclass(frozen=True)
class Tool:
    name: str
    """As it is granted: `server.tool`, `module:function`, or a built-in's name."""
    description: str
    parameters: dict[str, Json]
    use: Callable[[Run, str, Arguments], Awaitable[Json]]
    """Takes the run, the call's key and the arguments, and goes through the journal."""
    read_only: bool = False
    kept_by: str | None = None
    """Its latest result for each value of this argument outlives a summary."""
    carried: bool = True
    """If not, it can be called but is not described in the prompt."""


class Pictured(dict[str, Json]):
    """A result with `text` and `images`. Being a type, no JSON can pass for it."""


class Withheld(Exception):
    """A hook refused a result. It is no error of the call's, which did take effect."""


class Toolset:
    """Some tools, under names that every provider accepts."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.granted = {tool.name: tool for tool in tools}
        self.shown: dict[str, Tool] = {}
        for name, tool in self.granted.items():
            shown = re.sub(r"[^A-Za-z0-9_-]", "_", name.rpartition(":")[2])
            if shown in self.shown or len(shown) > MAX_NAME_CHARS:
                shown = f"{shown[: MAX_NAME_CHARS - 9]}_{digest(name)[:8]}"
            self.shown[shown] = tool

    def plus(self, *tools: Tool) -> "Toolset":
        """A tool that is here already keeps its place."""
        return Toolset(
            [*self.granted.values(), *(it for it in tools if it.name not in self.granted)]
        )

    @cached_property
    def read_only(self) -> "Toolset":
        return Toolset(tool for tool in self.granted.values() if tool.read_only)

    @cached_property
    def specs(self) -> list[ToolSpec]:
        shown = self.shown.items()
        return [ToolSpec(name, it.description, it.parameters) for name, it in shown if it.carried]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def has_effect(run: Run, name: str) -> bool:
    """Safe to repeat need not mean harmless, so `repeatable` counts for no read-only task."""
    agent = run.kit.agent
    is_repeatable = not run.envelope.read_only and matches(name, agent.repeatable)
    return not (is_repeatable or matches(name, agent.read_only))


async def call_tool(
    run: Run,
    key: str,
    name: str,
    arguments: Arguments,
    perform: Perform,
    *,
    repeatable: bool = False,
    redact: bool = True,
    unconfined: bool = False,
) -> Json:
    """One journaled call, with the agent's hooks, approvals, `repeatable` and `redact` applied.

    An `unconfined` call needs approval and counts as a side effect, whatever the team file says.
    """
    agent, call = run.kit.agent, tool_call(run, key, name, repeatable=repeatable)
    if unconfined:
        call.effect = call.approve = True

    async def perform_and_screen(performance: Performance) -> object:
        with redacted_errors(run):
            result = await perform(performance)
        try:
            return await screened(run, name, performance.arguments, result, redact=redact)
        except Withheld as notice:
            return str(notice)

    is_screened = agent.hooks.after_tool or agent.redact
    return await run.journal.call(
        call, await prepared(run, call, arguments), perform_and_screen if is_screened else perform
    )


def tool_call(
    run: Run, key: str, name: str, *, repeatable: bool, server: str | None = None
) -> Call:
    agent = run.kit.agent
    effect = not repeatable and has_effect(run, name)
    return Call(key, "tool", name, effect, matches(name, agent.approve), server)


async def prepared(run: Run, call: Call, arguments: Arguments) -> Arguments:
    if (hook := run.kit.agent.hooks.before_tool) and not run.journal.recorded(call.key):
        arguments = plain(await run.kit.hook(hook, call.name, plain(arguments)))
    return arguments


async def screened(
    run: Run, name: str, arguments: Arguments, result: object, *, redact: bool = True
) -> object:
    """A result as it may be stored and shown."""
    if redact and run.kit.agent.redact:
        try:
            result = redacted(run, plain(result))
        except ShoalError:  # the journal refuses it too, and knows what that means for the call
            return result
    if not (hook := run.kit.agent.hooks.after_tool):
        return result
    try:
        return await run.kit.hook(hook, name, arguments, result)
    except ShoalError as refusal:
        raise Withheld(f"The call was made, and its result is withheld. {refusal}") from None


def redacted(run: Run, value: Json) -> Json:
    fields = run.kit.agent.redact
    return redact_fields(fields, value) if fields else value


@contextmanager
def redacted_errors(run: Run) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = failure_of(error)
        raise ShoalError.of(replace(failure, message=redacted(run, failure.message))) from None


async def refuse(run: Run, key: str, name: str, error: ShoalError) -> Json:
    """Raises through the journal, so that a replay does not make the call if it could by then."""

    async def perform(_: Performance) -> None:
        raise error

    return await run.journal.call(Call(key, "tool", name[:MAX_LOGGED_NAME_CHARS]), None, perform)


def built_in(
    name: str,
    description: str,
    act: Callable[[Run, str, Arguments], Awaitable[object]],
    required: dict[str, Json],
    optional: dict[str, Json] | None = None,
    *,
    read_only: bool = False,
    kept_by: str | None = None,
) -> Tool:
    """A tool whose `act` is safe to run twice. A parameter is given by its schema or its type."""
    properties = {
        parameter: {"type": schema} if isinstance(schema, str) else schema
        for parameter, schema in (required | (optional or {})).items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(required)}

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments(name, parameters, arguments)

        def perform(performance: Performance) -> Awaitable[object]:
            if performance.arguments != arguments:  # a person or a hook has changed them
                check_arguments(name, parameters, performance.arguments)
            return act(run, key, performance.arguments)

        # What these read is the team's own, and a file read without a field would be saved so.
        return await call_tool(run, key, name, arguments, perform, repeatable=True, redact=False)

    return Tool(name, description, parameters, use, read_only, kept_by)


def check_arguments(name: str, parameters: dict[str, Json], arguments: Arguments) -> None:
    if miss := schema_errors(parameters, arguments):
        raise ShoalError(f"The arguments do not fit {name}: {miss}", Cause.INVALID)
