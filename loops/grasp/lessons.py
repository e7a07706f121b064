"""What one run leaves to the next: the positions that it met, dreamt into forecasts that later runs choose by.

A run begins with the bank's latest forecasts and remembers them, so that its dream can go on from there. One lesson
therefore sums up all the runs before it, and a run reads the same few kilobytes however large the bank is.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import shorten
from typing import Any

import numpy as np

from ...engine import Context
from ...projections import Memory
from ...projections import dream as summarize
from .board import listed
from .forecast import Forecast, packed, unpacked
from .position import ATTEMPT_FEATURES, GUESS_FEATURES, describe_candidates
from .settings import Settings
from .state import Puzzle, board_at
from .strategy_order import GUESS

_TITLE = "forecasts of strategies and guesses"
_TEXT = "Try first the strategies that are likely to find a move, and the guesses that are likely to hold."
_KEPT = 100  # of a run's positions
_UNIMPORTANT = 0.1  # to the lessons in words, which are about moves


def recall(ctx: Context[Puzzle], settings: Settings) -> dict[str, Any]:
    """The state's changes: the forecasts to choose by, and the lessons to tell each unproven strategy."""
    forecasts = ""
    for lesson in ctx.recall(_TITLE, k=1, kind="lesson"):
        if lesson.title == _TITLE:
            forecasts = lesson.data["forecasts"]
            text = f"The forecasts come from the lesson {lesson.run_id}:{lesson.number}."
            ctx.remember(text, importance=_UNIMPORTANT, data={"forecasts": forecasts})
    unproven = [strategy.name for strategy in settings.all_strategies if not strategy.sound]
    return {"forecasts": forecasts, "lessons": {name: _lessons_of(name, ctx) for name in unproven}}


def _lessons_of(strategy: str, ctx: Context[Puzzle]) -> list[str]:
    found = ctx.recall(strategy, kind="lesson")
    return [f"{lesson.title}. {shorten(lesson.text, 400)}" for lesson in found if lesson.strategy == strategy]


def remember_attempts(
    ctx: Context[Puzzle],
    state: Puzzle,
    position: Mapping[str, float],
    attempts: Mapping[str, Any],
    chances: Mapping[str, float],
    stalled: bool,
) -> None:
    """`attempts` has for each strategy tried whether it found a legal move, then its `ATTEMPT_FEATURES`."""
    data: dict[str, Any] = {"attempts": attempts}
    if stalled and not state.decisions:
        data["stall"] = [state.grid, state.eliminated]
    text = f"Tried {listed(name + (f' ({chances[name]:.0%})' if name in chances else '') for name in attempts)}."
    ctx.remember(text, importance=_UNIMPORTANT, features=position, data=data)


def dream(experiences: Iterable[Memory]) -> list[Memory]:
    """The usual lessons in words, and one that holds the forecasts, taught by this run's hits and misses."""
    notes: dict[str, deque[Memory]] = defaultdict(lambda: deque(maxlen=_KEPT))

    def noting() -> Iterator[Memory]:
        for memory in experiences:
            for key in ("forecasts", "attempts", "stall", "solution"):
                if key in (memory.data or ()):
                    notes[key].append(memory)
            yield memory

    lessons = summarize(noting())
    if not notes["attempts"]:
        return lessons
    forecasts = dict(unpacked(notes["forecasts"][-1].data["forecasts"] if notes["forecasts"] else ""))
    examples = _attempts(notes["attempts"])
    if notes["stall"] and notes["solution"]:
        examples |= _guesses(notes["stall"][-1], notes["solution"][-1].data["solution"])
    for name, (rows, outcomes) in examples.items():
        forecasts[name] = forecasts.get(name, Forecast.blank(len(rows[0]))).taught(np.array(rows), outcomes)
    evidence = sorted({memory.number for memories in notes.values() for memory in memories})
    return [*lessons, _lesson(forecasts, [*notes["attempts"][0].features, *ATTEMPT_FEATURES], evidence)]


Examples = dict[str, tuple[list[Sequence[float]], list[bool]]]


def _attempts(positions: Iterable[Memory]) -> Examples:
    examples: Examples = defaultdict(lambda: ([], []))
    for memory in positions:
        for name, (found, *since) in memory.data["attempts"].items():
            examples[name][0].append([*memory.features.values(), *since])
            examples[name][1].append(found)
    return examples


def _guesses(stall: Memory, solution: str) -> Examples:
    """Guesses are rare. But once a puzzle is solved, every candidate of a stall is known to hold or to fail."""
    grid, eliminated = stall.data["stall"]
    pairs, rows = describe_candidates(board_at(grid, tuple(eliminated)))
    return {GUESS: (rows.tolist(), [solution[cell] == str(digit) for cell, digit in pairs])}


def _lesson(forecasts: Mapping[str, Forecast], features: Sequence[str], evidence: list[int]) -> Memory:
    lines = [_in_words(name, f, GUESS_FEATURES if name == GUESS else features) for name, f in forecasts.items()]
    examples = sum(forecast.examples for forecast in forecasts.values())
    return Memory(
        kind="lesson",
        title=_TITLE,
        text=_TEXT,
        # A recall prefers the more important, so a run that began long ago does not undo what was learnt since.
        importance=examples / (examples + 1000),
        evidence=evidence,
        data={"description": "\n".join(lines), "forecasts": packed(forecasts)},
    )


def _in_words(name: str, forecast: Forecast, features: Sequence[str]) -> str:
    weight, feature = max(zip(forecast.weights[1:], features, strict=True), key=lambda pair: abs(pair[0]))
    record = f"{forecast.successes:,} of {forecast.examples:,}"
    said = f"Of the candidates, {record} held" if name == GUESS else f"{name} found a move in {record} attempts"
    if forecast.successes in (0, forecast.examples):
        return f"{said}."
    return f"{said}; {'more' if weight > 0 else 'less'} often with: {feature}."
