"""Finds skills by match, and among near equals prefers those that have served well."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from shoal.actors.agent.matching import match
from shoal.actors.agent.skills.library import Library
from shoal.actors.spec.queries import ListJobs
from shoal.actors.spec.skills import CALL_PREFIX, Found, fits
from shoal.actors.spec.work import JobState

NEAR = 0.9
"""A score of at least this share of another counts as the same match."""
SPARE = 5
"""How many below the limit may rise into it by their record."""
RECENT_JOBS = 100


async def search(library: Library, query: str, patterns: Sequence[str], limit: int) -> list[Found]:
    listed = await library.listing()
    candidates = {name: it.description for name, it in listed.items() if fits(name, patterns)}
    ranked = await match(library.team, candidates, lambda it: it.rank(query, limit + SPARE))
    found = await asyncio.gather(
        *(_with_record(library, it.name, candidates[it.name], it.score) for it in ranked)
    )
    return by_record(found)[:limit]


def by_record(found: list[Found]) -> list[Found]:
    """Takes them best match first."""
    ordered: list[Found] = []
    while len(ordered) < len(found):
        rest = found[len(ordered) :]
        equals = [it for it in rest if it.score >= NEAR * rest[0].score]
        ordered += sorted(equals, key=_merit, reverse=True)
    return ordered


def _merit(found: Found) -> tuple[float, int]:
    """An untried skill counts as succeeding half the time, and use moves it from there."""
    return (found.completed + 1) / (found.completed + found.failed + 2), found.jobs


async def _with_record(library: Library, name: str, description: str, score: float) -> Found:
    page = await library.ask(ListJobs(called=f"{CALL_PREFIX}{name}@", limit=RECENT_JOBS))
    states = Counter(job.state for job in page.jobs)
    return Found(
        name=name,
        description=description,
        score=score,
        jobs=len(page.jobs),
        completed=states[JobState.COMPLETED],
        failed=states[JobState.FAILED],
    )
