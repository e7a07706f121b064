"""A digit that one unit must put where it crosses another cannot stand elsewhere in that other."""

from collections.abc import Iterable, Iterator

from ..board import BOXES, COLUMNS, ROWS, UNITS_OF, Board
from ..moves import Move


def pointing_pairs(board: Board) -> Iterator[Move]:
    return _confined(board, BOXES)


def box_line_reduction(board: Board) -> Iterator[Move]:
    return _confined(board, ROWS | COLUMNS)


def _confined(board: Board, units: Iterable[str]) -> Iterator[Move]:
    for name in units:
        for digit, places in enumerate(board.places_in[name]):
            if len(places) not in (2, 3):
                continue
            for other in UNITS_OF[places[0]]:
                if other != name and other in UNITS_OF[places[1]] and other in UNITS_OF[places[-1]]:
                    cells = [cell for cell in board.places_in[other][digit] if cell not in places]
                    if cells:
                        reason = f"{name.capitalize()} must have its {digit} in {other}, so the rest of {other} cannot."
                        yield Move.eliminate(cells, [digit], reason)
