"""The ReasoningBank: the experiences and lessons of all the runs that name one bank.

The events hold the memories and the log keeps an index of them. They are ranked over a bounded number of the
newest matches, so it stays quick in a large bank and does not depend on the database or on other banks.
"""

import builtins
from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from itertools import islice
from typing import Any

import orjson

from ...events.chain import unseal
from ...events.errors import StorageFailed
from ...events.models import Forked, Memory
from ...events.storage.log import IndexedMemory, Log
from ...projections.ranking import Candidate, Kind, Tally, best_matches, query_words, word_scores

_KINDS = ("lesson", "experience")
_MATCHES = 100  # read for each word
_NEIGHBOURS = 500  # compared by features
_GARBLED = "the bank's index is garbled. `loopledger verify --rebuild` makes it anew from the events."


class Bank:
    def __init__(self, log: Log, name: str, hidden: Mapping[str, int] | None = None, loop: str | None = None) -> None:
        """`hidden` has a fork's ancestors, each with the event after which their memories are not to be seen.

        With `loop`, only what its runs wrote is seen.
        """
        self.name, self._loop = name, loop
        self._log = log
        self._hidden = hidden or {}

    def recall(
        self, query: str = "", k: int = 5, *, like: Mapping[str, float] | None = None, kind: Kind | None = None
    ) -> builtins.list[Memory]:
        """The `k` memories that best match the words of `query` and are nearest to the features `like`.

        With neither, the newest. Of lessons that share a title only the best match is given.
        """
        words = query_words(query)
        if words:
            found = self._matching(words, kind, max(k, _MATCHES))
        elif query.strip():
            return []
        else:
            found = dict.fromkeys(islice(self._newest(kind, ()), max(k, _NEIGHBOURS if like else _MATCHES)), 1.0)
        entries = builtins.list(found)
        candidates = [Candidate(entry.id, _body(entry), found[entry]) for entry in entries]
        return [_memory(entries[place]) for place in best_matches(candidates, k, by_words=bool(words), like=like)]

    def list(self, *, kind: Kind | None = None, limit: int | None = None) -> builtins.list[Memory]:
        """The bank's memories, newest first."""
        return [_memory(entry) for entry in islice(self._newest(kind, ()), limit)]

    def trajectory(self, run_id: str) -> Iterator[Memory]:
        """A run's memories in the order it made them, with those that a fork inherited."""
        for row in self._log.events.read(run_id, 0, 1):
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
        tallies = self._log.bank.tallies(self.name, self._loop)
        for run_id, seq in self._hidden.items():
            for memory in self._own(run_id):
                if memory.seq > seq and memory.kind == "experience" and memory.success is not None:
                    tried, succeeded = tallies.get(memory.strategy, (0, 0))
                    tallies[memory.strategy] = (tried - 1, succeeded - memory.success)
        return {strategy: Tally(*tally) for strategy, tally in tallies.items() if tally[0] > 0}

    def _own(self, run_id: str) -> Iterator[Memory]:
        after = 0
        while page := [_memory(entry) for entry in self._log.bank.of_run(run_id, after, 500)]:
            yield from page
            after = page[-1].number

    def _matching(self, words: Sequence[str], kind: Kind | None, most: int) -> dict[IndexedMemory, float]:
        kinds = [kind] if kind else _KINDS
        hits = [[hit for one in kinds for hit in islice(self._pages(one, [word]), most)] for word in words]
        return word_scores(hits, islice(self._newest(kind, words), most) if len(words) > 1 else (), most)

    def _newest(self, kind: Kind | None, words: Sequence[str]) -> Iterator[IndexedMemory]:
        return merge(*(self._pages(one, words) for one in ([kind] if kind else _KINDS)), reverse=True)

    def _pages(self, kind: str, words: Sequence[str]) -> Iterator[IndexedMemory]:
        before = None
        while True:
            page = self._log.bank.search(self.name, kind, words, before, _MATCHES, self._loop)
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
