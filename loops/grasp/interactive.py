"""Interactive mode: show the position and a hint, and read the player's answer."""

import re

from ...engine import Context
from .board import drawn
from .moves import Move
from .state import Puzzle
from .strategy_order import PLAYER

_HELP = "Answer ok to play the hint, r3c5=7 to place a digit, r3c5-7 to rule one out, or auto to let the loop finish."
_MOVE = re.compile(r"r?\s*(\d)[\s,]*c?\s*(\d)[\s,:]*(=|-|!=|<>)?\s*(\d)")
_AGREED = ("", "ok", "okay", "y", "yes", "hint", "h")


def consult(state: Puzzle, batch: list[Move], ctx: Context[Puzzle]) -> list[Move] | None:
    """The player's choice in place of the batch, or None if they hand the run over."""
    hint = f"Hint ({batch[0].strategy}): {batch[0]}. {batch[0].reason}" if batch else "No strategy finds a move."
    news = state.news
    while True:
        answer = ctx.ask("\n\n".join(filter(None, [news, drawn(state.grid), f"{hint}\n{_HELP}"])), str).strip().lower()
        if answer == "auto":
            return None
        if answer in _AGREED:
            return batch[:1]
        if move := _player_move(answer):
            # A move that a strategy proposes too keeps that strategy's proof, and so is never backtracked.
            return [next((known for known in batch if str(known) == str(move) and known.kind != "guess"), move)]
        news = f"{answer[:40]!r} is not a move. Rows, columns and digits run from 1 to 9."


def _player_move(answer: str) -> Move | None:
    match = _MOVE.fullmatch(answer)
    if not match or "0" in answer:
        return None
    cell, digit = 9 * (int(match[1]) - 1) + int(match[2]) - 1, int(match[4])
    kind = "place" if match[3] in ("=", None) else "eliminate"
    return Move(kind=kind, cells=[cell], digits=[digit], reason="The player chose it.", strategy=PLAYER)


def news(state: Puzzle) -> str:
    """What became of the last answer, for the next question."""
    if not state.verdicts:
        return ""
    move, verdict = state.batch[state.verdicts[-1].index], state.verdicts[-1]
    if verdict.cause:
        return f"Rejected {move}: {verdict.cause}."
    return move.reason if move.kind == "backtrack" else f"Played {move}."
