"""Searching job files. It is also offered once a text is parked, and then reaches nothing else."""

import re
from collections.abc import Iterator
from itertools import islice

from shoal.actors.agent import job_files
from shoal.actors.agent.builtins.files import is_chosen
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in, matches

NAME = "files.grep"
MAX_EXCERPTS = 100
EXCERPT_CHARS = 200


async def _grep(run: Run, key: str, arguments: Arguments) -> str:
    granted = await job_files.read_all(run) if matches(NAME, run.kit.agent.tools) else {}
    texts = {path: file.text or "" for path, (file, _) in granted.items()} | run.parked
    found = (
        f"{path}@{offset}: {excerpt.rstrip()}"
        for path, text in texts.items()
        if is_chosen(path, arguments)
        for offset, excerpt in _excerpts(text, arguments["text"])
    )
    lines = list(islice(found, MAX_EXCERPTS))
    if next(found, None):
        lines.append("There are more.")
    return "\n".join(lines) or "No match."


def _excerpts(text: str, wanted: str) -> Iterator[tuple[int, str]]:
    """A long line, such as a whole JSON result, can give several."""
    shown_until = -1
    for match in re.finditer(re.escape(wanted), text, re.IGNORECASE):
        if match.end() > shown_until:
            earliest = max(0, match.start() - EXCERPT_CHARS // 2)
            start = max(earliest, text.rfind("\n", earliest, match.start()) + 1)
            excerpt = text[start : start + EXCERPT_CHARS].partition("\n")[0]
            shown_until = start + len(excerpt)
            yield start, excerpt


def tool(kit: Kit) -> Tool:
    about = "Find lines that contain a text, as path@offset."
    return built_in(NAME, about, _grep, {"text": "string"}, {"glob": "string"}, read_only=True)
