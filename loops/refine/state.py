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
    score: float | None = None  # by which drafts are compared
    edit: str = ""  # what the refiner changed, in a run that has a use for that

    def beats(self, other: "Attempt") -> bool:
        """A run that an older version began has attempts with no score."""
        if self.error or other.error:
            return not self.error
        if self.score is None or other.score is None:
            return self.confidence > other.confidence
        return self.score > other.score

    def __str__(self) -> str:
        lines = self.text.splitlines()
        more = [f"... and {len(lines) - 5} more lines"] if len(lines) > 6 else []
        change = "error" if self.error else f"{self.change:+.3f}"
        clamped = f"  (clamped from {self.raw:g})" if self.raw not in (None, self.confidence) else ""
        head = f"{self.iteration:>3}  {self.stage:<7} {self.confidence:.3f}  {change}{clamped}"
        shown = (lines[:5] + more) if more else lines
        # Validators quote drafts, and a draft's control characters must not reach a terminal.
        return "\n       ".join("".join(c if c.isprintable() else " " for c in line[:200]) for line in [head, *shown])


class Lesson(BaseModel):
    """What a refiner changed in an earlier run when it was given this `feedback`, and how that went."""

    task: str
    stage: str
    feedback: str
    edit: str
    helped: bool
    before: float
    after: float

    def __str__(self) -> str:
        outcome = "helped" if self.helped else "did not help"
        if self.helped == (self.after > self.before):  # else a stage or a required validator decided
            outcome += f" ({self.before:.2f} to {self.after:.2f})"
        return f"Task: {self.task}\nFeedback: {self.feedback}\nThis edit {outcome}:\n{self.edit}"


class Feedback(BaseModel):
    """What to mend in a draft. `history` has every validation so far, and `history[at]` is this draft's."""

    task: Any
    text: str
    stage: str
    confidence: float
    history: list[Attempt]
    at: int = -1
    instructions: str = ""
    lessons: list[Lesson] = []
    variant: int = 0  # among the drafts that are written at once

    @property
    def setbacks(self) -> list[Attempt]:
        """The later drafts that were given up for this one."""
        return [each for each in self.history if each.iteration > self.history[self.at].iteration]

    def __str__(self) -> str:
        setbacks = [f"This edit of the draft was given up:\n{each.edit}" for each in self.setbacks[-5:]]
        lessons = [f"From an earlier run. {lesson}" for lesson in self.lessons]
        return "\n\n".join(filter(None, [self.text, self.instructions, *setbacks, *lessons]))


class Leader(BaseModel, Generic[D]):
    draft: D
    at: int


class Refinement(BaseModel, Generic[D]):
    """A run's state. Give a `draft` at the start to refine it in place of a generated one."""

    task: Any
    draft: D | None = None
    confidence: float = 0.0
    stage: str = ""
    feedback: str = ""
    history: list[Attempt] = []
    at: int = -1  # the place in the history of the draft that is to be refined
    lessons: list[Lesson] = []
    # Of this iteration's drafts:
    source: int | None = None  # the place in the history of the one that they were made from
    waiting: list[D] = []  # those that are still to be validated after `draft`
    edits: list[str] = []  # for `draft` and for each of those
    leader: Leader[D] | None = None  # the best that was validated before `draft`
