"""Three views of a search's memories: the latest, the strongest, and one for each iteration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from ...engine import Bank
from ...projections import Memory

_SHORT_TERM = 100
_LONG_TERM = 10_000
PROMOTION = 0.7  # importance, to which each use adds a tenth


@dataclass(frozen=True)
class MemoryViews:
    """Short-term and episodic are newest first, and long-term strongest first."""

    short_term: list[Memory]
    long_term: list[Memory]
    episodic: list[Memory]

    def counts(self) -> dict[str, int]:
        return {f"{name}_count": len(view) for name, view in vars(self).items()}


def memory_views(bank: Bank) -> MemoryViews:
    """Three views of the memories in `bank`, such as `ledger.bank()`.

    Returns:
        An object with three lists. `short_term` has the latest 100 memories. `long_term` has up to 10,000 whose
            importance, plus 0.1 for each run that started from them, is at least 0.7. `episodic` has one for each
            iteration of a search.
    """
    return views(bank.list())


def views(newest_first: Sequence[Memory]) -> MemoryViews:
    uses = Counter(tuple(used) for memory in newest_first for used in own_data(memory).get("used", ()))

    def strength(memory: Memory) -> float:
        return round(memory.importance + 0.1 * uses[memory.run_id, memory.number], 9)

    promoted = sorted((memory for memory in newest_first if strength(memory) >= PROMOTION), key=strength, reverse=True)
    episodes = [memory for memory in newest_first if "outcome" in own_data(memory)]
    return MemoryViews(list(newest_first[:_SHORT_TERM]), promoted[:_LONG_TERM], episodes)


def own_data(memory: Memory) -> dict[str, Any]:
    """The data of a search's own memory; other loops share the bank."""
    held: Any = memory.data
    data = cast("dict[str, Any]", held) if isinstance(held, dict) else {}
    return data if "system" in data else {}
