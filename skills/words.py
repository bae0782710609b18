"""Scores texts by the words that they share with a query. It needs no model."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from Stemmer import Stemmer  # type: ignore[import-not-found]

SATURATION, LENGTH_PENALTY = 1.2, 0.75
"""BM25's k1 and b, at their usual values."""

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[^\W_{_CJK}]+")
_BIGRAM = re.compile(rf"(?=([{_CJK}]{{2}}))")
_CAMEL_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
# A team has too few descriptions for their statistics to show that these say nothing.
_FILLER = re.compile(
    "a|about|after|all|an|and|any|are|as|at|be|before|by|can|could|did|do|does|for|from|had|has|"
    "have|he|her|his|how|i|if|in|into|is|it|its|me|my|no|not|of|on|or|other|our|out|please|s|she|"
    "should|so|some|t|that|the|their|them|there|these|they|this|those|to|up|us|was|we|were|what|"
    "when|where|which|who|why|will|with|would|you|your|"
    "一下|一个|什么|可以|如何|帮我|怎么|我们|我的|这个|那个"
)


def terms(text: str) -> list[str]:
    """Stemmed words, and each pair of characters in the scripts that have no spaces."""
    text = _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    found = _WORD.findall(text) + _BIGRAM.findall(text)
    telling = [term for term in found if not _FILLER.fullmatch(term)]
    # A stemmer must not be shared between threads, and a new one costs little.
    return list(Stemmer("english", 0).stemWords(telling))


class WordIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        counts = [Counter(terms(text)) for text in texts]
        self._size = len(texts)
        self._weights: dict[str, dict[int, float]] = defaultdict(dict)
        total = sum(count.total() for count in counts) or 1
        for row, count in enumerate(counts):
            length = count.total() * self._size / total
            damping = SATURATION * (1 - LENGTH_PENALTY + LENGTH_PENALTY * length)
            for term, times in count.items():
                self._weights[term][row] = times * (SATURATION + 1) / (times + damping)

    def scores(self, query: str) -> NDArray[np.float32]:
        """BM25, scaled so that a match on one rare word is about 1, however many the texts."""
        scores = np.zeros(self._size, np.float32)
        for term in sorted(self._weights.keys() & terms(query)):
            rows = self._weights[term]
            rarity = self._rarity(len(rows)) / self._rarity(1)
            scores[list(rows)] += rarity * np.array(list(rows.values()))
        return scores

    def _rarity(self, holders: int) -> float:
        return math.log(1 + (self._size - holders + 0.5) / (holders + 0.5))
