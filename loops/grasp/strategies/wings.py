"""A pivot of x or y that sees one cell of x or z and one of y or z: either way, one of those two is z."""

from collections.abc import Iterator
from itertools import combinations

from ..board import DIGITS, PEERS, Board, cell_name
from ..moves import Move


def xy_wing(board: Board) -> Iterator[Move]:
    masks = board.masks
    pairs = [cell for cell in board.empty if len(board.candidates(cell)) == 2]
    for pivot in pairs:
        wings = [cell for cell in pairs if cell in PEERS[pivot] and (masks[cell] & masks[pivot]).bit_count() == 1]
        for one, other in combinations(wings, 2):
            if masks[one] ^ masks[other] != masks[pivot]:
                continue
            [digit] = DIGITS[masks[one] & masks[other]]
            if cells := board.holding(PEERS[one] & PEERS[other], digit):
                reason = (
                    f"Whichever digit {cell_name(pivot)} takes, {cell_name(one)} or {cell_name(other)} is {digit}, "
                    "so no cell that sees both can be."
                )
                yield Move.eliminate(cells, [digit], reason)
