"""A move: what a strategy proposes and Review judges."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from .board import cell_name

Kind = Literal["place", "eliminate", "guess", "backtrack"]


class Move(BaseModel):
    """Build one with `Move.place` or `Move.eliminate`. Anything may be proposed: Review rejects what is illegal."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    cells: list[int]
    digits: list[int]
    reason: str
    confidence: float = 1.0
    strategy: str = ""

    @classmethod
    def place(cls, cell: int, digit: int, reason: str, confidence: float = 1.0) -> Self:
        """Put a digit in a cell (0 to 80, row by row)."""
        return cls(kind="place", cells=[cell], digits=[digit], reason=reason, confidence=confidence)

    @classmethod
    def eliminate(cls, cells: Iterable[int], digits: Iterable[int], reason: str, confidence: float = 1.0) -> Self:
        """Rule each of the digits out of each of the cells."""
        return cls(kind="eliminate", cells=sorted(cells), digits=sorted(digits), reason=reason, confidence=confidence)

    @property
    def places(self) -> bool:
        return self.kind in ("place", "guess")

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(cell, digit) for cell in self.cells for digit in self.digits]

    def __str__(self) -> str:
        """`r3c5=7` places, `r3c5,r3c6-27` eliminates."""
        cells, digits = ",".join(map(cell_name, self.cells)), "".join(map(str, self.digits))
        return f"undo {cells}" if self.kind == "backtrack" else f"{cells}{'=' if self.places else '-'}{digits}"
