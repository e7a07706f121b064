"""The ReasoningBank: the experiences and lessons of all the runs that name one bank.

The events hold the memories and the log keeps an index of them. Ranking happens here, over a bounded number of the
newest matches, so it stays quick in a large bank and does not depend on the database or on other banks.
"""

import builtins
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from itertools import islice
from typing import Any

import orjson

from ...events.chain import unseal
from ...events.errors import StorageFailed
from ...events.models import Forked, Memory
from ...events.storage.log import IndexedMemory, Log
from ...projections.ranking import Kind, Tally

_KINDS = ("lesson", "experience")
_WORDS = 32  # of a query
_MATCHES = 100  # read for each word
_NEIGHBOURS = 500  # compared by features
_GARBLED = "the bank's index is garbled. `loopledger verify --rebuild` makes it anew from the events."


class Bank:
    def __init__(self, log: Log, name: str, hidden: Mapping[str, int] | None = None) -> None:
        """`hidden` has a fork's ancestors, each with the event after which their memories are not to be seen."""
        self.name = name
        self._log = log
        self._hidden = hidden or {}

    def recall(
        self, query: str = "", k: int = 5, *, like: Mapping[str, float] | None = None, kind: Kind | None = None
    ) -> builtins.list[Memory]:
        """The `k` memories that best match the words of `query` and are nearest to the features `like`.

        With neither, the newest. Of lessons that share a title only the best match is given.
        """
        words = builtins.list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))[:_WORDS]
        if words:
            found = self._matching(words, kind, max(k, _MATCHES))
        elif query.strip():
            return []
        else:
            found = dict.fromkeys(islice(self._newest(kind, ()), max(k, _NEIGHBOURS if like else _MATCHES)), 1.0)
        bodies = [_body(entry) for entry in found]
        scores = builtins.list(found.values())
        if like and bodies:
            nearness = _nearness(like, [body.get("features", {}) for body in bodies])
            scores = [score * (near + (0.5 if words else 0)) for score, near in zip(scores, nearness, strict=True)]
        weights = [body.get("importance", 0.5) if words or like else 0 for body in bodies]
        distinct: dict[object, IndexedMemory] = {}
        for score, _, entry, body in sorted(zip(scores, weights, found, bodies, strict=True), reverse=True):
            if score > 0 and len(distinct) < k:
                distinct.setdefault((body.get("kind") == "lesson" and body.get("title")) or entry.id, entry)
        return [_memory(entry) for entry in distinct.values()]

    def list(self, *, kind: Kind | None = None, limit: int | None = None) -> builtins.list[Memory]:
        """The bank's memories, newest first."""
        return [_memory(entry) for entry in islice(self._newest(kind, ()), limit)]

    def trajectory(self, run_id: str) -> Iterator[Memory]:
        """A run's memories in the order it made them, with those that a fork inherited."""
        for row in self._log.read(run_id, 0, 1):
            if isinstance(first := unseal(row, None), Forked) and first.parent.seq < row.seq:
                inherited = self.trajectory(first.parent.run_id)
                yield from (memory for memory in inherited if memory.seq <= first.parent.seq)
        yield from self._own(run_id)

    def evidence(self, memory: Memory) -> builtins.list[Memory]:
        """The memories that a lesson cites."""
        cited = set(memory.evidence)
        return [
            other for other in islice(self.trajectory(memory.run_id), max(cited, default=0)) if other.number in cited
        ]

    def success_rates(self) -> dict[str, Tally]:
        """For each strategy, how often it was tried and how often it succeeded."""
        tallies = self._log.tallies(self.name)
        for run_id, seq in self._hidden.items():
            for memory in self._own(run_id):
                if memory.seq > seq and memory.kind == "experience" and memory.success is not None:
                    tried, succeeded = tallies.get(memory.strategy, (0, 0))
                    tallies[memory.strategy] = (tried - 1, succeeded - memory.success)
        return {strategy: Tally(*tally) for strategy, tally in tallies.items() if tally[0] > 0}

    def _own(self, run_id: str) -> Iterator[Memory]:
        after = 0
        while page := [_memory(entry) for entry in self._log.memories_of(run_id, after, 500)]:
            yield from page
            after = page[-1].number

    def _matching(self, words: Sequence[str], kind: Kind | None, most: int) -> dict[IndexedMemory, float]:
        """Each word that a memory holds adds to its score, and a rare word adds more."""
        scores: dict[IndexedMemory, float] = {}
        total = 0.0
        for word in words:
            hits = [hit for one in ([kind] if kind else _KINDS) for hit in islice(self._pages(one, [word]), most)]
            rarity = math.log(1 + most / len(hits)) if hits else 0
            total += rarity
            for hit in hits:
                scores[hit] = scores.get(hit, 0) + rarity
        if len(words) > 1:  # an old memory that holds every word, however common each is
            scores.update(dict.fromkeys(islice(self._newest(kind, words), most), total))
        return scores

    def _newest(self, kind: Kind | None, words: Sequence[str]) -> Iterator[IndexedMemory]:
        return merge(*(self._pages(one, words) for one in ([kind] if kind else _KINDS)), reverse=True)

    def _pages(self, kind: str, words: Sequence[str]) -> Iterator[IndexedMemory]:
        before = None
        while True:
            page = self._log.memories(self.name, kind, words, before, _MATCHES)
            yield from (entry for entry in page if entry.seq <= self._hidden.get(entry.run_id, entry.seq))
            if len(page) < _MATCHES:
                return
            before = page[-1].id


def _body(entry: IndexedMemory) -> dict[str, Any]:
    try:
        return orjson.loads(entry.body) | {"run_id": entry.run_id, "seq": entry.seq}
    except (ValueError, TypeError):
        raise StorageFailed(_GARBLED) from None


def _memory(entry: IndexedMemory) -> Memory:
    try:
        return Memory.model_validate(_body(entry))
    except ValueError:
        raise StorageFailed(_GARBLED) from None


def _nearness(like: Mapping[str, float], others: Sequence[Mapping[str, float]]) -> Sequence[float]:
    """1 for the same features, falling with the distance; 0 for a memory that has none of them."""
    import numpy

    table = numpy.array([[other.get(name, 0.0) for name in like] for other in others]).reshape(-1, len(like))
    distance = numpy.linalg.norm(table - numpy.array([*like.values()]), axis=1)
    return (numpy.array([not like.keys().isdisjoint(other) for other in others]) / (1 + distance)).tolist()
