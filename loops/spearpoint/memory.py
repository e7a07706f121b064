"""What a search writes to the ReasoningBank and reads back, and MIRAS: three views of those memories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

from ...engine import Bank, Context
from ...projections import Memory
from .architect import Hint
from .attempt import key, spell

_SHORT_TERM = 100
_LONG_TERM = 10_000
_PROMOTION = 0.7  # importance, to which each use adds a tenth
_RECALLED = 60


@dataclass(frozen=True)
class MemoryViews:
    """Short-term and episodic are newest first, and long-term strongest first."""

    short_term: list[Memory]
    long_term: list[Memory]
    episodic: list[Memory]

    def counts(self) -> dict[str, int]:
        return {f"{name}_count": len(view) for name, view in vars(self).items()}


def memory_views(bank: Bank) -> MemoryViews:
    return views(bank.list())


def views(newest_first: Sequence[Memory]) -> MemoryViews:
    uses = Counter(tuple(used) for memory in newest_first for used in _data(memory).get("used", ()))

    def strength(memory: Memory) -> float:
        return round(memory.importance + 0.1 * uses[memory.run_id, memory.number], 9)

    promoted = sorted((memory for memory in newest_first if strength(memory) >= _PROMOTION), key=strength, reverse=True)
    episodes = [memory for memory in newest_first if "outcome" in _data(memory)]
    return MemoryViews(list(newest_first[:_SHORT_TERM]), promoted[:_LONG_TERM], episodes)


class Recalled:
    """What the bank holds about one system's options, from this run and earlier ones."""

    def __init__(self, ctx: Context, system: str) -> None:
        self._ctx, self._system = ctx, system
        self._about: dict[tuple[str, str], list[Memory]] = {}
        for memory in ctx.recall(f"{system} gained", k=_RECALLED, kind="experience"):
            if (data := _data(memory)).get("system") == system and "gain" in data:
                self._about.setdefault((data["component"], key(data["option"])), []).append(memory)

    def hints(self) -> list[Hint]:
        return [
            Hint(component=name, option=found[0].data["option"], gain=fmean(memory.data["gain"] for memory in found))
            for (name, _), found in self._about.items()
        ]

    def add(self, component: str, option: Any, gain: float, remark: str) -> None:
        """Record what an option gained. The memories of it that led to this trial count as used."""
        used = [[memory.run_id, memory.number] for memory in self._about.get((component, key(option)), [])]
        self._ctx.remember(
            f"{self._system}: {component} = {spell(option)} gained {gain:+.4f} {remark}",
            success=gain > 0,
            importance=round(min(1, 0.3 + 5 * abs(gain)), 3),
            data={"system": self._system, "component": component, "option": option, "gain": gain, "used": used},
        )


def _data(memory: Memory) -> dict[str, Any]:
    """The data of a search's own memory; other loops share the bank."""
    held: Any = memory.data
    data = cast("dict[str, Any]", held) if isinstance(held, dict) else {}
    return data if "system" in data else {}
