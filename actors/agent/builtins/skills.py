"""Skills, disclosed in stages: descriptions in the prompt, and a body when the model wants it."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, built_in
from shoal.skills.catalog import Catalog
from shoal.skills.skill import Skill

LOAD_SKILL = "load_skill"


@cache
def _catalog(*folders: Path) -> Catalog:
    return Catalog.scan(folders)


def _skills(kit: Kit) -> dict[str, Skill]:
    folders = [kit.team.folder / folder for folder in kit.team.skills]
    return {name: _catalog(*folders).get(name) for name in kit.agent.skills}


def skill_lines(kit: Kit) -> str:
    """The part of the system prompt that lists the agent's skills."""
    lines = [f"- {name}: {skill.description}" for name, skill in _skills(kit).items()]
    heading = f"Skills. Before a task that one of them fits, call {LOAD_SKILL} and follow it:"
    return "\n".join([heading, *lines]) if lines else ""


def tools(kit: Kit) -> Iterator[Tool]:
    if not (skills := _skills(kit)):
        return

    async def load(run: Run, key: str, arguments: Arguments) -> str:
        return skills[arguments["name"]].body()

    name = {"type": "string", "enum": list(skills)}
    description = "Load a skill's instructions."
    yield built_in(LOAD_SKILL, description, load, {"name": name}, read_only=True, kept_by="name")
