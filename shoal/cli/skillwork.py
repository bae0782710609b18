"""The parts of `shoal skills` that work on this machine's files."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from shoal.actors.agent.models import Model, local, open_model
from shoal.actors.agent.skills.cases import Examiner, Verdict
from shoal.actors.agent.skills.checkup import schema_mistakes
from shoal.actors.agent.skills.library import FROM_TEAM, about
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.loading import load_team
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.skills import Contents, Listed, Upload, catalog_of, core_skills
from shoal.actors.spec.team import Team
from shoal.cli.options import Place
from shoal.cli.output import say
from shoal.skills import git
from shoal.skills.catalog import BUNDLED, Catalog
from shoal.skills.errors import SkillError
from shoal.skills.manifest import MANIFEST
from shoal.skills.skill import Skill

NEW_SKILL = """\
---
name: "{name}"
description: Does {words}. Use when asked for {words}.
---

# {title}

Replace the description above, which decides when the skill is used, and write its steps here.
"""
NEW_MANIFEST = """\
# It can also declare `tools`, `skills`, `dependencies` and `scripts`.
cases:
  - request: Help me with {words}.
"""


def scaffold(name: str, parent: Path) -> Path:
    if len(name) > 64 or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        message = "A skill's name is at most 64 lowercase letters, digits and single hyphens."
        raise ShoalError(message, Cause.INVALID)
    folder, words = parent / name, name.replace("-", " ")
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise ShoalError(f"Cannot make {folder}: {error.strerror}.", Cause.INVALID) from None
    for file, template in (("SKILL.md", NEW_SKILL), (MANIFEST, NEW_MANIFEST)):
        (folder / file).write_text(
            template.format(name=name, words=words, title=words.capitalize())
        )
    return folder


def to_add(source: str, only: Sequence[str], namespace: str | None) -> list[Upload]:
    if namespace is not None and (
        namespace == BUNDLED or not re.fullmatch(r"\w[\w.-]*", namespace)
    ):
        raise ShoalError(f"A namespace is one word other than {BUNDLED!r}.", Cause.INVALID)
    source = source if git.is_url(source) else str(Path(source).expanduser().resolve())
    catalog = _fetched(source)
    skills = [_named(catalog, name) for name in only] or catalog.skills
    renamed = [replace(it, namespace=namespace or it.namespace) for it in skills]
    names = [skill.full_name for skill in renamed]
    if twice := {name for name in names if names.count(name) > 1}:
        raise ShoalError(f"Several skills would be named {min(twice)}; use --only.", Cause.INVALID)
    if not (uploads := _uploads(catalog, renamed, git.without_credentials(source))):
        raise ShoalError(f"There is no skill in {git.without_credentials(source)}.", Cause.INVALID)
    return uploads


def to_update(place: Place, listed: Sequence[Listed], names: Sequence[str]) -> list[Upload]:
    """Reads skills again from where they came. With no names, all that have been used or added."""
    known = {it.name: it for it in listed}
    wanted = [it for it in listed if it.version and not names]
    for name in names:
        named = [it for it in listed if name in (it.name, it.name.rpartition("/")[2])]
        named = [it for it in named if not it.name.startswith(f"{BUNDLED}/")] or named
        if len(named) > 1:
            choices = ", ".join(it.name for it in named)
            raise ShoalError(f"Several skills are named {name!r}: {choices}.", Cause.INVALID)
        wanted += named or [Listed(name=name, description="")]
    uploads = []
    for source in dict.fromkeys(it.source for it in wanted):
        is_added = source not in (None, FROM_TEAM)
        catalog = _fetched(str(source)) if is_added else _own(load_team(place.team))
        skills = []
        for name in (it.name for it in wanted if it.source == source):
            try:
                skills.append(_again(catalog, name) if name in known else _named(catalog, name))
            except ShoalError as error:
                if names:
                    raise
                say(f"Left as it is: {error}")
        uploads += _uploads(catalog, skills, source if is_added else None)
    if names and not uploads:
        raise ShoalError("Nothing was updated.", Cause.INVALID)
    return [it.model_copy(update={"only_if_new": not names}) for it in uploads]


async def examine(
    team: Team, names: Sequence[str], *, answers: bool, trusted: bool
) -> AsyncIterator[Verdict]:
    """With no names, the team's own skills and the bundled ones that its agents list."""
    catalog = catalog_of(team)
    core = {name for agent in team.agents.values() for name in core_skills(agent)}
    skills = [_named(catalog, name) for name in names] or [
        it for it in catalog.skills if it.namespace != BUNDLED or core & {it.name, it.full_name}
    ]
    for problem in () if names else catalog.problems:
        yield Verdict(str(problem.path), "loads", problem.cause)
    async with AsyncExitStack() as stack:
        model = _default_model(team, stack) if answers else None
        descriptions = {it.full_name: it.description for it in catalog.skills}
        examiner = Examiner(team, descriptions, model, trusted)
        for skill in skills:
            try:
                bundle = skill.bundle()
            except SkillError as error:
                yield Verdict(skill.full_name, "loads", str(error))
                continue
            yield Verdict(skill.full_name, "loads", next(schema_mistakes(bundle.manifest), None))
            async for verdict in examiner.verdicts(skill.full_name, bundle):
                yield verdict


def _default_model(team: Team, stack: AsyncExitStack) -> Model:
    spec = team.models["default"]
    if spec.provider == "local":
        server = local.LocalServer(local.prepare(spec, team.folder), spec)
        stack.callback(server.close)
        served = {"use": "openai:local", "base_url": server.url, "api_key": server.api_key}
        spec = ModelSpec.model_validate(served | {"max_tokens": spec.reply_tokens})
    model = open_model(spec)
    stack.push_async_callback(model.close)
    return model


def _own(team: Team) -> Catalog:
    return _reported(catalog_of(team, refresh=True))


def _fetched(source: str) -> Catalog:
    catalog = _reported(Catalog.of([source], Path(), refresh=True))
    theirs = Catalog((it for it in catalog.skills if it.namespace != BUNDLED), catalog.problems)
    theirs.checkouts = catalog.checkouts
    return theirs


def _reported(catalog: Catalog) -> Catalog:
    for problem in catalog.problems:
        say(f"Left out: {problem}")
    return catalog


def _named(catalog: Catalog, name: str) -> Skill:
    try:
        return catalog.get(name)
    except SkillError as error:
        raise ShoalError(str(error), Cause.NOT_FOUND) from None


def _again(catalog: Catalog, full_name: str) -> Skill:
    """It may have been added under a namespace of the operator's choice."""
    namespace, _, name = full_name.rpartition("/")
    is_there = any(it.full_name == full_name for it in catalog.skills)
    return replace(_named(catalog, full_name if is_there else name), namespace=namespace)


def _uploads(catalog: Catalog, skills: Iterable[Skill], source: str | None) -> list[Upload]:
    uploads = []
    for skill in skills:
        try:
            with about(skill.full_name):
                contents, note = Contents.of(skill.bundle()), catalog.origin(skill)
                uploads.append(
                    Upload(name=skill.full_name, contents=contents, note=note, source=source)
                )
        except ShoalError as error:
            say(f"Left out: {error}")
    return uploads
