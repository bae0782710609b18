"""Tools for the job's files."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from shoal.actors.agent import job_files
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in, matches
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

MAX_MATCHES = 100
MATCH_CHARS = 200
COUNT = {"type": "integer", "minimum": 0}


async def _list(run: Run, key: str, arguments: Arguments) -> list[str]:
    return [path for path in await job_files.list_paths(run) if _is_chosen(path, arguments)]


async def _read(run: Run, key: str, arguments: Arguments) -> Json:
    path = job_files.inside_job(arguments["path"])
    if path not in run.parked and not matches(READ.name, run.kit.agent.tools):
        raise ShoalError(f"There is no parked text {path}.", Cause.NOT_FOUND)
    file, version = await job_files.read(run, path)
    if file.text is None:
        return _seen(path, version, f"{path} is not text; it has {len(file.content)} bytes.")
    start = arguments.get("offset", 0)
    return _seen(path, version, file.text[start : start + arguments.get("length", len(file.text))])


async def _grep(run: Run, key: str, arguments: Arguments) -> str:
    granted = await job_files.read_all(run) if matches(GREP.name, run.kit.agent.tools) else {}
    stored = {path: file.text for path, (file, _) in granted.items()}
    wanted, found = arguments["text"].casefold(), list[str]()
    for path, text in (stored | run.parked).items():
        offset = 0
        for line in (text or "").splitlines(keepends=True) if _is_chosen(path, arguments) else ():
            if (column := line.casefold().find(wanted)) >= 0:
                start = max(0, column - MATCH_CHARS // 2)
                found.append(
                    f"{path}@{offset + start}: {line[start : start + MATCH_CHARS].rstrip()}"
                )
                if len(found) == MAX_MATCHES:
                    return "\n".join([*found, "There may be more."])
            offset += len(line)
    return "\n".join(found) or "No match."


async def _write(run: Run, key: str, arguments: Arguments) -> Json:
    path = job_files.inside_job(arguments["path"])
    content = arguments["text"].encode()
    version = await job_files.write(run, key, path, content, run.seen_files.get(path, 0))
    return _seen(path, version, f"Wrote {path}.")


async def _edit(run: Run, key: str, arguments: Arguments) -> Json:
    path, old = job_files.inside_job(arguments["path"]), arguments["old"]
    file, version = await job_files.read(run, path)
    if file.written_by != run.idempotency_key(key):  # or else a try before a crash got through
        if (count := (file.text or "").count(old)) != 1:
            raise ShoalError(
                f"`old` must occur once in {path}; it occurs {count} times.", Cause.INVALID
            )
        content = (file.text or "").replace(old, arguments["new"]).encode()
        version = await job_files.write(run, key, path, content, run.seen_files.get(path, 0))
    return _seen(path, version, f"Edited {path}.")


def _is_chosen(path: str, arguments: Arguments) -> bool:
    pattern = arguments.get("glob", "*").lstrip("/")
    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", ""))


def _seen(path: str, version: int, text: str) -> Json:
    return {"path": path, "version": version, "text": text}


def _tracking(tool: Tool) -> Tool:
    """Learns versions from the journaled result, so that a replay knows them too."""

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        result = await tool.use(run, key, arguments)
        if not isinstance(result, dict) or "version" not in result:  # a hook replaced it
            return result
        run.seen_files[result["path"]] = result["version"]
        return result["text"]

    return replace(tool, use=use)


READ = _tracking(
    built_in(
        "files.read",
        "Read a job file, or `length` characters of it from `offset`.",
        _read,
        {"path": "string"},
        {"offset": COUNT, "length": COUNT},
        read_only=True,
    )
)
GREP = built_in(
    "files.grep",
    "Find lines that contain a text, as path@offset.",
    _grep,
    {"text": "string"},
    {"glob": "string"},
    read_only=True,
)
FOR_PARKED = (READ, GREP)
"""Offered once a text is parked. Without a grant they reach nothing else."""


def tools(kit: Kit) -> Iterator[Tool]:
    description = "List the job's files, which colleagues share."
    yield built_in("files.list", description, _list, {}, {"glob": "string"}, read_only=True)
    yield from (READ, GREP)
    where = "" if "" in kit.agent.writes else f" under {', '.join(kit.agent.writes)}"
    description = f"Write a job file{where}. To replace one, read it first."
    yield _tracking(
        built_in("files.write", description, _write, {"path": "string", "text": "string"})
    )
    description = "Replace one piece of a file that you have read."
    parameters = {"path": "string", "old": "string", "new": "string"}
    yield _tracking(built_in("files.edit", description, _edit, parameters))
