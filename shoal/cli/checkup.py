"""`shoal check`: really trying everything that a team depends on."""

import asyncio
from collections.abc import Awaitable
from difflib import get_close_matches

import click

from shoal.actors.agent.mcp.servers import McpServers
from shoal.actors.agent.models import local, open_model
from shoal.actors.agent.remote.checkup import remote_trials
from shoal.actors.agent.skills.checkup import check_skills
from shoal.actors.agent.tools import matches
from shoal.actors.spec.chat import Prompt, UserMessage
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.team import BUILT_IN_TOOLS, Agent, Team
from shoal.cli.output import visible

NEAREST = 10


async def check_team(team: Team) -> bool:
    click.echo(
        f"ok    team {team.name}: {len(team.agents)} agent(s), {len(team.workflows)} workflow(s)"
    )
    servers = McpServers(team.servers, team.folder)
    used = {name for it in team.agents.values() if it.has_model_loop for name in team.models_of(it)}
    trials = {
        **{f"model {name}": _try_model(team, name) for name in team.models if name in used},
        **{f"MCP server {name}": _try_server(team, servers, name) for name in team.servers},
        **remote_trials(team),
        "skills": check_skills(team),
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
    grants = [
        (agent_name, grant)
        for agent_name, agent in team.agents.items()
        for grant in (*agent.tools, *agent.approve)
        if grant.startswith(f"{name}.") and ":" not in grant and grant not in BUILT_IN_TOOLS
    ]
    readers = [it for it, agent in team.agents.items() if name in _read_from(agent)]
    if team.servers[name].disabled:
        if users := [*(agent for agent, _ in grants), *readers]:
            raise ShoalError(f"it is disabled, and {users[0]} uses it. Remove one or the other.")
        return "disabled"
    tools = [f"{name}.{tool.name}" for tool in await servers.list_tools(name)]
    readable = 0
    if readers or not tools:
        readable = len(await servers.list_resources(name)) + len(await servers.list_prompts(name))
    if not tools and (grants or not readable):
        raise ShoalError(
            "it answers, but has no tools. Check its `args` and `env`, and what its key may use."
            + servers.stderr_of(name)
        )
    for agent, grant in grants:
        if not any(matches(tool, [grant]) for tool in tools):
            nearest = ", ".join(get_close_matches(grant, tools, NEAREST, cutoff=0))
            raise ShoalError(f"{agent} lists {grant}, which matches nothing. Nearest: {nearest}.")
    return f"{len(tools)} tool(s)" + (f", {readable} to read" if readable else "")


def _read_from(agent: Agent) -> list[str]:
    return [grant.partition(".")[0] for grant in agent.reads]
