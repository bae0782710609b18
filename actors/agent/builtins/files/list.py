"""Listing the job's files."""

from shoal.actors.agent import job_files
from shoal.actors.agent.builtins.files import is_chosen
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in


async def _list(run: Run, key: str, arguments: Arguments) -> list[str]:
    return [path for path in await job_files.list_paths(run) if is_chosen(path, arguments)]


def tool(kit: Kit) -> Tool:
    description = "List the job's files, which colleagues share."
    return built_in("files.list", description, _list, {}, {"glob": "string"}, read_only=True)
