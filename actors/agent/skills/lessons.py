"""Changes to a skill that an agent proposes and a person decides on."""

import difflib

from shoal.actors.agent.skills.library import Library, about, release
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.queries import GetRecords, PutRecord
from shoal.actors.spec.skills import Entry, Lesson
from shoal.skills.bundle import ENTRY, Bundle

LESSONS = "skills:lessons"


def diff(before: Bundle, after: Bundle) -> str:
    old, new = (it.read(ENTRY).splitlines() for it in (before, after))
    return "\n".join(difflib.unified_diff(old, new, f"a/{ENTRY}", f"b/{ENTRY}", lineterm=""))


async def propose(library: Library, lesson: Lesson) -> None:
    # Proposed again after a crash, it must not reopen one that has been decided.
    await library.put(PutRecord(LESSONS, lesson.id, lesson.model_dump(), expected=0))


async def open_lessons(library: Library) -> list[Lesson]:
    lessons = (Lesson.model_validate(it.value) for it in await library.ask(GetRecords(LESSONS)))
    return [lesson for lesson in lessons if lesson.state == "open"]


async def decide(library: Library, id: str, *, accept: bool) -> Lesson:
    if not (found := await library.ask(GetRecords(LESSONS, id))):
        raise ShoalError(f"There is no lesson {id}.", Cause.NOT_FOUND)
    lesson = Lesson.model_validate(found[0].value)
    if lesson.state != "open":
        raise ShoalError(f"Lesson {id} is already {lesson.state}.", Cause.INVALID)
    lesson.state = "accepted" if accept else "rejected"
    lesson.became = await _apply(library, lesson) if accept else None
    await library.ask(PutRecord(LESSONS, id, lesson.model_dump()))
    return lesson


async def _apply(library: Library, lesson: Lesson) -> str:
    """To the current version, which may be newer than the one that the agent saw."""
    name, note = await library.full_name(lesson.skill), f"lesson {lesson.id}"
    base = await library.entry(name)
    if applied := [it.version for it in base.releases.values() if it.note == note]:
        return applied[0]  # an earlier acceptance was cut off
    with about(name):
        bundle = (await library.bundle(name, base.version)).edited(lesson.old, lesson.new)

    def change(entry: Entry) -> None:
        if entry.version not in (base.version, bundle.version):
            raise ShoalError(f"Skill {name} has just changed; try again.", Cause.INVALID)
        release(entry, bundle, note)

    await library.store(name, bundle)
    return (await library.change(name, change)).version
