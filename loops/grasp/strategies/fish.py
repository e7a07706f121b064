"""A digit that n rows must put in the same n columns fills those columns, and the other way round."""

from collections.abc import Iterator
from itertools import combinations

from ..board import Board, listed
from ..moves import Move


def x_wing(board: Board) -> Iterator[Move]:
    return _fish(board, 2)


def swordfish(board: Board) -> Iterator[Move]:
    return _fish(board, 3)


def _fish(board: Board, size: int) -> Iterator[Move]:
    for digit in range(1, 10):
        spots = {cell: (cell // 9 + 1, cell % 9 + 1) for cell in board.holding(board.empty, digit)}
        for base, cover, along, across in (("rows", "columns", 0, 1), ("columns", "rows", 1, 0)):
            crossings: dict[int, set[int]] = {}
            for spot in spots.values():
                crossings.setdefault(spot[along], set()).add(spot[across])
            for lines in combinations(sorted(n for n in crossings if 2 <= len(crossings[n]) <= size), size):
                crossed = sorted({other for line in lines for other in crossings[line]})
                if len(crossed) != size:
                    continue
                if cells := [c for c, spot in spots.items() if spot[across] in crossed and spot[along] not in lines]:
                    reason = (
                        f"{base.capitalize()} {listed(lines)} must have their {digit}s in {cover} {listed(crossed)}, "
                        f"so the rest of those {cover} cannot."
                    )
                    yield Move.eliminate(cells, [digit], reason)
