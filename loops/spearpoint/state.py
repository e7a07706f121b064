"""What a search knows between steps."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel

from .ablation import Finding
from .attempt import Attempt
from .candidates import Candidate, key, spell_changes
from .components import Failure
from .guardrails import Check
from .held_out import Submission
from .scoring import Axes, Evaluation, Gain, Scores
from .trials import Place, Trial


class Outcome(StrEnum):
    IMPROVED = "IMPROVED"
    MAINTAINED = "MAINTAINED"
    REGRESSED = "REGRESSED"
    SOTA_ACHIEVED = "SOTA_ACHIEVED"
    FAILED = "FAILED"


class Decision(BaseModel):
    """An iteration's proposal, held against the candidate in use. Unless it was `tested`, its figures are estimates."""

    proposal: Candidate | None = None
    shortlist: list[Candidate] = []
    changed: dict[str, tuple[Any, Any]] = {}
    gain: Gain | None = None
    snr: float | None = None
    ihsan: float | None = None
    tested: bool = False
    checks: list[Check] = []
    kept: bool = False
    outcome: Outcome
    why: str

    def __str__(self) -> str:
        if self.tested:
            return (
                f"{spell_changes(self.changed)} gained {self.gain}. {'Kept' if self.kept else 'Not kept'}: {self.why}."
            )
        if not self.changed:
            return f"No change: {self.why}."
        return f"{spell_changes(self.changed)}. Estimated gain {self.gain}: {self.why}."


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
    """What calls have cost, for planning. Each pair is billionths of a dollar, and tokens."""

    price: tuple[float, float] | None = None  # of a recent call, on average
    dearest: tuple[float, float] = (0, 0)
    witness: tuple[dict[str, Any], list[int], int] | None = None  # an attempt that worked: candidate, tasks, seed
    opened: bool = False  # the system has run
    reuses: bool = False  # the run has attempts in the engine's cache, which are not to be bought again


class Version(BaseModel):
    """One text of a `Text` component."""

    text: str
    parent: int = 0
    rewrites: int = 0  # how often it has been chosen as a parent
    shown: list[int] = []  # the tasks whose failures it was written from
    failures: dict[int, Failure] = {}  # some of its own, by task


class Effect(BaseModel):
    """What an option does: its gain in SNR over the start's."""

    component: str
    option: Any
    gain: float
    used: list[tuple[str, int]] = []  # the memories that it is from
    generation: int = 0  # how many runs have learnt from one another, up to the one that found it


class Evidence(BaseModel):
    """What a run's attempts said of each candidate that it tried most, for the next run to learn from."""

    options: dict[str, list[Any]]
    rows: str  # on each line: the places of a candidate's options, its strength, and the variance of that


class Point(BaseModel):
    candidate: Candidate
    snr: float
    ihsan: float | None
    axes: Axes


class Estimate(BaseModel):
    """What a fit of all the attempts so far says."""

    guess: Point
    gain: Gain  # of the guess, over the candidate in use
    regret: float  # how much better the best of all is expected to be
    is_noisy: bool  # another seed has been seen to give another result
    scatter: float  # the variance of an attempt's grade, given its candidate and its task
    picks: list[tuple[Candidate, int]]  # what to try next, each with its share
    tasks: list[int]  # and on which tasks first
    findings: list[Finding]
    effects: list[Effect]
    front: list[Point]
    snr: str  # `number:value` for each candidate
    strengths: str  # `number:strength:variance`, from its own attempts alone, for those that were tried most
    shape: list[float]  # of the kernel, for the next fit to begin from


class Search(BaseModel):
    """`candidate` is the one in use: the start, until another is confirmed."""

    candidate: Candidate = {}
    scores: Scores | None = None
    history: list[Iteration] = []
    checks: list[Check] = []
    standards: list[Check] = []
    seeds: list[int] = []  # of the evaluations. The search has others
    evaluations: list[Evaluation] = []  # the start's, and those of the candidates that were tested
    null: Evaluation | None = None
    rejected: list[Candidate] = []
    findings: list[Finding] = []
    decision: Decision | None = None
    submissions: list[Submission] = []
    candidates: list[Candidate] = []
    trials: list[Trial] = []
    texts: dict[str, list[Version]] = {}
    proposed: dict[int, Scores] = {}  # by the user's architect
    hints: list[Effect] = []
    earlier: Evidence | None = None
    estimate: Estimate | None = None
    on_front: list[int] = []  # the candidates that have been
    lead: float = 0  # the estimated gain when it last made progress
    tests: int = 0
    ending: str | None = None  # the end that it has come to by itself
    concluded: int = 0  # how many attempts there were when its guess was last tested
    is_concluded: bool = False  # that test was its last
    rewrite_errors: list[str] = []
    purse: Purse = Purse()

    @property
    def standing(self) -> Candidate:
        """The candidate that is in use once this iteration's decision has been applied."""
        decision = self.decision
        return decision.proposal if decision and decision.kept and decision.proposal else self.candidate

    @property
    def guess(self) -> Candidate:
        return self.estimate.guess.candidate if self.estimate else self.candidate

    @property
    def attempts(self) -> int:
        return sum(trial.count for trial in self.trials)

    @property
    def tried_options(self) -> set[tuple[str, str]]:
        """Each as its component's name and its `key`."""
        return {(name, key(option)) for candidate in self.candidates for name, option in candidate.items()}

    @property
    def estimated_snr(self) -> dict[int, float]:
        """By each candidate's number."""
        pairs = (pair.split(":") for pair in (self.estimate.snr.split() if self.estimate else ()))
        return {int(number): float(value) for number, value in pairs}

    def evaluation(self, candidate: Candidate) -> Evaluation | None:
        return next((known for known in reversed(self.evaluations) if key(known.candidate) == key(candidate)), None)

    def number_of(self, candidate: Candidate) -> int | None:
        same = (number for number, known in enumerate(self.candidates) if known == candidate)
        return next((number for number in same if key(self.candidates[number]) == key(candidate)), None)

    def trials_of(self, candidate: Candidate) -> list[Trial]:
        number = self.number_of(candidate)
        return [trial for trial in self.trials if trial.candidate == number]

    def attempts_of(self, candidate: Candidate) -> dict[Place, Attempt]:
        return {place: attempt for trial in self.trials_of(candidate) for place, attempt in trial.attempts().items()}
