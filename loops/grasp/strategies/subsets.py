"""Cells of a unit that share as many digits use those digits up, and digits that share as many cells fill them."""

from collections.abc import Iterator
from itertools import combinations

from ..board import DIGITS, UNITS, Board, cell_names, listed
from ..moves import Move


def naked_pairs(board: Board) -> Iterator[Move]:
    return _naked(board, 2)


def naked_triples(board: Board) -> Iterator[Move]:
    return _naked(board, 3)


def naked_quads(board: Board) -> Iterator[Move]:
    return _naked(board, 4)


def hidden_pairs(board: Board) -> Iterator[Move]:
    return _hidden(board, 2)


def hidden_triples(board: Board) -> Iterator[Move]:
    return _hidden(board, 3)


def _naked(board: Board, size: int) -> Iterator[Move]:
    small = {cell for cell in board.empty if 2 <= len(board.candidates(cell)) <= size}
    for name, unit in UNITS.items():
        for group in combinations([cell for cell in unit if cell in small], size):
            shared = 0
            for cell in group:
                shared |= board.masks[cell]
            digits = DIGITS[shared]
            if len(digits) == size and (cells := set(board.holding(unit, *digits)).difference(group)):
                reason = f"{cell_names(group)} share {listed(digits)}, so the rest of {name} cannot hold them."
                yield Move.eliminate(cells, digits, reason)


def _hidden(board: Board, size: int) -> Iterator[Move]:
    for name, places in board.places_in.items():
        for digits in combinations([digit for digit in range(1, 10) if 2 <= len(places[digit]) <= size], size):
            cells = sorted({cell for digit in digits for cell in places[digit]})
            if len(cells) != size:
                continue
            if others := {digit for cell in cells for digit in board.candidates(cell)}.difference(digits):
                reason = f"In {name}, {listed(digits)} fit only {cell_names(cells)}, so these can hold nothing else."
                yield Move.eliminate(cells, others, reason)
