"""What a search knows between steps."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel

from .ablation import Finding
from .attempt import Candidate, key, spell_changes
from .guardrails import Check
from .held_out import Submission
from .scoring import Evaluation, Gain, Scores


class Outcome(StrEnum):
    IMPROVED = "IMPROVED"
    MAINTAINED = "MAINTAINED"
    REGRESSED = "REGRESSED"
    SOTA_ACHIEVED = "SOTA_ACHIEVED"
    FAILED = "FAILED"


class Decision(BaseModel):
    """The best of an iteration's proposals, held against the candidate in use on the search suite alone."""

    proposal: Candidate | None = None
    shortlist: list[Candidate] = []
    changed: dict[str, tuple[Any, Any]] = {}
    gain: Gain | None = None
    checks: list[Check] = []
    kept: bool = False
    outcome: Outcome
    why: str

    def __str__(self) -> str:
        if self.proposal is None:
            return f"No change: {self.why}."
        return f"{spell_changes(self.changed)} gained {self.gain}. {'Kept' if self.kept else 'Not kept'}: {self.why}."


class Iteration(BaseModel):
    """One iteration's record. The rank is the proposal's, or without one that of the candidate in use."""

    iteration: int
    before: Candidate
    findings: list[Finding]
    decision: Decision
    submissions: list[Submission]
    outcome: Outcome
    pareto_rank: int | None


class Purse(BaseModel):
    """What attempts have cost, for planning. `dearest` is None until one names a cost."""

    witness: tuple[dict[str, Any], list[int], int] | None = None  # an attempt that worked: candidate, tasks, seed
    retried: dict[str, list[dict[str, Any]]] = {}  # what a second try gave, in place of a cached error
    opened: bool = False
    dearest: float | None = None
    failures: dict[str, str] = {}


class Search(BaseModel):
    """`candidate` is the one in use: the start, or the last that was kept."""

    candidate: Candidate = {}
    scores: Scores | None = None
    history: list[Iteration] = []
    checks: list[Check] = []
    standards: list[Check] = []
    seeds: list[int] = []
    evaluations: list[Evaluation] = []
    null: Evaluation | None = None
    rejected: list[Candidate] = []
    purse: Purse = Purse()
    findings: list[Finding] = []
    decision: Decision | None = None
    submissions: list[Submission] = []

    @property
    def standing(self) -> Candidate:
        """The candidate that is in use once this iteration's decision has been applied."""
        decision = self.decision
        return decision.proposal if decision and decision.kept and decision.proposal else self.candidate

    @property
    def price(self) -> float:
        """The most that an evaluation has cost."""
        return max(((known.scores.axes.cost or 0) * known.scores.attempts for known in self.evaluations), default=0)

    def evaluation(self, candidate: Candidate) -> Evaluation:
        return next(known for known in self.evaluations if key(known.candidate) == key(candidate))
