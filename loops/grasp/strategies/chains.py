"""Suppose one digit of a cell that has two, and follow the singles that this forces: a dead end rules the digit out."""

from collections.abc import Iterator

from ..board import DIGITS, PEERS, UNITS, UNITS_OF, Board, cell_name, listed
from ..moves import Move

Candidate = tuple[int, int]

# Beyond this, a reason could not be checked by eye, and the chain is a guess by another name.
MAX_LINKS = 25
_PEERS = [sorted(peers) for peers in PEERS]
_UNIT_BITS = [[(name, sum(1 << cell for cell in UNITS[name])) for name in UNITS_OF[at]] for at in range(81)]


def forcing_chains(board: Board) -> Iterator[Move]:
    spots = [sum(1 << cell for cell in board.holding(board.empty, digit)) for digit in range(10)]
    harmless: set[Candidate] = set()
    for cell in board.empty:
        if len(digits := board.candidates(cell)) == 2:
            for digit in digits:
                if (cell, digit) in harmless:
                    continue
                if refutation := _refute(board, spots.copy(), (cell, digit), harmless):
                    yield Move.eliminate([cell], [digit], f"If {cell_name(cell)} were {digit}, {refutation}.")
                    break


def _refute(board: Board, spots: list[int], start: Candidate, harmless: set[Candidate]) -> str:
    """`spots[digit]` has a bit for each cell that can hold the digit, which makes a last place cheap to see.

    A chain that runs out adds its links to `harmless`: their own chains are parts of it.
    """
    masks = list(board.masks)
    links = [start]
    forced_by: dict[Candidate, list[Candidate]] = {start: []}
    removed_by: dict[Candidate, Candidate] = {}

    def causes(gone: list[Candidate]) -> list[Candidate]:
        return [removed_by[candidate] for candidate in gone if candidate in removed_by]

    def dead_end(gone: list[Candidate], what: str) -> str:
        needed = set(causes(gone))
        for link in reversed(links):
            needed.update(forced_by[link] if link in needed else ())
        steps = [f"{cell_name(cell)}={digit}" for cell, digit in links[1:] if (cell, digit) in needed]
        return f"{listed(steps)} would follow, and {what}" if steps else what

    def force(link: Candidate, gone: list[Candidate]) -> None:
        forced_by[link] = causes(gone)
        links.append(link)

    for count, link in enumerate(links):  # grows as it is walked
        if count == MAX_LINKS:
            return ""
        at, held = link
        rivals = [(at, digit) for digit in DIGITS[masks[at]] if digit != held]
        for cell, digit in rivals + [(peer, held) for peer in _PEERS[at] if masks[peer] >> held & 1]:
            masks[cell] ^= 1 << digit
            spots[digit] ^= 1 << cell
            removed_by[cell, digit] = link
            left = DIGITS[masks[cell]]
            if not left:
                return dead_end(_in_cell(cell), f"{cell_name(cell)} would have no digit left")
            if len(left) == 1 and (cell, left[0]) not in forced_by:
                force((cell, left[0]), _in_cell(cell))
            for name, bits in _UNIT_BITS[cell]:
                places = spots[digit] & bits
                if not places:
                    return dead_end(_in_unit(name, digit), f"{name} would have no place left for {digit}")
                if places.bit_count() == 1 and (last := (places.bit_length() - 1, digit)) not in forced_by:
                    force(last, _in_unit(name, digit))
    harmless.update(links)
    return ""


def _in_cell(cell: int) -> list[Candidate]:
    return [(cell, digit) for digit in range(1, 10)]


def _in_unit(name: str, digit: int) -> list[Candidate]:
    return [(cell, digit) for cell in UNITS[name]]
