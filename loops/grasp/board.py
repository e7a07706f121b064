"""A Sudoku position: the digits placed and the candidates left.

Cells are numbered 0 to 80, row by row. A cell's candidates are one integer, with bit `d` set for digit `d`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Self

Unit = tuple[int, ...]

ROWS = {f"row {r + 1}": tuple(range(9 * r, 9 * r + 9)) for r in range(9)}
COLUMNS = {f"column {c + 1}": tuple(range(c, 81, 9)) for c in range(9)}
BOXES = {f"box {b + 1}": tuple(c for c in range(81) if c // 27 * 3 + c % 9 // 3 == b) for b in range(9)}
UNITS: dict[str, Unit] = ROWS | COLUMNS | BOXES
UNITS_OF = [tuple(name for name, unit in UNITS.items() if cell in unit) for cell in range(81)]
PEERS = [frozenset(other for name in UNITS_OF[cell] for other in UNITS[name]) - {cell} for cell in range(81)]

ANY = 0b1111111110
DIGITS = [tuple(digit for digit in range(1, 10) if mask >> digit & 1) for mask in range(ANY + 1)]


def cell_name(cell: int) -> str:
    return f"r{cell // 9 + 1}c{cell % 9 + 1}"


def listed(items: Iterable[object]) -> str:
    """`a, b and c`."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def cell_names(cells: Iterable[int]) -> str:
    return listed(map(cell_name, cells))


def clash(grid: str) -> str:
    """Name two cells of one unit that hold the same digit, or give "" if there are none."""
    for name, unit in UNITS.items():
        holders: dict[str, int] = {}
        for cell in unit:
            if grid[cell] != "0" and (first := holders.setdefault(grid[cell], cell)) != cell:
                return f"{cell_names([first, cell])} both hold {grid[cell]} in {name}"
    return ""


def drawn(grid: str) -> str:
    """The grid as plain text, with its rows and columns numbered."""
    lines = ["   1 2 3   4 5 6   7 8 9"]
    for row in range(9):
        if row in (3, 6):
            lines.append("   ------+-------+------")
        digits = grid[9 * row : 9 * row + 9].replace("0", ".")
        lines.append(f"{row + 1}  " + " | ".join(" ".join(digits[at : at + 3]) for at in (0, 3, 6)))
    return "\n".join(lines)


@dataclass(frozen=True)
class Board:
    """A Sudoku position, as a strategy sees it. A board never changes: placing or eliminating gives a new one.

    Cells are numbered 0 to 80, row by row. Make a board of your own with `Board.of`.

    Attributes:
        grid: The 81 digits, with `0` for an empty cell.
        feedback: For a strategy that is not `sound`, its latest mistakes and its lessons from earlier puzzles, as text
            for a prompt.
        units: The cells of each row, column and box, by a name such as `"row 3"` or `"box 5"`.
    """

    grid: str
    masks: tuple[int, ...]
    feedback: str = field(default="", compare=False)

    units: ClassVar[Mapping[str, Unit]] = UNITS

    @classmethod
    def of(cls, grid: str, eliminated: Iterable[tuple[int, int]] = ()) -> Self:
        """The position in `grid`, which is 81 digits with `0` for an empty cell.

        `eliminated` lists further candidates to rule out, each as `(cell, digit)`.
        """
        masks = [ANY if digit == "0" else 0 for digit in grid]
        for cell, digit in enumerate(grid):
            if digit != "0":
                others = ~(1 << int(digit))
                for peer in PEERS[cell]:
                    masks[peer] &= others
        return cls(grid, tuple(masks)).without(eliminated)

    def candidates(self, cell: int) -> tuple[int, ...]:
        """The digits that `cell` can still hold. A filled cell has none."""
        return DIGITS[self.masks[cell]]

    def places(self, unit: str, digit: int) -> list[int]:
        """The cells of `unit`, such as `"row 3"`, that can still hold `digit`."""
        return self.holding(UNITS[unit], digit)

    def holding(self, cells: Iterable[int], *digits: int) -> list[int]:
        """Those of `cells` that can still hold any of `digits`."""
        masks, wanted = self.masks, 0
        for digit in digits:
            wanted |= 1 << digit
        return [cell for cell in cells if masks[cell] & wanted]

    @cached_property
    def empty(self) -> tuple[int, ...]:
        """The cells that have no digit yet."""
        return tuple(cell for cell, digit in enumerate(self.grid) if digit == "0")

    @cached_property
    def open(self) -> int:
        """How many candidates are left."""
        return sum(map(int.bit_count, self.masks))

    @cached_property
    def places_in(self) -> dict[str, list[list[int]]]:
        """`places` for every unit and digit at once, which several strategies need."""
        places: dict[str, list[list[int]]] = {name: [[] for _ in range(10)] for name in UNITS}
        for cell in self.empty:
            row, column, box = (places[name] for name in UNITS_OF[cell])
            for digit in DIGITS[self.masks[cell]]:
                row[digit].append(cell)
                column[digit].append(cell)
                box[digit].append(cell)
        return places

    def with_digit(self, cell: int, digit: int) -> Self:
        """The board with `digit` placed in `cell`. It does not check that the move is legal."""
        masks, others = list(self.masks), ~(1 << digit)
        masks[cell] = 0
        for peer in PEERS[cell]:
            masks[peer] &= others
        return type(self)(f"{self.grid[:cell]}{digit}{self.grid[cell + 1 :]}", tuple(masks))

    def without(self, candidates: Iterable[tuple[int, int]]) -> Self:
        """The board with these `candidates` ruled out, each given as `(cell, digit)`."""
        masks = list(self.masks)
        for cell, digit in candidates:
            masks[cell] &= ~(1 << digit)
        return type(self)(self.grid, tuple(masks))

    def contradiction(self) -> str:
        """A few words that name a cell with no digit left or a digit with no place left, or `""` if there is none."""
        covered = [mask | _PLACED[digit] for mask, digit in zip(self.masks, self.grid, strict=True)]
        if 0 in covered:
            return f"{cell_name(covered.index(0))} has no digit left"
        for name, unit in UNITS.items():
            missing = ANY
            for cell in unit:
                missing &= ~covered[cell]
            if missing:
                return f"{name} has no place left for {DIGITS[missing][0]}"
        return ""


_PLACED = {str(digit): 1 << digit & ANY for digit in range(10)}
