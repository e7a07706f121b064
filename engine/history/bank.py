"""The ReasoningBank: the experiences and lessons of all the runs that name one bank.

The events hold the memories and the log keeps an index of them. That finds a bounded number of candidates, which are
ranked here by the bank's own counts, so that a recall depends neither on the database nor on other banks.
"""

import builtins
import sys
from base64 import b64decode
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from heapq import merge
from itertools import islice
from typing import Any

import orjson

from ...events.chain import unseal
from ...events.errors import StorageFailed
from ...events.models import Embedded, Forked, Memory
from ...events.storage.indexing import SIZES, terms_in
from ...events.storage.log import IndexedMemory, Log
from ...events.storage.words import terms_of
from ...projections.ranking import Candidate, Kind, Tally, best_matches, check_recall, fused
from ..calls.embedding import Embed, Embedder
from .word_search import WordSearch

_KINDS = ("lesson", "experience")
_MATCHES = 100  # of each kind, read for a query's words and again for its meaning
_NEIGHBOURS = 500  # compared by features
_ALL = 2**31 - 1  # the most that a database is asked for
_GARBLED = "the bank's index is garbled. `loopledger verify --rebuild` makes it anew from the events."


class Bank:
    """The experiences and lessons of all the runs that name one bank. `Ledger.bank` gives one.

    Attributes:
        name: The bank's name.
    """

    def __init__(
        self,
        log: Log,
        name: str,
        hidden: Mapping[str, int] | None = None,
        loop: str | None = None,
        embed: Embed | None = None,
    ) -> None:
        """`hidden` has a fork's ancestors, each with the event after which their memories are not to be seen.

        With `loop`, only what its runs wrote is seen.
        """
        self.name, self._loop = name, loop
        self._log = log
        self._hidden = hidden or {}
        self._embedder = None if embed is None else Embedder(embed)

    def recall(
        self,
        query: str = "",
        k: int = 5,
        *,
        like: Mapping[str, float] | None = None,
        kind: Kind | None = None,
        newest: bool = False,
    ) -> builtins.list[Memory]:
        """Find memories, as [`ctx.recall`][loopledger.engine.Context.recall] does in a phase."""
        check_recall(query, k, like, kind)
        meaning = self._embedder.directly([query]) if self._embedder and query.strip() and not newest else None
        return self._recall(query, k, like, kind, newest, meaning)

    def _recall(
        self,
        query: str,
        k: int,
        like: Mapping[str, float] | None,
        kind: Kind | None,
        newest: bool,
        meaning: Embedded | None,
    ) -> builtins.list[Memory]:
        most = max(min(k, _ALL), _NEIGHBOURS if like else _MATCHES)
        if by_query := bool(query.strip()) and not newest:
            found = self._matching(query, meaning, [kind] if kind else _KINDS, most)
        elif (terms := [*dict.fromkeys(terms_of(query, query=True))]) or not query.strip():
            found = dict.fromkeys(islice(self._newest(kind, terms), most), 1.0)
        else:
            return []
        entries = builtins.list(found)
        candidates = [Candidate(entry.id, _body(entry), found[entry]) for entry in entries]
        return [_memory(entries[place]) for place in best_matches(candidates, k, by_query=by_query, like=like)]

    def _embedded(self) -> int:
        """How many memories have a vector: of any model, or if this was opened with `embed`, of that one."""
        models = sum((Counter(self._log.bank.models(self.name, kind, self._loop)) for kind in _KINDS), Counter[str]())
        own = self._embedder and self._embedder.identity()
        return sum(count for model, count in models.items() if own in (None, model.rpartition("/")[0]))

    def list(self, *, kind: Kind | None = None, limit: int | None = None) -> builtins.list[Memory]:
        """The bank's memories, newest first: only those of one `kind` if that is given, and at most `limit`."""
        check_recall("", 0 if limit is None else limit, None, kind, "limit")
        return [_memory(entry) for entry in islice(self._newest(kind), limit)]

    def trajectory(self, run_id: str) -> Iterator[Memory]:
        """The memories of the run `run_id` in the order that it made them, with those that a fork inherited."""
        return map(_memory, self._entries(run_id))

    def evidence(self, memory: Memory) -> builtins.list[Memory]:
        """The memories that the lesson `memory` cites."""
        cited = set(memory.evidence)
        return [
            other for other in islice(self.trajectory(memory.run_id), max(cited, default=0)) if other.number in cited
        ]

    def success_rates(self) -> dict[str, Tally]:
        """For each strategy, its `tried`, `succeeded` and `rate`."""
        tallies = self._log.bank.tallies(self.name, self._loop)
        for run_id, seq in self._hidden.items():
            for memory in map(_memory, self._own(run_id)):
                if memory.seq > seq and memory.kind == "experience" and memory.success is not None:
                    tried, succeeded = tallies.get(memory.strategy, (0, 0))
                    tallies[memory.strategy] = (tried - 1, succeeded - memory.success)
        return {strategy: Tally(*tally) for strategy, tally in tallies.items() if tally[0] > 0}

    def _entries(self, run_id: str) -> Iterator[IndexedMemory]:
        for row in self._log.events.read(run_id, 0, 1):
            if isinstance(first := unseal(row, None), Forked) and first.parent.seq < row.seq:
                yield from (entry for entry in self._entries(first.parent.run_id) if entry.seq <= first.parent.seq)
        yield from self._own(run_id)

    def _own(self, run_id: str) -> Iterator[IndexedMemory]:
        after = 0
        while page := self._log.bank.of_run(run_id, after, 500):
            yield from page
            after = _memory(page[-1]).number

    def _matching(
        self, query: str, meaning: Embedded | None, kinds: Sequence[str], most: int
    ) -> dict[IndexedMemory, float]:
        search = WordSearch(self._log.bank, self.name, kinds, self._loop, query)
        entries = {entry for kind in kinds for entry in self._first(kind, search.ranked(kind, most), most)}
        similar: dict[IndexedMemory, float] = {}
        if meaning:
            from ...projections.nearest import cosines  # numpy is slow to import
            from .vector_cache import nearest

            model, vector = meaning.model, b64decode(meaning.vectors[0])
            for kind in kinds:
                for least in (most, sys.maxsize):  # a fork may not be allowed to see the nearest
                    ids = nearest(self._log.bank, (self.name, kind, model, self._loop), vector, least)
                    entries.update(near := [*self._first(kind, ids, most)])
                    if len(near) >= min(most, len(ids)):
                        break
            alike = {each: each.vector for each in entries if each.model == model and each.vector}
            alike = {each: other for each, other in alike.items() if len(other) == len(vector)}
            similar = dict(zip(alike, cosines([*alike.values()], vector), strict=True))
        scores = {entry: search.match.score(_terms(entry)) for entry in entries}
        return {entry: fused(score, similar.get(entry)) for entry, score in scores.items()} if similar else scores

    def _first(self, kind: str, ids: Sequence[int], most: int) -> Iterator[IndexedMemory]:
        """At least that many of those that may be seen, if there are so many."""
        found = 0
        for start in range(0, len(ids), most):
            yield from (page := self._visible(kind, ids[start : start + most]))
            if (found := found + len(page)) >= most:
                return

    def _visible(self, kind: str, ids: Sequence[int]) -> builtins.list[IndexedMemory]:
        entries = self._log.bank.read(self.name, kind, ids) if ids else []
        return [entry for entry in entries if entry.seq <= self._hidden.get(entry.run_id, entry.seq)]

    def _newest(self, kind: Kind | None, terms: Sequence[str] = ()) -> Iterator[IndexedMemory]:
        return merge(*(self._pages(each, terms) for each in ([kind] if kind else _KINDS)), reverse=True)

    def _pages(self, kind: str, terms: Sequence[str]) -> Iterator[IndexedMemory]:
        before = None
        while True:
            found = self._log.bank.holders(self.name, kind, terms, before, _MATCHES, self._loop)
            ids = [each // SIZES for each in found]
            yield from self._visible(kind, ids)
            if len(ids) < _MATCHES:
                return
            before = min(ids)


class RunsBank(Bank):
    """The bank as the engine uses it for a run, whose texts a recorded call has embedded."""

    find = Bank._recall

    def vectors(self, run_id: str, numbers: Container[int]) -> dict[int, tuple[str, bytes]]:
        """The model and the vector of each of these memories of a run that has one."""
        entries = enumerate(self._entries(run_id), 1)
        return {n: (each.model, each.vector) for n, each in entries if n in numbers and each.model and each.vector}


def _terms(entry: IndexedMemory) -> list[str]:
    return terms_in(_body(entry)) if entry.terms is None else entry.terms.split()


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


def count_embedded(bank: Bank) -> int:
    """For loopledger's own tools."""
    return bank._embedded()  # pyright: ignore[reportPrivateUsage]
