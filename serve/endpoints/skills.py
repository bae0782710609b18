"""The REST API for the team's skills and lessons. All of it is for operators."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request

from shoal.actors.agent.skills import lessons
from shoal.actors.agent.skills.library import Library
from shoal.actors.agent.skills.search import search
from shoal.actors.spec.skills import Choice, Entry, Found, Lesson, Listing, Upload
from shoal.serve.dependencies import Operator, Via

router = APIRouter(prefix="/api/skills")


async def _library(request: Request, gateway: Via, _: Operator) -> Library:
    """Each request sees the folders as they are now, but a run of uploads scans them once."""
    state = request.app.state
    is_upload = request.method == "POST" and request.url.path.endswith(router.prefix)
    if not (is_upload and hasattr(state, "skills")):
        state.skills = Library(gateway.team, gateway.ask)
    library: Library = state.skills
    return library


Skills = Annotated[Library, Depends(_library)]


@router.get("")
async def list_skills(library: Skills) -> Listing:
    listed = await library.listing()
    problems = list(map(str, library.catalog.problems))
    return Listing(skills=[listed[name] for name in sorted(listed)], problems=problems)


@router.post("")
async def publish_skill(upload: Upload, library: Skills) -> Entry:
    """Makes it the current version of its skill."""
    return await library.publish(upload)


@router.get("/search")
async def search_skills(
    query: str, library: Skills, limit: Annotated[int, Query(ge=1, le=50)] = 10
) -> list[Found]:
    return await search(library, query, ["*"], limit)


@router.get("/versions")
async def skill_versions(name: str, library: Skills) -> Entry:
    return await library.entry(await library.full_name(name))


@router.post("/rollback")
async def roll_back_skill(choice: Choice, library: Skills) -> Entry:
    """Without a version, to the one that the current version replaced."""
    return await library.roll_back(await library.full_name(choice.name), choice.version)


@router.delete("")
async def remove_skill(name: str, library: Skills) -> Entry:
    return await library.remove(await library.full_name(name))


@router.get("/lessons")
async def list_lessons(library: Skills) -> list[Lesson]:
    """Those that wait for a person."""
    return await lessons.open_lessons(library)


@router.post("/lessons/{id}/{decision}")
async def decide_lesson(id: str, decision: Literal["accept", "reject"], library: Skills) -> Lesson:
    return await lessons.decide(library, id, accept=decision == "accept")
