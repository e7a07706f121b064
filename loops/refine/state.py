"""The confidence loop's state, and what the refiner is told."""

from typing import Any, Generic, TypeVar

from pydantic import BaseModel

D = TypeVar("D")


class Attempt(BaseModel):
    """One validation. After an `error`, `confidence` is the one before it and `raw` is None.

    It holds no draft: the state, each snapshot of it and each call of the refiner would then carry them all.
    """

    iteration: int
    stage: str
    confidence: float
    raw: float | None = None
    change: float = 0.0
    text: str = ""
    scores: dict[str, float | None] = {}
    blocked: list[str] = []
    error: str | None = None

    def __str__(self) -> str:
        lines = self.text.splitlines()
        more = [f"... and {len(lines) - 5} more lines"] if len(lines) > 6 else []
        change = "error" if self.error else f"{self.change:+.3f}"
        clamped = f"  (clamped from {self.raw:g})" if self.raw not in (None, self.confidence) else ""
        head = f"{self.iteration:>3}  {self.stage:<7} {self.confidence:.3f}  {change}{clamped}"
        shown = (lines[:5] + more) if more else lines
        # Validators quote drafts, and a draft's control characters must not reach a terminal.
        return "\n       ".join("".join(c if c.isprintable() else " " for c in line[:200]) for line in [head, *shown])


class Feedback(BaseModel):
    """What to mend in the latest draft. `history` has every validation so far, this one last."""

    task: Any
    text: str
    stage: str
    confidence: float
    history: list[Attempt]

    def __str__(self) -> str:
        return self.text


class Refinement(BaseModel, Generic[D]):
    """A run's state. Give a `draft` at the start to refine it in place of a generated one."""

    task: Any
    draft: D | None = None
    confidence: float = 0.0
    stage: str = ""
    feedback: str = ""
    history: list[Attempt] = []
