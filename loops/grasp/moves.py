"""A move: what a strategy proposes and Review judges."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from .board import cell_name

Kind = Literal["place", "eliminate", "guess", "backtrack"]


class Move(BaseModel):
    """What a strategy proposes. Make one with `Move.place` or `Move.eliminate`.

    A move need not be legal: the loop checks it, and rejects it with the cause if it is not.

    Attributes:
        kind: `place` or `eliminate`. The loop's own moves can also be a `guess` or a `backtrack`.
        cells: The cells that it is about, numbered 0 to 80.
        digits: The digit to place, or the digits to rule out.
        reason: Why the move is right, in a sentence.
        confidence: From 0 to 1. The most confident moves are tried first.
        strategy: The name of the strategy that found it. The loop fills this in.
    """

    model_config = ConfigDict(frozen=True)

    kind: Kind
    cells: list[int]
    digits: list[int]
    reason: str
    confidence: float = 1.0
    strategy: str = ""

    @classmethod
    def place(cls, cell: int, digit: int, reason: str, confidence: float = 1.0) -> Self:
        """Put `digit` in `cell`, for this `reason` and with this `confidence`."""
        return cls(kind="place", cells=[cell], digits=[digit], reason=reason, confidence=confidence)

    @classmethod
    def eliminate(cls, cells: Iterable[int], digits: Iterable[int], reason: str, confidence: float = 1.0) -> Self:
        """Rule each of `digits` out of each of `cells`, for this `reason` and with this `confidence`."""
        return cls(kind="eliminate", cells=sorted(cells), digits=sorted(digits), reason=reason, confidence=confidence)

    @property
    def places(self) -> bool:
        """Whether the move puts a digit in a cell."""
        return self.kind in ("place", "guess")

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Each `(cell, digit)` that the move places or rules out."""
        return [(cell, digit) for cell in self.cells for digit in self.digits]

    def __str__(self) -> str:
        """`r3c5=7` places, `r3c5,r3c6-27` eliminates."""
        cells, digits = ",".join(map(cell_name, self.cells)), "".join(map(str, self.digits))
        return f"undo {cells}" if self.kind == "backtrack" else f"{cells}{'=' if self.places else '-'}{digits}"
