"""`shoal tools`: a team's MCP tools, listed and called with no agent between."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from shoal.actors.agent.mcp.forms import response_to, wording
from shoal.actors.agent.mcp.servers import McpServers
from shoal.actors.agent.mcp.types import Answers, InputRequest, InputResponse, McpResult
from shoal.actors.agent.tools import matches
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json, plain
from shoal.cli.output import print_json, print_value, say, visible

SUMMARY_CHARS = 80


async def list_tools(team: Team, pattern: str, *, as_json: bool) -> bool:
    """Says whether every server answered."""
    pattern = pattern if "." in pattern else f"{pattern}.*"
    names = [name for name in team.servers if matches(name, [pattern.partition(".")[0]])]
    if not names:
        known = ", ".join(team.servers) or "none"
        raise ShoalError(f"No MCP server matches {pattern}. The team has: {known}.", Cause.INVALID)
    failures: list[ShoalError] = []

    async def rows_of(server: str) -> list[dict[str, Json]]:
        if team.servers[server].disabled:
            say(f"MCP server '{server}' is disabled.")
            return []
        try:
            listed = await servers.list_tools(server)
        except ShoalError as error:
            say(str(error))
            failures.append(error)
            return []
        return [
            plain(tool) | {"name": name, "agents": _granted_to(team, name)}
            for tool in listed
            if matches(name := f"{server}.{tool.name}", [pattern])
        ]

    async with _opened(team) as servers:
        rows = [row for rows in await asyncio.gather(*map(rows_of, names)) for row in rows]
    if not (rows or failures):
        raise ShoalError(f"No tool matches {pattern}.", Cause.NOT_FOUND)
    if as_json:
        print_json(rows)
    else:
        _print(rows)
    return not failures


async def call_tool(team: Team, name: str, arguments: dict[str, Json], *, as_json: bool) -> None:
    server, _, tool = name.partition(".")
    answers: Answers | None = None
    async with _opened(team) as servers:
        while True:
            result = await servers.call_tool(server, tool, arguments, None, answers, say)
            if not (asked := result.input_required):
                break
            responses = {key: _prompt(request) for key, request in asked["requests"].items()}
            answers = {"state": asked["state"], "responses": responses}
    _print_outcome(result, as_json)


@asynccontextmanager
async def _opened(team: Team) -> AsyncIterator[McpServers]:
    servers = McpServers(team.servers, team.folder)
    try:
        yield servers
    finally:
        await servers.close()


def _granted_to(team: Team, tool: str) -> list[str]:
    return [name for name, agent in team.agents.items() if matches(tool, agent.tools)]


def _print(rows: list[dict[str, Json]]) -> None:
    for row in rows:
        marks = ["read-only"] * row["read_only"] + [", ".join(row["agents"]) or "not granted"]
        click.echo(visible(f"{row['name']}  ({'; '.join(marks)})"))
        about = row["description"] if len(rows) == 1 else " ".join(row["description"].split())
        if about:
            click.echo(visible(f"  {about if len(rows) == 1 else about[:SUMMARY_CHARS]}"))
    if len(rows) == 1:
        print_value(rows[0]["parameters"])


def _print_outcome(result: McpResult, as_json: bool) -> None:
    if as_json:
        print_json({"value": result.value, "images": result.images})
        return
    print_value(result.value)
    for image in result.images:
        say(f"[An {image.media_type} comes with it, which --json includes.]")


def _prompt(request: InputRequest) -> InputResponse:
    say(wording(request))
    while line := sys.stdin.readline():
        try:
            return response_to(request, line.rstrip("\r\n"))
        except ShoalError as error:
            say(str(error))
    raise ShoalError("The tool asked for input, and stdin has ended.", Cause.INVALID)
