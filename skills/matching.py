"""Finds the agent, workflow, skill or tool whose description fits a request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from shoal.skills.encoder import Floats, encode
from shoal.skills.vectors import vectors_of
from shoal.skills.words import WordIndex

By = Literal["meaning", "words"]

MAX_CHARS = 2000
"""How much of a request or a description is read."""
WORDS_BONUS, WORDS_FOR_HALF = 0.5, 4
"""The most that shared words add to a cosine, and how many rare ones earn half of that."""


@dataclass(frozen=True)
class Match:
    name: str
    score: float
    """Higher is better. Scores by meaning and by words are on different scales."""


@dataclass(frozen=True)
class _Bar:
    score: float
    lead: float


# Set high: an unsure answer costs one model call, while a wrong one costs the job.
_CLEAR = {"meaning": _Bar(score=0.6, lead=0.15), "words": _Bar(score=1.5, lead=1.5)}
_CONTENDING = {"meaning": _Bar(score=0.3, lead=0.15), "words": _Bar(score=0.75, lead=0.75)}


class Matcher:
    """Ranks names by their descriptions.

    Making one is free. The first query builds its index and, by meaning, loads the model, so
    call it from a thread in async code. By words it needs no model and crosses no languages.
    """

    def __init__(self, candidates: Mapping[str, str], by: By = "meaning") -> None:
        self._by = by
        self._names = list(candidates)
        self._texts = [
            _readable(f"{re.sub(r'[-_./]+', ' ', name)}: {description}")
            for name, description in candidates.items()
        ]

    def rank(self, query: str, limit: int = 5) -> list[Match]:
        """The best first, ties in the order given. What is wholly unrelated is left out."""
        query = _readable(query)
        if not query or not self._names or limit < 1:
            return []
        scores = self._scores(query)
        best = np.argsort(-scores, kind="stable")[:limit]
        return [Match(self._names[row], float(scores[row])) for row in best if scores[row] > 0]

    def clear_match(self, query: str) -> str | None:
        """The one candidate that fits well and far better than the next, if there is one."""
        ranked, bar = self.rank(query, 2), _CLEAR[self._by]
        if not ranked or ranked[0].score < bar.score:
            return None
        best, *rivals = ranked
        is_close = any(best.score - rival.score < bar.lead for rival in rivals)
        return None if is_close else best.name

    def contenders(self, query: str, glosses: Sequence[str]) -> list[str]:
        """Those that fit at all and come close to the best, best first.

        Each gloss says in other words what one part of the query is about.
        """
        bar, own = _CONTENDING[self._by], self._scores(_readable(query))
        scores = np.array([(own + self._scores(_readable(it))) / 2 for it in glosses] or [own])
        gaps = np.where(scores < bar.score, np.inf, scores.max(axis=1, keepdims=True) - scores)
        behind = gaps.min(axis=0)
        rows = np.argsort(behind, kind="stable")
        return [self._names[row] for row in rows if behind[row] < bar.lead]

    def _scores(self, query: str) -> Floats:
        shared = self._words.scores(query)
        if self._by == "words":
            return shared
        cosines: Floats = self._vectors @ encode([query])[0]
        # Words catch the product names and jargon that the model never met.
        return cosines + WORDS_BONUS * shared / (shared + WORDS_FOR_HALF)

    @cached_property
    def _words(self) -> WordIndex:
        return WordIndex(self._texts)

    @cached_property
    def _vectors(self) -> Floats:
        return vectors_of(self._texts)


def _readable(text: str) -> str:
    """JSON can carry half a surrogate pair, which neither stemmer nor tokenizer takes."""
    return text.strip()[:MAX_CHARS].encode(errors="replace").decode()
