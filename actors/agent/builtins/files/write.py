"""Writing a whole job file."""

from shoal.actors.agent import job_files
from shoal.actors.agent.builtins.files import seen, tracking
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.actors.spec.values import Json


async def _write(run: Run, key: str, arguments: Arguments) -> Json:
    path = job_files.inside_job(arguments["path"])
    version = await job_files.write(run, key, path, arguments["text"])
    return seen(path, version, f"Wrote {path}.")


def tool(kit: Kit) -> Tool:
    where = "" if "" in kit.agent.writes else f" under {', '.join(kit.agent.writes)}"
    about = f"Write a job file{where}. To replace one, read it first."
    return tracking(built_in("files.write", about, _write, {"path": "string", "text": "string"}))
