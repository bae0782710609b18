"""The team's matcher, as agents use it."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from shoal.actors.spec.team import Team
from shoal.skills.errors import SkillError

if TYPE_CHECKING:
    from shoal.skills.matching import By, Matcher

T = TypeVar("T")

log = logging.getLogger(__name__)
_without_model: list[SkillError] = []


async def match(team: Team, candidates: Mapping[str, str], question: Callable[["Matcher"], T]) -> T:
    """By words if the embedding model cannot be had, as on a machine with no route to its hub."""
    items = tuple(candidates.items())
    if team.planning.match == "meaning" and not _without_model:
        try:
            return await asyncio.to_thread(question, _matcher(items, "meaning"))
        except SkillError as error:
            log.warning("Matching by words: %s", error)
            _without_model.append(error)
    return await asyncio.to_thread(question, _matcher(items, "words"))


@lru_cache(maxsize=64)
def _matcher(candidates: tuple[tuple[str, str], ...], by: "By") -> "Matcher":
    from shoal.skills.matching import Matcher

    return Matcher(dict(candidates), by)
