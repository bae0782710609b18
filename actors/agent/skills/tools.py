"""Skills, disclosed in stages: descriptions in the prompt, then a body, then files and scripts."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from shoal.actors.agent.journal import Performance
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.skills import lessons
from shoal.actors.agent.skills.library import Library, about
from shoal.actors.agent.skills.scripts import errand_for, has_scripts
from shoal.actors.agent.skills.search import search
from shoal.actors.agent.tools import Arguments, Tool, built_in, call_tool, check_arguments, matches
from shoal.actors.agent.workbench import Errand, command_tool
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.link import Link
from shoal.actors.spec.skills import (
    CALL_PREFIX,
    LESSON,
    RUN_SCRIPT,
    Lesson,
    core_skills,
    fits,
    skill_patterns,
)
from shoal.actors.spec.values import Json, as_text
from shoal.skills.bundle import Bundle

LOAD_SKILL, FIND_SKILLS, READ_FILE = "load_skill", "find_skills", "read_skill_file"
OFFER_TTL_S = 2.0
FOUND_SHOWN, FILES_SHOWN, DESCRIPTION_CHARS = 5, 100, 500
PASSAGE = {"type": "string", "maxLength": 20_000}

_libraries: dict[Link, Library] = {}


def _library(kit: Kit) -> Library:
    if kit.link not in _libraries:
        _libraries[kit.link] = Library(kit.team, kit.link.ask)
    return _libraries[kit.link]


class SkillOffer:
    """The part of a model's request that follows its skills' current versions."""

    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._offer: tuple[str, list[Tool]] = "", []
        self._fresh_until = 0.0
        self._refreshing = asyncio.Lock()

    async def current(self) -> tuple[str, list[Tool]]:
        """Lines for the system prompt, and the tools for files and scripts if there may be any."""
        if self._kit.agent.skills and time.monotonic() >= self._fresh_until:
            async with self._refreshing:
                if time.monotonic() >= self._fresh_until:
                    self._offer = await self._look()
                    self._fresh_until = time.monotonic() + OFFER_TTL_S
        return self._offer

    async def _look(self) -> tuple[str, list[Tool]]:
        library, core = _library(self._kit), {}
        for name in core_skills(self._kit.agent):
            entry = await library.entry(await library.full_name(name))
            core[name] = await library.bundle(entry.name, entry.version)
        heading = f"Skills. Before a task that one of them fits, call {LOAD_SKILL} and follow it:"
        lines = [heading, *(f"- {name}: {it.description}" for name, it in core.items())]
        lines = lines if core else []
        if may_find := bool(skill_patterns(self._kit.agent)):
            lines.append(
                f"A library has {'more ' if core else ''}skills. Before a specialised task, call"
                f" {FIND_SKILLS}, then {LOAD_SKILL} with the one that fits."
            )
        offered = [READ] if may_find or any(it.files for it in core.values()) else []
        offered += [RUN] if may_find or any(map(has_scripts, core.values())) else []
        return "\n".join(lines), offered


async def _open(run: Run, name: str) -> tuple[str, Bundle]:
    """The full name of a skill that the agent is granted, and the version that its job has."""
    library, core = _library(run.kit), core_skills(run.kit.agent)
    refusal = ShoalError(f"{run.kit.name} has no skill {name!r}.", Cause.REFUSED)
    try:
        full_name = await library.full_name(name)
    except ShoalError as error:
        # The reason can name skills that are not the agent's to know.
        raise refusal if error.cause is Cause.NOT_FOUND and name not in core else error from None
    is_granted = name in core or fits(full_name, skill_patterns(run.kit.agent))
    if not is_granted and full_name not in [await library.full_name(it) for it in core]:
        raise refusal
    return full_name, await library.pinned(run.job, full_name)


def _instructions(bundle: Bundle) -> str:
    parts = [bundle.body]
    if bundle.files:
        more = len(bundle.files) - FILES_SHOWN
        listed = ", ".join(bundle.files[:FILES_SHOWN]) + (f" and {more} more" if more > 0 else "")
        parts.append(f"Files, for {READ_FILE}: {listed}")
    if declared := bundle.manifest.scripts:
        lines = [
            f"- {name}: {it.description} Input: {as_text(it.input)} Output: {as_text(it.output)}"
            for name, it in declared.items()
        ]
        parts.append("\n".join([f"Scripts, for {RUN_SCRIPT}:", *lines]))
    elif has_scripts(bundle):
        parts.append(f"To run one of its scripts, give {RUN_SCRIPT} its path and `args`.")
    return "\n\n".join(parts)


def _load_tool(kit: Kit) -> Tool:
    choices = {} if skill_patterns(kit.agent) else {"enum": core_skills(kit.agent)}
    properties = {"name": {"type": "string", **choices}}
    parameters = {"type": "object", "properties": properties, "required": ["name"]}

    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments(LOAD_SKILL, parameters, arguments)
        called, bundle = LOAD_SKILL, None
        if not run.journal.recorded(key):
            with suppress(ShoalError):  # it comes again inside the call, where it is journaled
                full_name, bundle = await _open(run, arguments["name"])
                called = f"{CALL_PREFIX}{full_name}@{bundle.version}"

        async def perform(_: Performance) -> str:
            return _instructions(bundle or (await _open(run, arguments["name"]))[1])

        return await call_tool(run, key, called, arguments, perform, repeatable=True)

    return Tool(LOAD_SKILL, "Load a skill's instructions.", parameters, use, True, "name")


async def _find(run: Run, key: str, arguments: Arguments) -> str:
    patterns = skill_patterns(run.kit.agent)
    found = await search(_library(run.kit), arguments["task"], patterns, FOUND_SHOWN)
    lines = [f"- {it.name}: {it.description[:DESCRIPTION_CHARS]}" for it in found]
    return "\n".join(lines) or "No skill fits."


async def _read(run: Run, key: str, arguments: Arguments) -> str:
    name, bundle = await _open(run, arguments["name"])
    if (path := arguments["path"].removeprefix("./")) not in bundle.files:
        raise ShoalError(f"Skill {name} has no file {path!r}.", Cause.NOT_FOUND)
    with about(name):
        return bundle.read(path)


async def _script(run: Run, arguments: Arguments) -> Errand:
    name, bundle = await _open(run, arguments["name"])
    with about(name):
        script = arguments["script"].removeprefix("./")
        return await errand_for(bundle, script, arguments.get("input"), arguments.get("args", ()))


async def _propose(run: Run, key: str, arguments: Arguments) -> str:
    name, bundle = await _open(run, arguments["name"])
    old, new = arguments.get("old", ""), arguments["new"]
    with about(name):
        diff = lessons.diff(bundle, bundle.edited(old, new))
    lesson = Lesson(
        id=run.idempotency_key(key)[:12],
        skill=name,
        version=bundle.version,
        job=run.job,
        agent=run.kit.name,
        reason=arguments["reason"],
        old=old,
        new=new,
        diff=diff,
    )
    await lessons.propose(_library(run.kit), lesson)
    return f"Proposed as {lesson.id}. Nothing changes unless a person accepts it."


READ = built_in(
    READ_FILE,
    "Read a file of a skill that you have loaded.",
    _read,
    {"name": "string", "path": "string"},
    read_only=True,
)
RUN = command_tool(
    RUN_SCRIPT,
    "Run a loaded skill's script in the job's files, with its JSON `input`, or else with `args`.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "script": {"type": "string"},
            "input": {"type": "object"},
            "args": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["name", "script"],
    },
    _script,
)


def tools(kit: Kit) -> Iterator[Tool]:
    if not kit.agent.skills:
        return
    yield _load_tool(kit)
    if skill_patterns(kit.agent):
        description = "Search the library for skills that fit a task."
        yield built_in(FIND_SKILLS, description, _find, {"task": "string"}, read_only=True)
    if not kit.agent.has_model_loop:
        yield from (READ, RUN)
    if matches(LESSON, kit.agent.tools):
        description = (
            "When done, if a skill's instructions proved wrong or lacking, propose a fix:"
            " `new` replaces the passage `old`, or without it is added at the end."
        )
        required = {"name": "string", "new": PASSAGE, "reason": PASSAGE}
        yield built_in(LESSON, description, _propose, required, {"old": PASSAGE})
