"""What the tools for the job's files share."""

from dataclasses import replace
from fnmatch import fnmatchcase

from shoal.actors.agent.run import Run
from shoal.actors.agent.tools import Arguments, Tool
from shoal.actors.spec.values import Json


def is_chosen(path: str, arguments: Arguments) -> bool:
    pattern = arguments.get("glob", "*").removeprefix("./").lstrip("/")
    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern.replace("**/", ""))


def seen(path: str, version: int, text: str) -> Json:
    """The result of a tool that is wrapped in `tracking`."""
    return {"path": path, "version": version, "text": text}


def tracking(tool: Tool) -> Tool:
    """Learns versions from the journaled result, so that a replay knows them too."""

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        result = await tool.use(run, key, arguments)
        if not isinstance(result, dict) or "version" not in result:  # a hook replaced it
            return result
        run.seen_files[result["path"]] = result["version"]
        return result["text"]

    return replace(tool, use=use)
