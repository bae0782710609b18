"""Commands for MCP: the tools that a team uses, their audit log, and the team as tools."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoal.cli import options
from shoal.cli.options import Place

if TYPE_CHECKING:
    from shoal.actors.spec.queries import CallRecord
    from shoal.client import Client

PAGE = 200
SHOWN_CHARS = 120


@click.command()
@options.team
@click.argument("name", default="*")
@click.option("--call", "arguments", type=options.JsonText(), help="Call NAME with this object.")
@options.as_json
def tools(team: Path, name: str, arguments: Any, as_json: bool) -> None:
    """List the tools of a team's MCP servers, or call one.

    NAME is a server, a `server.tool`, or a pattern.
    """
    import asyncio

    from shoal.actors.spec.loading import load_team
    from shoal.cli import by_hand

    if arguments is None:
        if not asyncio.run(by_hand.list_tools(load_team(team), name, as_json=as_json)):
            sys.exit(1)
    elif isinstance(arguments, dict) and "." in name:
        asyncio.run(by_hand.call_tool(load_team(team), name, arguments, as_json=as_json))
    else:
        raise click.UsageError("Call a tool as: shoal tools TEAM server.tool --call '{...}'")


@click.command()
@click.option("--job", help="Only this job's calls.")
@click.option("--agent", help="Only this agent's calls.")
@click.option("--tool", help="Only calls of this tool, such as orders.refund.")
@click.option("--all", "every_kind", is_flag=True, help="Also models, steps, agents and questions.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@options.place
def audit(
    place: Place,
    job: str | None,
    agent: str | None,
    tool: str | None,
    every_kind: bool,
    limit: int,
    as_json: bool,
) -> None:
    """List the tool calls that agents made, newest first."""
    from pydantic import TypeAdapter

    from shoal.actors.spec.queries import CallPage
    from shoal.cli.output import print_result
    from shoal.cli.reach import reach

    filters = {"job": job, "agent": agent, "name": tool, "kind": None if every_kind else "tool"}

    async def read(client: "Client") -> list["CallRecord"]:
        calls: list[CallRecord] = []
        before = None
        while len(calls) < limit:
            size = min(PAGE, limit - len(calls))
            body = await client.wire.get("/api/calls", **filters, before=before, limit=size)
            page = TypeAdapter(CallPage).validate_json(body)
            calls += page.calls
            if (before := page.next) is None:
                break
        return calls

    calls = reach(place, read)
    print_result(calls, map(_line, calls), as_json)


@click.command()
@options.team
@options.model
@options.state
def mcp(team: Path, model: str | None, state: Path | None) -> None:
    """Offer a team's agents and workflows as MCP tools, on stdio."""
    from shoal.cli.stdio import Stdio

    Stdio(Place(team, state, model=model)).run()


def _line(call: "CallRecord") -> str:
    from shoal.actors.spec.values import as_text

    def brief(value: object) -> str:
        return "" if value is None else " ".join(as_text(value)[:SHOWN_CHARS].split())

    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(call.at))
    if call.error:
        outcome = f"{call.error.cause}: {brief(call.error.message)}"
    else:
        outcome = "in flight" if call.ended is None else f"ok: {brief(call.outcome)}"
    what = f"{brief(call.name)}({brief(call.arguments)})"
    return f"{when}  {call.job}  {call.agent} for {call.caller}  {what}  {outcome}"
