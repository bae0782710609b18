"""Reading a job file. It is also offered once a text is parked, and then reaches nothing else."""

from shoal.actors.agent import job_files
from shoal.actors.agent.builtins.files import seen, tracking
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in, matches
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

NAME = "files.read"
COUNT = {"type": "integer", "minimum": 0}


async def _read(run: Run, key: str, arguments: Arguments) -> Json:
    path = job_files.inside_job(arguments["path"])
    if path not in run.parked and not matches(NAME, run.kit.agent.tools):
        raise ShoalError(f"There is no parked text {path}.", Cause.NOT_FOUND)
    file, version = await job_files.read(run, path)
    if file.text is None:
        return seen(path, version, f"{path} is not text; it has {len(file.content)} bytes.")
    start = int(arguments.get("offset", 0))  # to JSON Schema, 1.0 is an integer
    length = int(arguments.get("length", len(file.text)))
    return seen(path, version, file.text[start : start + length])


def tool(kit: Kit) -> Tool:
    description = "Read a job file, or `length` characters of it from `offset`."
    part = {"offset": COUNT, "length": COUNT}
    return tracking(built_in(NAME, description, _read, {"path": "string"}, part, read_only=True))
