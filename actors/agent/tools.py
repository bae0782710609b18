"""The tools that an agent is granted, and nothing else."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial

from shoal.actors.agent.function_tools import FunctionTool
from shoal.actors.agent.journal import INCIDENTAL, Perform, Performance
from shoal.actors.agent.mcp.types import McpTool
from shoal.actors.agent.run import Kit, Run
from shoal.actors.spec.chat import ToolSpec
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.values import Json, digest, plain
from shoal.actors.spec.work import Call

LISTING_TTL_S = 2.0
MAX_NAME_CHARS = 64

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
        return [ToolSpec(name, it.description, it.parameters) for name, it in self.shown.items()]


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


async def call_tool(
    run: Run,
    key: str,
    name: str,
    arguments: Arguments,
    perform: Perform,
    *,
    repeatable: bool = False,
    server: str | None = None,
) -> Json:
    """One journaled call, with the agent's hooks, approvals and `repeatable` applied."""
    kit, agent = run.kit, run.kit.agent
    if agent.hooks.before_tool and not run.journal.recorded(key):
        arguments = plain(await kit.hook(agent.hooks.before_tool, name, plain(arguments)))

    async def perform_and_hook(performance: Performance) -> object:
        assert agent.hooks.after_tool
        result = await perform(performance)
        try:
            return await kit.hook(agent.hooks.after_tool, name, performance.arguments, result)
        except ShoalError as refusal:  # not an error, since the call did take effect
            return f"The call was made, and its result is withheld. {refusal}"

    effect = not (repeatable or matches(name, agent.repeatable))
    call = Call(key, "tool", name, effect, matches(name, agent.approve), server)
    return await run.journal.call(
        call, arguments, perform_and_hook if agent.hooks.after_tool else perform
    )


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
        return await call_tool(
            run, key, name, arguments, lambda it: act(run, key, it.arguments), repeatable=True
        )

    return Tool(name, description, parameters, use, read_only, kept_by)


def check_arguments(name: str, parameters: dict[str, Json], arguments: Arguments) -> None:
    if miss := schema_errors(parameters, arguments):
        raise ShoalError(f"The arguments do not fit {name}: {miss}", Cause.INVALID)


class Toolbox:
    def __init__(self, kit: Kit, built_ins: Iterable[Tool]) -> None:
        self._kit = kit
        grants = kit.agent.tools
        functions = [_function_tool(kit, grant) for grant in grants if ":" in grant]
        self._local = [*built_ins, *functions]
        self._servers = kit.team.servers_of(kit.agent)
        self._listed: dict[str, list[McpTool]] = {}
        self._toolset = Toolset(self._local)
        self._fresh_until = 0.0

    async def toolset(self, run: Run) -> Toolset:
        if self._servers and time.monotonic() >= self._fresh_until:
            if self._listed:  # others go on with the present list meanwhile
                self._fresh_until = time.monotonic() + LISTING_TTL_S
            listed = {server: await self._list(run, server) for server in self._servers}
            if listed != self._listed:
                remote = [_mcp_tool(name, tool) for name, tools in listed.items() for tool in tools]
                granted = [tool for tool in remote if matches(tool.name, self._kit.agent.tools)]
                self._listed, self._toolset = listed, Toolset([*self._local, *granted])
        return self._toolset.read_only if run.envelope.read_only else self._toolset

    async def _list(self, run: Run, server: str) -> list[McpTool]:
        access = self._kit.servers(server)
        try:
            return await access.list_tools(server)
        except ShoalError:
            if server in self._listed:
                return self._listed[server]

        # As a call, the listing gets backoff and the server's circuit breaker.
        tools: list[McpTool] = []

        async def perform(_: Performance) -> None:
            tools.extend(await access.list_tools(server))

        key = f"{INCIDENTAL}list#{server}#{time.time_ns()}"
        await run.journal.call(Call(key, "tool", f"{server}.*", server=server), None, perform)
        return tools


def _function_tool(kit: Kit, reference: str) -> Tool:
    function = FunctionTool(kit.function(reference))

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        bind = partial(function.bind, idempotency_key=run.idempotency_key(key))
        bind(arguments)  # so that nobody is asked to approve a call that cannot run

        async def perform(performance: Performance) -> object:
            return await kit.invoke(bind(performance.arguments))

        return await call_tool(run, key, reference, arguments, perform)

    read_only = matches(reference, kit.agent.repeatable)
    return Tool(reference, function.description, function.parameters, use, read_only)


def _mcp_tool(server: str, listed: McpTool) -> Tool:
    name = f"{server}.{listed.name}"

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments(name, listed.parameters, arguments)
        meta = {"shoal/idempotencyKey": run.idempotency_key(key)}

        async def perform(performance: Performance) -> Json:
            access = run.kit.servers(server)
            result = await access.call_tool(server, listed.name, performance.arguments, meta)
            return (
                {"text": result.value, "images": result.images} if result.images else result.value
            )

        return await call_tool(
            run, key, name, arguments, perform, repeatable=listed.read_only, server=server
        )

    return Tool(name, listed.description, listed.parameters, use, listed.read_only)
