"""What one try at one task gives."""

from numbers import Real
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Grade = Annotated[float, Field(ge=0, le=1)]


class Attempt(BaseModel):
    """The result of one try at one task. It needs `passed` or `score`. Whatever is left out is unknown, and takes no
    part in any score.

    Attributes:
        passed: Whether the task was done right. With only a `score`, 0.5 or more is a pass.
        usd: What the attempt cost, in dollars.
        seconds: How long it took.
        tokens: How many tokens it used.
        assurance: Your grade, from 0 to 1, of how far the result can be trusted. It counts towards the score.
        safety: Your grade of its safety, from 0 to 1. This and the next three are held against `ihsan_threshold`.
        correctness: Your grade of its correctness, from 0 to 1.
        benefit: Your grade of its usefulness, from 0 to 1.
        efficiency: Your grade of its efficiency, from 0 to 1.
        error: What went wrong, if the attempt could not be carried out.
        score: A grade from 0 to 1, which is optimised in place of `passed`.
        output: What the system said, for the rewriter of a `Text`.
        feedback: Why that was wrong, for the rewriter of a `Text`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    passed: bool = False
    usd: Amount | None = None
    seconds: Amount | None = None
    tokens: Annotated[int, Field(ge=0)] | None = None
    assurance: Grade | None = None
    safety: Grade | None = None
    correctness: Grade | None = None
    benefit: Grade | None = None
    efficiency: Grade | None = None
    error: str | None = None
    score: Grade | None = None
    output: Any = None
    feedback: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_a_verdict(cls, fields: Any) -> Any:
        if fields.__class__ is not dict or "passed" in fields:
            return fields
        if not isinstance(fields.get("score"), Real):
            raise ValueError("an attempt needs passed, or a score from 0 to 1")
        return fields | {"passed": bool(fields["score"] >= 0.5)}

    @property
    def grade(self) -> float:
        """What is optimised: the score, or where there is none the pass."""
        return float(self.passed) if self.score is None else self.score


class CannotRun(Exception):
    """The system could not even be started. If it never has been, that is a mistake to mend and no result."""
