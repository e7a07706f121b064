"""A cell with one digit left, and a digit with one place left."""

from collections.abc import Iterator

from ..board import DIGITS, UNITS, Board, cell_name
from ..moves import Move


def naked_single(board: Board) -> Iterator[Move]:
    for cell in board.empty:
        if len(digits := board.candidates(cell)) == 1:
            yield Move.place(cell, digits[0], f"{digits[0]} is the only digit left for {cell_name(cell)}.")


def hidden_single(board: Board) -> Iterator[Move]:
    found: set[tuple[int, int]] = set()
    for name, unit in UNITS.items():
        once = twice = 0
        for cell in unit:
            twice |= once & board.masks[cell]
            once |= board.masks[cell]
        for digit in DIGITS[once & ~twice]:
            [cell] = board.places(name, digit)
            if (cell, digit) not in found:
                found.add((cell, digit))
                yield Move.place(cell, digit, f"{cell_name(cell)} is the only place for {digit} in {name}.")
