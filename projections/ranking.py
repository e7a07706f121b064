"""Ranks a bank's memories."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

H = TypeVar("H", bound=Hashable)

Kind = Literal["experience", "lesson"]

_WORDS = 32  # of a query


class Tally(NamedTuple):
    tried: int
    succeeded: int

    @property
    def rate(self) -> float:
        return self.succeeded / self.tried


class Candidate(NamedTuple):
    id: int  # grows with the order of writing
    fields: dict[str, Any]  # the memory's, as stored
    score: float  # for the query's words


def query_words(query: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))[:_WORDS]


def word_scores(hits: Iterable[Sequence[H]], with_all: Iterable[H], most: int) -> dict[H, float]:
    """Each word that a memory holds adds to its score, and a rare word adds more.

    `hits` has the newest matches of each word, `most` of a kind. `with_all` hold every word, however old they are.
    """
    scores: dict[H, float] = {}
    total = 0.0
    for of_word in hits:
        rarity = math.log(1 + most / len(of_word)) if of_word else 0
        total += rarity
        for hit in of_word:
            scores[hit] = scores.get(hit, 0) + rarity
    return scores | dict.fromkeys(with_all, total)


def best_matches(
    candidates: Sequence[Candidate], k: int, *, by_words: bool, like: Mapping[str, float] | None
) -> list[int]:
    """The places of the `k` best. Ties go to the more important, then the newer. Lessons of one title count once."""
    scores = [candidate.score for candidate in candidates]
    if like and candidates:
        nearness = _nearness(like, [candidate.fields.get("features", {}) for candidate in candidates])
        scores = [score * (near + (0.5 if by_words else 0)) for score, near in zip(scores, nearness, strict=True)]

    def merit(place: int) -> tuple[float, float, int]:
        importance = candidates[place].fields.get("importance", 0.5) if by_words or like else 0
        return scores[place], importance, candidates[place].id

    distinct: dict[object, int] = {}
    for place in sorted(range(len(candidates)), key=merit, reverse=True):
        fields = candidates[place].fields
        if scores[place] > 0 and len(distinct) < k:
            distinct.setdefault((fields.get("kind") == "lesson" and fields.get("title")) or place, place)
    return list(distinct.values())


def _nearness(like: Mapping[str, float], others: Sequence[Mapping[str, float]]) -> Sequence[float]:
    """1 for the same features, falling with the distance; 0 for a memory that has none of them."""
    import numpy

    table = numpy.array([[other.get(name, 0.0) for name in like] for other in others]).reshape(-1, len(like))
    distance = numpy.linalg.norm(table - numpy.array([*like.values()]), axis=1)
    return (numpy.array([not like.keys().isdisjoint(other) for other in others]) / (1 + distance)).tolist()
