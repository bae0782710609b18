"""All of an agent's tools on one replica. When they are many, a model searches for them."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from pydantic_core import to_json

from shoal.actors.agent.function_tools import FunctionTool
from shoal.actors.agent.journal import INCIDENTAL, Performance
from shoal.actors.agent.matching import match
from shoal.actors.agent.mcp.calls import call_vanished, is_finished, mcp_tool, presentable
from shoal.actors.agent.mcp.listing import Listing
from shoal.actors.agent.mcp.reads import read_tools
from shoal.actors.agent.mcp.types import McpTool
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import (
    Arguments,
    Tool,
    Toolset,
    built_in,
    call_tool,
    check_arguments,
    matches,
    refuse,
)
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

FIND, CALL = "find_tools", "call_tool"
MAX_CARRIED = 40
CARRIED_BYTES_PER_TOKEN = 0.75
"""For each token of the model's context: about a quarter of it."""
MAX_FOUND = 5
MAX_NAMED = 40

_CALL_PARAMETERS = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
    "required": ["name"],
}


class Toolbox:
    def __init__(self, kit: Kit, built_ins: Iterable[Tool]) -> None:
        self._kit = kit
        grants = kit.agent.tools
        self._built_ins = [*built_ins, *read_tools(kit)]
        self._functions = [_function_tool(kit, grant) for grant in grants if ":" in grant]
        self._local = {tool.name: tool for tool in (*self._built_ins, *self._functions)}
        named = {grant.partition(".")[0] for grant in grants}
        self._listings = {
            server: Listing(kit, server)
            for server in kit.team.servers_of(kit.agent)
            if server in named or not kit.team.servers[server].disabled
        }
        self._sources: list[dict[str, Tool]] | None = None
        self._toolset = Toolset([])

    @property
    def can_change(self) -> bool:
        return bool(self._listings)

    async def toolset(self, run: Run) -> Toolset:
        """What a model may call. It is the same object until a server's list changes."""
        if stale := [(name, it) for name, it in self._listings.items() if not it.is_fresh]:
            key = f"{INCIDENTAL}list#{time.time_ns()}"
            await asyncio.gather(*(it.require(run, f"{key}#{name}") for name, it in stale))
        return self._present(run)

    async def call_shown(
        self, run: Run, key: str, toolset: Toolset, name: str, arguments: Arguments
    ) -> Json:
        """A model's call, by the name that it was shown."""
        if tool := toolset.shown.get(name):
            return await tool.use(run, key, arguments)
        if run.journal.began(key):
            return await call_vanished(run, key, name, arguments)
        carried = ", ".join(spec.name for spec in toolset.specs)
        error = ShoalError(f"There is no tool {name}. Use: {carried}.")
        if self.can_change:
            return await refuse(run, key, name, error)
        raise error

    async def call(self, run: Run, key: str, name: str, arguments: Arguments) -> Json:
        """A function's call, by the granted name. It waits for no server but that tool's."""
        server, _, short_name = name.partition(".")
        tool = self._local.get(name)
        listing = None if tool else self._listings.get(server)
        if listing is None or not matches(name, self._kit.agent.tools):
            if tool and (tool.read_only or not run.envelope.read_only):
                return await tool.use(run, key, arguments)
            raise self._missing(name, [*self._local, *self._kit.agent.tools])
        if run.journal.began(f"{key}#list") or not run.journal.began(key):
            await listing.require(run, f"{key}#list")
        error = None
        if not is_finished(run, key):
            if name not in listing.tools:
                listing.expire()
            error = await listing.refresh()
        tool = listing.tools.get(name)
        if run.journal.began(key):
            tool = tool or mcp_tool(server, McpTool(short_name, "", {}), listing.expire)
        elif tool is None or (run.envelope.read_only and not tool.read_only):
            return await refuse(run, key, name, error or self._missing(name, listing.tools))
        return await tool.use(run, key, arguments)

    def _missing(self, name: str, others: Iterable[str]) -> ShoalError:
        names = list(dict.fromkeys(others))
        if name in names:
            message = f"{name} has side effects, and this task may only read."
        else:
            has = ", ".join(names[:MAX_NAMED]) + (", ..." if names[MAX_NAMED:] else "")
            message = f"{self._kit.name} has no tool '{name}'. It has: {has}."
        return ShoalError(message, Cause.REFUSED)

    def _present(self, run: Run) -> Toolset:
        sources = [listing.tools for listing in self._listings.values()]
        if sources != self._sources:
            listed = [tool for tools in sources for tool in tools.values()]
            self._sources, self._toolset = sources, self._arrange([*self._functions, *listed])
        return self._toolset.read_only if run.envelope.read_only else self._toolset

    def _arrange(self, tools: list[Tool]) -> Toolset:
        """Past what a prompt should carry, only those that are granted by name, or else none."""
        named = [tool for tool in tools if tool.name in self._kit.agent.tools]
        carried = {tool.name for tool in next(filter(self._fits, (tools, named, [])), [])}
        arranged = [
            presentable(it) if it.name in carried else replace(it, carried=False) for it in tools
        ]
        hidden = [tool for tool in arranged if not tool.carried]
        # Callable even while nothing is hidden, for a replay of a time when something was.
        search = self._search_tools(hidden) if hidden or self.can_change else []
        return Toolset([*self._built_ins, *arranged, *search])

    def _fits(self, tools: list[Tool]) -> bool:
        team = self._kit.team
        context = min(team.models[it].context_tokens for it in team.models_of(self._kit.agent))
        size = len(to_json([(it.name, it.description, it.parameters) for it in tools]))
        return len(tools) <= MAX_CARRIED and size <= CARRIED_BYTES_PER_TOKEN * context

    def _search_tools(self, hidden: list[Tool]) -> list[Tool]:
        """What is found comes as a result, so the tools at the prompt's head never change."""
        sources = list(dict.fromkeys(it.name.split(".")[0].split(":")[0] for it in hidden))
        about = (
            f"Search your {len(hidden)} further tools (from {', '.join(sources[:MAX_NAMED])}) by"
            f" what you want done. Then use {CALL}."
        )
        find = built_in(FIND, about, self._find, {"query": "string"}, read_only=True)
        about = f"Call a tool that {FIND} found."
        call = Tool(CALL, about, _CALL_PARAMETERS, self._call_found, read_only=True)
        return [replace(tool, carried=bool(hidden)) for tool in (find, call)]

    async def _find(self, run: Run, key: str, arguments: Arguments) -> Json:
        query, shown = arguments["query"], self._present(run).shown.items()
        tools = {name: it for name, it in shown if not it.carried and it.name not in (FIND, CALL)}
        descriptions = {name: tool.description for name, tool in tools.items()}
        ranked = await match(run.kit.team, descriptions, lambda it: it.rank(query, MAX_FOUND))
        names = [query] if query in tools else [it.name for it in ranked]
        found = {
            name: {"description": tools[name].description, "parameters": tools[name].parameters}
            for name in names
        }
        return found or "No tool matches. Try other words."

    async def _call_found(self, run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments(CALL, _CALL_PARAMETERS, arguments)
        name, given = arguments["name"], arguments.get("arguments", {})
        return await self.call_shown(run, key, self._present(run), name, given)


def _function_tool(kit: Kit, reference: str) -> Tool:
    function = FunctionTool(kit.function(reference))

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        bind = partial(function.bind, idempotency_key=run.idempotency_key(key))
        if not run.journal.began(key):
            bind(arguments)  # so that nobody is asked to approve a call that cannot run

        async def perform(performance: Performance) -> object:
            return await kit.invoke(bind(performance.arguments))

        return await call_tool(run, key, reference, arguments, perform)

    read_only = matches(reference, kit.agent.read_only)
    return Tool(reference, function.description, function.parameters, use, read_only)
