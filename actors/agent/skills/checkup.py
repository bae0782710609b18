"""What `shoal check` verifies of a team's skills."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from shoal.actors.agent.sandbox import obstacle
from shoal.actors.agent.skills.scripts import has_scripts
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_mistake
from shoal.actors.spec.skills import catalog_of, core_skills, fits, skill_patterns
from shoal.actors.spec.team import Agent, Team
from shoal.skills.catalog import Catalog
from shoal.skills.environments import environment
from shoal.skills.errors import SkillError
from shoal.skills.manifest import MANIFEST, Manifest


async def check_skills(team: Team) -> str:
    """Says what is well, or raises with all that is not. It installs the granted skills' needs."""
    return await asyncio.to_thread(_check, team)


def _check(team: Team) -> str:
    catalog = catalog_of(team)
    granted = {name: _granted(agent, catalog) for name, agent in team.agents.items()}
    problems = list(map(str, catalog.problems))
    runs_code = any(_holds(agent.tools, "execute") for agent in team.agents.values())
    for skill in catalog.skills:
        users = [name for name in granted if skill.full_name in granted[name]]
        try:
            bundle = skill.bundle()
            mistakes = list(schema_mistakes(bundle.manifest))
            for name in users:
                lacks = _lacks(bundle.manifest, team.agents[name], granted[name], catalog)
                mistakes += [f"it needs {it}, which {name} is not granted" for it in lacks]
            if users:
                environment(bundle.manifest.dependencies)
                runs_code = runs_code or has_scripts(bundle)
        except SkillError as error:
            mistakes = [str(error)]
        problems += [f"{skill.full_name}: {mistake}" for mistake in mistakes]
    if problems:
        raise ShoalError("\n      ".join(problems), Cause.INVALID)
    notes = [f"{len(catalog.skills)} available"]
    named = {it for agent in team.agents.values() for it in core_skills(agent) if "/" in it}
    if added := sorted(named.difference(it.full_name for it in catalog.skills)):
        notes.append(f"not checked, since only `shoal skills add` can give it: {', '.join(added)}")
    if runs_code:
        why = obstacle()
        notes.append(f"every command will need approval: {why}" if why else "the sandbox works")
    return "; ".join(notes)


def schema_mistakes(manifest: Manifest) -> Iterator[str]:
    for name, script in manifest.scripts.items():
        for side, schema in (("input", script.input), ("output", script.output)):
            if mistake := schema_mistake(schema):
                yield f"{MANIFEST}: scripts.{name}.{side}: {mistake[1]}"


def _granted(agent: Agent, catalog: Catalog) -> set[str]:
    patterns = skill_patterns(agent)
    found = {it.full_name for it in catalog.skills if fits(it.full_name, patterns)}
    return found | {_full_name(name, catalog) for name in core_skills(agent)}


def _full_name(name: str, catalog: Catalog) -> str:
    with suppress(SkillError):
        return catalog.get(name).full_name
    return name


def _lacks(
    manifest: Manifest, agent: Agent, skills: Collection[str], catalog: Catalog
) -> Iterator[str]:
    yield from (f"the tool {it}" for it in manifest.tools if not _holds(agent.tools, it))
    yield from (
        f"the skill {it}" for it in manifest.skills if _full_name(it, catalog) not in skills
    )


def _holds(grants: list[str], tool: str) -> bool:
    return any(fnmatchcase(tool, grant) for grant in grants)
