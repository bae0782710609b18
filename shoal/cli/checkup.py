"""`shoal check`: really trying everything that a team depends on."""

import asyncio
from collections.abc import Awaitable

import click

from shoal.actors.agent.mcp.servers import McpServers
from shoal.actors.agent.models import local, open_model
from shoal.actors.agent.tools import matches
from shoal.actors.spec.chat import Prompt, UserMessage
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.team import Team
from shoal.cli.output import visible
from shoal.skills.catalog import Catalog


async def check_team(team: Team) -> bool:
    click.echo(
        f"ok    team {team.name}: {len(team.agents)} agent(s), {len(team.workflows)} workflow(s)"
    )
    servers = McpServers(team.servers, team.folder)
    used = {name for it in team.agents.values() if it.has_model_loop for name in team.models_of(it)}
    trials = {
        **{f"model {name}": _try_model(team, name) for name in team.models if name in used},
        **{f"MCP server {name}": _try_server(team, servers, name) for name in team.servers},
        "skills": _try_skills(team),
    }
    try:
        return all(await asyncio.gather(*(_report(what, trial) for what, trial in trials.items())))
    finally:
        await servers.close()


async def _report(what: str, trial: Awaitable[str]) -> bool:
    try:
        click.echo(visible(f"ok    {what}: {await trial}"))
    except ShoalError as error:
        click.echo(visible(f"FAIL  {what}: {error}"))
        return False
    return True


async def _try_model(team: Team, name: str) -> str:
    spec = team.models[name]
    if spec.provider == "local":
        weights = await asyncio.to_thread(local.prepare, spec, team.folder)
        (await asyncio.to_thread(local.LocalServer, weights, spec)).close()
        return f"{weights.name} loads"
    model = open_model(spec.model_copy(update={"max_tokens": 16}))
    try:
        await model.complete(Prompt("", [UserMessage("Say ok.")]))
    finally:
        await model.close()
    return f"{spec.use} answers"


async def _try_server(team: Team, servers: McpServers, name: str) -> str:
    tools = [f"{name}.{tool.name}" for tool in await servers.list_tools(name)]
    for agent_name, agent in team.agents.items():
        for pattern in (*agent.tools, *agent.approve):
            if pattern.startswith(f"{name}.") and not any(matches(it, [pattern]) for it in tools):
                has = ", ".join(tools) or "no tools"
                raise ShoalError(
                    f"{agent_name} lists {pattern}, which matches nothing; it has {has}"
                )
    return f"{len(tools)} tool(s)"


async def _try_skills(team: Team) -> str:
    catalog = Catalog.scan([team.folder / folder for folder in team.skills])
    if catalog.problems:
        raise ShoalError("\n      ".join(map(str, catalog.problems)))
    return f"{len(catalog.skills)} available"
