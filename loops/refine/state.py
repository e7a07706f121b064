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
    """An edit that a refiner made in an earlier run, and how it went.

    Attributes:
        task: That run's task, as text. A long one is shortened.
        stage: The stage that the draft was in.
        feedback: What the refiner was told to fix.
        edit: The lines that it removed, each after `- `, and those that it added, after `+ `. A long edit is shortened
            to about 800 characters.
        helped: Whether the new draft was better than the old one.
        before: The confidence before the edit.
        after: The confidence after it.
    """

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
    """What the refiner is told about a draft. `str(feedback)` is its text, instructions, setbacks and lessons, ready
    for a prompt.

    Attributes:
        task: The task that the run was started with.
        text: What the validators say is wrong with this draft.
        stage: The name of the draft's stage.
        confidence: The draft's confidence.
        history: Every validation so far, as in `run.state.history`. An entry has `iteration`, `stage`, `confidence`,
            `raw` (before it was clamped to 0..1), `change`, `score`, `text` and `error`. With several validators it
            also has their `scores` and those that `blocked` it, and with `from_best` or a bank, the refiner's `edit`.
        instructions: The instructions of the draft's stage.
        lessons: Up to 12 edits from earlier runs in the same bank.
        variant: Which of the iteration's `drafts` to write, counting from 0.
    """

    task: Any
    text: str
    stage: str
    confidence: float
    history: list[Attempt]
    at: int = -1  # this draft's place in the history
    instructions: str = ""
    lessons: list[Lesson] = []
    variant: int = 0

    @property
    def setbacks(self) -> list[Attempt]:
        """With `from_best`, the history entries of the later drafts that were given up for this one."""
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
