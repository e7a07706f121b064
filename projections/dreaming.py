"""Dreaming: after a run, its most important experiences are boiled down to a few lessons that cite them."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from statistics import fmean
from textwrap import shorten

from ..events.models import Memory

_MIN_IMPORTANCE = 0.3
_KEPT = 100
_COMPRESSION = 10
_MAX_GROUPS = 10
_VERBS = {True: "succeeded", False: "failed", None: "was tried"}
_ADVICE = {True: "Try it again in a situation like this.", False: "Be wary of it in a situation like this."}


def dream(experiences: Iterable[Memory]) -> list[Memory]:
    """Turn a run's `experiences` into lessons. Pass it as `Loop(dream=dream)`.

    1. Experiences of importance 0.3 or more are kept, 100 at most. Each outcome is sure of up to 10 places, so that
    successes cannot crowd out the failures.
    2. They are grouped by strategy and outcome. Of about every ten, the most important is taken as an example.
    3. Each group becomes a lesson. Its `title` is like `cache failed`, its `text` is advice with those examples, and
    `data["description"]` describes it. It has the group's mean `features`, and the group as `evidence`. Experiences
    with no strategy make one lesson for every ten.
    """
    titled: dict[tuple[str, bool | None], list[Sequence[Memory]]] = defaultdict(list)
    for stretch in _compressed(_important(experiences)):
        titled[_title(stretch), stretch[0].success].append(stretch)
    return [_lesson(title, stretches) for (title, _), stretches in titled.items()]


def _important(experiences: Iterable[Memory]) -> list[Memory]:
    """The most important, in the order they happened. A run of any length passes through in bounded memory."""
    heaps: dict[bool | None, list[tuple[float, int, Memory]]] = defaultdict(list)
    for order, memory in enumerate(experiences):
        if memory.kind == "experience" and memory.importance >= _MIN_IMPORTANCE:
            heap = heaps[memory.success]
            (heapq.heappush if len(heap) < _KEPT else heapq.heappushpop)(heap, (memory.importance, order, memory))
    # Each outcome is sure of a lesson's worth, so that a few failures are not crowded out by many successes.
    ranked = [
        (place < _COMPRESSION, *entry) for heap in heaps.values() for place, entry in enumerate(sorted(heap)[::-1])
    ]
    return [memory for *_, memory in sorted(heapq.nlargest(_KEPT, ranked), key=lambda entry: entry[2])]


def _compressed(kept: Sequence[Memory]) -> Iterator[Sequence[Memory]]:
    """Stretches of about ten that share a strategy and an outcome. Where there are too many, the least are pooled."""
    alike: dict[tuple[str, bool | None], list[Memory]] = defaultdict(list)
    for memory in kept:
        alike[memory.strategy, memory.success].append(memory)
    groups = sorted(alike.values(), key=lambda group: -sum(memory.importance for memory in group))
    pooled: dict[bool | None, list[Memory]] = defaultdict(list)
    most = len(groups)
    if most > _MAX_GROUPS:
        # The outcomes take turns, so that the chief failures keep their names however many strategies succeeded.
        turns = {outcome: count() for outcome in _VERBS}
        most, groups = _MAX_GROUPS // 2, sorted(groups, key=lambda group: next(turns[group[0].success]))
    for group in groups[most:]:
        pooled[group[0].success] += group
    for group in [*groups[:most], *pooled.values()]:
        parts = max(1, round(len(group) / _COMPRESSION))
        for part in range(parts):
            yield group[part * len(group) // parts : (part + 1) * len(group) // parts]


def _chief(group: Sequence[Memory]) -> Memory:
    return max(group, key=lambda memory: memory.importance)


def _strategy(group: Sequence[Memory]) -> str:
    return group[0].strategy if all(memory.strategy == group[0].strategy for memory in group) else ""


def _subject(group: Sequence[Memory]) -> str:
    return _strategy(group) or ("a rarer strategy" if _chief(group).strategy else "")


def _title(group: Sequence[Memory]) -> str:
    """The bank takes lessons of one title for one lesson, so a title must not vary with the details of a run."""
    chief = _chief(group)
    if subject := _subject(group):
        return f"{subject} {_VERBS[chief.success]}"
    return chief.title or shorten(chief.text, 60, placeholder="…")


def _lesson(title: str, stretches: Sequence[Sequence[Memory]]) -> Memory:
    group = [memory for stretch in stretches for memory in stretch]
    success = group[0].success
    examples = dict.fromkeys(shorten(_chief(stretch).text, 240, placeholder="…") for stretch in stretches)
    values: dict[str, list[float]] = defaultdict(list)
    for memory in group:
        for name, value in memory.features.items():
            values[name].append(value)
    spans = [f"{name} {min(v):g}" + (f" to {max(v):g}" if max(v) > min(v) else "") for name, v in values.items()]
    times = "once" if len(group) == 1 else f"{len(group)} times"
    happened = f"{_subject(group) or 'Something like this'} {_VERBS[success]} {times}"
    advice = "" if success is None else _ADVICE[success]
    return Memory(
        kind="lesson",
        title=title,
        text=f"{advice} For example: {' | '.join(examples)}".strip(),
        strategy=_strategy(group),
        success=success,
        importance=round(fmean(memory.importance for memory in group), 3),
        features={name: float(f"{fmean(seen):.4g}") for name, seen in values.items()},
        evidence=sorted(memory.number for memory in group),
        data={"description": f"{happened}{', with ' if spans else ''}{', '.join(spans)}."},
    )
