"""What a reflection notices in the recent moves. Each insight cites the moves that show it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from .board import UNITS_OF, cell_name
from .state import Played


class Insight(NamedTuple):
    """`evidence` holds the numbers of the experiences that show it."""

    kind: Literal["breakthrough", "pattern", "shift", "stuck", "strategy"]
    text: str
    confidence: float
    evidence: list[int]
    recommends: Sequence[str] = ()


Pattern = tuple[str, Insight]  # a pattern is reported once, and known by its name

_STREAK = 3
_BREAKTHROUGH = 3


def cited(moves: Sequence[Played]) -> list[int]:
    return [move.memory for move in moves]


def patterns(moves: Sequence[Played]) -> Iterator[Pattern]:
    """Regularities in one stretch of moves."""
    good = [move for move in moves if move.accepted and move.kind in ("place", "eliminate")]
    for strategy, group in groupby(moves, lambda move: move.strategy if move in good else ""):
        if strategy and len(streak := list(group)) >= _STREAK:
            yield _pattern(f"{strategy} streak", f"{strategy} found {len(streak)} moves in a row.", streak, moves)
    for at in range(len(good) - 3):
        one, other, third, fourth = (move.strategy for move in good[at : at + 4])
        if one == third != other == fourth:
            name = " and ".join(sorted([one, other]))
            yield _pattern(f"{name} alternate", f"Moves by {name} are taking turns.", good[at : at + 4], moves)
    placed = [move for move in good if move.kind == "place"]
    for unit, count in Counter(unit for move in placed for unit in UNITS_OF[move.cell]).items():
        if count >= _STREAK:
            inside = [move for move in placed if unit in UNITS_OF[move.cell]]
            text = f"Progress has gathered in {unit}: {count} of {len(moves)} moves fell there."
            yield _pattern(f"{unit} fills", text, inside, moves)
    for digit, count in Counter(move.digit for move in placed).items():
        if count >= _STREAK:
            same = [move for move in placed if move.digit == digit]
            text = f"The {digit}s are falling into place: {count} of {len(moves)} moves placed one."
            yield _pattern(f"{digit}s fall", text, same, moves)


def _pattern(name: str, text: str, showing: Sequence[Played], among: Sequence[Played]) -> Pattern:
    """Its confidence is the share of the stretch that shows it."""
    confidence = round((len(showing) + 1) / (len(among) + 1), 2)
    return name, Insight(kind="pattern", text=text, confidence=confidence, evidence=cited(showing))


def breakthroughs(before: Sequence[Played], moves: Sequence[Played]) -> Iterator[Insight]:
    """A move that opened many cells at once, and an elimination that got the singles going again."""
    for move in moves:
        if move.opened > _BREAKTHROUGH:
            text = f"{move.strategy} at {cell_name(move.cell)} left {move.opened} cells with a single candidate."
            yield Insight(kind="breakthrough", text=text, confidence=1, evidence=[move.memory])
    for last, move in pairwise([*before[-1:], *moves]):
        if last.accepted and last.kind == "eliminate" and move.accepted and move.kind == "place":
            unblocking = [m for m in (*before, *moves) if m.iteration == last.iteration and m.accepted]
            names = list(dict.fromkeys(m.strategy for m in unblocking))
            text = f"After eliminations by {' and '.join(names)}, {cell_name(move.cell)} could be filled."
            evidence = cited([*unblocking, move])
            yield Insight(kind="breakthrough", text=text, confidence=0.9, evidence=evidence, recommends=names)


def surge(iteration: Sequence[Played], empty: int) -> Iterator[Insight]:
    """One iteration that filled a quarter or more of the empty cells."""
    placed = [move for move in iteration if move.accepted and move.kind == "place"]
    if len(placed) > _BREAKTHROUGH and 3 * len(placed) >= empty > 0:
        text = f"Iteration {placed[0].iteration} filled {len(placed)} of the {len(placed) + empty} empty cells at once."
        yield Insight(kind="breakthrough", text=text, confidence=1, evidence=cited(placed))


def shifts(before: Sequence[Played], moves: Sequence[Played], tiers: Mapping[str, int]) -> Iterator[Insight]:
    """An iteration that had to climb higher than the one before."""
    for last, move in pairwise([*before[-1:], *moves]):
        if last.strategy in tiers and tiers.get(move.strategy, tiers[last.strategy]) > tiers[last.strategy]:
            text = f"{last.strategy} ran dry, and the work shifted to {move.strategy}."
            yield Insight(
                kind="shift", text=text, confidence=1, evidence=cited([last, move]), recommends=[move.strategy]
            )
