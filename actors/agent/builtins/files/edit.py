"""Replacing one piece of a job file."""

from shoal.actors.agent import job_files
from shoal.actors.agent.builtins.files import seen, tracking
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json


async def _edit(run: Run, key: str, arguments: Arguments) -> Json:
    path, old = job_files.inside_job(arguments["path"]), arguments["old"]
    file, version = await job_files.read(run, path)
    if file.text is None:
        raise ShoalError(f"{path} is not text.", Cause.INVALID)
    if file.written_by != run.idempotency_key(key):  # or else a try before a crash got through
        if (count := file.text.count(old)) != 1:
            message = f"`old` must occur once in {path}; it occurs {count} times."
            raise ShoalError(message, Cause.INVALID)
        version = await job_files.write(run, key, path, file.text.replace(old, arguments["new"]))
    return seen(path, version, f"Edited {path}.")


def tool(kit: Kit) -> Tool:
    description = "Replace one piece of a file that you have read."
    parameters = {"path": "string", "old": "string", "new": "string"}
    return tracking(built_in("files.edit", description, _edit, parameters))
