"""Reflexion: the causes of a run's mistakes steer its next guess, and are told to the strategy that made them."""

import re
from collections.abc import Sequence

from .board import UNITS
from .settings import Settings
from .state import Mistake, Puzzle
from .strategy_order import PLAYER

_REPLIES = 3  # that a strategy may have rejected in one position
_TOLD = 5


def feedback(state: Puzzle, strategy: str) -> str:
    """A strategy's latest mistakes and its lessons from earlier puzzles, as text for a prompt."""
    own = [mistake.cause for mistake in state.mistakes if mistake.strategy == strategy]
    parts = {
        "Lessons from other puzzles:": state.lessons.get(strategy, []),
        "Your mistakes in this puzzle, the latest last:": own[-_TOLD:],
    }
    return "\n".join("\n- ".join([heading, *lines]) for heading, lines in parts.items() if lines)


def blame(mistakes: Sequence[Mistake]) -> list[float]:
    """For each cell, how often the latest dead ends name it. To be in a unit that they name counts half."""
    blamed = [0.0] * 81
    for cause in (mistake.cause for mistake in mistakes if mistake.dead_end):
        for row, column in set(re.findall(r"r(\d)c(\d)", cause)):
            blamed[9 * int(row) + int(column) - 10] += 1
        for unit in re.findall(r"(?:row|column|box) \d", cause):
            for cell in UNITS[unit]:
                blamed[cell] += 0.5
    return blamed


def after_failure(state: Puzzle, settings: Settings, idle: int) -> tuple[list[str], dict[str, list[list[str]]]]:
    """After an iteration that changed nothing: the strategies now barred, and the replies refused so far.

    An unproven strategy is asked again, since it can learn why, while that leaves the others a turn before `stuck`.
    """
    replies: dict[str, list[str]] = {}
    for verdict in state.verdicts:
        if (move := state.batch[verdict.index]).strategy != PLAYER:
            replies.setdefault(move.strategy, []).append(str(move))
    refused = state.refused | {name: [*state.refused.get(name, []), moves] for name, moves in replies.items()}
    last_turn = idle + 1 >= settings.stuck_threshold
    spent = [name for name in refused if last_turn or name in settings.sound or len(refused[name]) >= _REPLIES]
    return list(dict.fromkeys([*state.barred, *state.missed, *spent])), refused
