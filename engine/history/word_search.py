"""Finds the memories that may match a query's words best, with no more work in a large bank than in a middling one."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...events.storage.indexing import LENGTH, MEMORIES, SIZE_STEPS, SIZES
from ...events.storage.log import BankIndex
from ...events.storage.words import terms_of
from ...projections.ranking import WordMatch

_LOOKED_UP = 1000  # distinct terms of a query
_READ = 10_000  # matches of single terms
_WITH_ALL = 1000  # matches of all the terms together


class WordSearch:
    def __init__(self, index: BankIndex, bank: str, kinds: Sequence[str], loop: str | None, query: str) -> None:
        self._index, self._bank, self._loop = index, bank, loop
        terms = list(dict.fromkeys(terms_of(query, query=True)))[:_LOOKED_UP]
        self._counts = {kind: Counter(index.counts(bank, kind, [MEMORIES, LENGTH, *terms], loop)) for kind in kinds}
        total = sum(self._counts.values(), Counter[str]())
        self.match = WordMatch({term: total[term] for term in terms}, total[MEMORIES], total[LENGTH])

    def ranked(self, kind: str, least: int) -> list[int]:
        """Ids, the most promising first.

        Rare terms count most and have fewest matches, so they are looked up first, for as long as all their matches
        can be read. The commoner ones then lead only to the memories that hold them all, and to their newest matches.
        """
        counts, left = self._counts[kind], max(_READ, least)
        weights = {term: weight for term, weight in self.match.weights.items() if counts[term]}
        if not weights:
            return []
        found: list[tuple[list[int], float]] = []
        common: list[str] = []
        for term, weight in weights.items():
            if counts[term] <= left:
                found.append((self._holders(kind, [term], left), weight))
                left -= counts[term]
            else:
                common.append(term)
        if common and sum(len(holders) for holders, _ in found) < max(_WITH_ALL, least):
            found.append((self._holders(kind, common[:1], left), weights[common[0]]))
        if common and len(weights) > 1:
            found.append((self._holders(kind, list(weights), _WITH_ALL), sum(map(weights.__getitem__, common))))
        return _by_score(found, self.match)

    def _holders(self, kind: str, terms: Sequence[str], limit: int) -> list[int]:
        few = min(self._counts[kind][term] for term in terms) <= _READ
        return self._index.holders(self._bank, kind, terms, None, limit, self._loop, few=few)


def _by_score(found: Sequence[tuple[list[int], float]], match: WordMatch) -> list[int]:
    import numpy

    every = numpy.concatenate([numpy.array(holders, numpy.int64) for holders, _ in found])
    distinct, places = numpy.unique(every, return_inverse=True)
    weights = numpy.repeat([weight for _, weight in found], [len(holders) for holders, _ in found])
    scores: Any = numpy.bincount(places, weights) * match.worth(2 ** (distinct % SIZES / SIZE_STEPS) - 1)
    return (distinct // SIZES)[numpy.argsort(scores, kind="stable")[::-1]].tolist()
