"""Ranks a bank's memories."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from ..events.errors import BadInput

Kind = Literal["experience", "lesson"]

_TERMS = 32  # of a query: the rarest
_SATURATION, _BY_LENGTH = 1.2, 0.75  # BM25's k1 and b
_WORDS_SHARE = 0.1  # of a score, beside meaning


class Tally(NamedTuple):
    tried: int
    succeeded: int

    @property
    def rate(self) -> float:
        return self.succeeded / self.tried


class Candidate(NamedTuple):
    id: int  # grows with the order of writing
    fields: dict[str, Any]  # the memory's, as stored
    score: float  # for the query


class WordMatch:
    """BM25, for one query in one bank."""

    def __init__(self, holders: Mapping[str, int], memories: int, length: int) -> None:
        """How many memories hold each of the query's terms, how many there are, and how many terms they have in all."""
        rarity = {term: math.log(1 + (max(memories - n, 0) + 0.5) / (n + 0.5)) for term, n in holders.items()}
        held = sorted((term for term in holders if holders[term] > 0), key=lambda term: (holders[term], term))
        self._usual_length = length / memories if memories and length else 20
        whole = sum(rarity[term] for term in held[:_TERMS] + [term for term in holders if holders[term] <= 0])
        # Rarest first, and scaled so that a memory of usual length that has each of the query's terms once scores 1.
        self.weights = {term: rarity[term] / whole for term in held[:_TERMS]}

    def worth(self, length: Any) -> Any:
        """Of a term of weight 1 that stands once in a memory of that length, or in each of an array of them."""
        return (_SATURATION + 1) / (1 + self._dilution(length))

    def score(self, terms: Sequence[str]) -> float:
        dilution, held = self._dilution(len(terms)), self.weights.keys() & terms
        return (_SATURATION + 1) * math.fsum([self.weights[term] / (1 + dilution / terms.count(term)) for term in held])

    def _dilution(self, length: Any) -> Any:
        return _SATURATION * (1 - _BY_LENGTH + _BY_LENGTH * length / self._usual_length)


def check_recall(query: Any, k: Any, like: Any, kind: Any, count: str = "k") -> None:
    """`count` is the caller's name for `k`."""
    if not isinstance(query, str):
        raise BadInput(f"a recall's query must be text, not {query!r:.50}")
    if not isinstance(k, Integral) or int(k) < 0:
        raise BadInput(f"{count}= must be a whole number of 0 or more, not {k!r:.50}")
    if kind not in (None, *get_args(Kind)):
        raise BadInput(f"kind= must be 'experience' or 'lesson', not {kind!r:.50}")
    try:
        is_sound = like is None or all(map(math.isfinite, like.values()))
    except (AttributeError, TypeError):
        is_sound = False
    if not is_sound:
        raise BadInput(f"like= must be a dict of finite numbers by name, not {like!r:.50}")


def fused(words: float, meaning: float | None) -> float:
    """`meaning` is the cosine of two vectors. A memory that has none of the query's model goes by its words alone."""
    return min(words, 1) if meaning is None else _WORDS_SHARE * words + (1 - _WORDS_SHARE) * max(meaning, 0)


def best_matches(
    candidates: Sequence[Candidate], k: int, *, by_query: bool, like: Mapping[str, float] | None
) -> list[int]:
    """The places of the `k` best. Ties go to the more important, then the newer. Lessons of one title count once."""
    scores = [candidate.score for candidate in candidates]
    if like and candidates:
        nearness = _nearness(like, [candidate.fields.get("features", {}) for candidate in candidates])
        scores = [score * (near + (0.5 if by_query else 0)) for score, near in zip(scores, nearness, strict=True)]

    def merit(place: int) -> tuple[float, float, int]:
        importance = candidates[place].fields.get("importance", 0.5) if by_query or like else 0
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
