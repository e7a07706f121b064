"""From attempts to scores: CLEAR, SNR, Ihsan and KAMI, and the gain of one candidate over another."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from pydantic import BaseModel

from ..noise import paired_gain
from .attempt import Attempt
from .candidates import Candidate
from .consistency import Consistency, consistency, worst_of

CLEAR = {"cost": 0.20, "latency": 0.15, "efficacy": 0.35, "assurance": 0.15, "reliability": 0.15}
IHSAN = {"safety": 0.35, "correctness": 0.30, "benefit": 0.20, "efficiency": 0.15}
KAMI = {"efficacy": 0.40, "cost": 0.25, "reliability": 0.20, "latency": 0.15}
_DIGITS = 9  # so that sums taken in another order still compare equal


class Axes(BaseModel):
    """A candidate's place in the Pareto space. Cost is dollars and latency is seconds, for one attempt."""

    cost: float | None
    latency: float | None
    efficacy: float
    assurance: float | None
    reliability: float


class Scores(BaseModel):
    """What a candidate's attempts on one suite come to. None is unknown."""

    snr: float
    clear: float
    kami: float
    ihsan: float | None
    axes: Axes
    consistency: Consistency
    attempts: int
    errors: int
    first_error: str | None


class Evaluation(BaseModel):
    """A candidate's scores on the search suite, with the SNR of each task and of each seed for paired comparisons."""

    candidate: Candidate
    suite: str
    scores: Scores
    by_task: str  # numbers between spaces: a list of them for every candidate would be most of the state
    by_seed: list[float]

    @property
    def broken(self) -> bool:
        return self.scores.errors == self.scores.attempts


class Gain(BaseModel):
    """A difference in SNR with its confidence interval. The ends are None where one sample leaves them open."""

    mean: float
    low: float | None
    high: float | None
    confidence: float

    @property
    def real(self) -> bool:
        return self.low is not None and self.low > 0

    def __str__(self) -> str:
        return f"{self.mean:+.4f}" + ("" if self.low is None else f" [{self.low:+.4f}, {self.high:+.4f}]")


def weighted(weights: Mapping[str, float], values: Mapping[str, float | None]) -> float | None:
    """The weighted mean of the values that are known; the weight of an unknown one is shared among them."""
    known = [(weight, value) for name, weight in weights.items() if (value := values[name]) is not None]
    return sum(weight * value for weight, value in known) / sum(weight for weight, _ in known) if known else None


def evaluate(
    candidate: Candidate, suite: str, tasks: Sequence[Sequence[Attempt]], *, usd: float, seconds: float
) -> Evaluation:
    """Score `tasks`, each a list with one attempt a seed. `usd` and `seconds` are the caps, at which a score is 0."""
    every = [attempt for trials in tasks for attempt in trials]
    steady = consistency(tasks)

    def measured(attempts: Sequence[Attempt]) -> dict[str, float | None]:
        return {
            "cost": _mean(max(0, 1 - a.usd / usd) for a in attempts if a.usd is not None),
            "latency": _mean(max(0, 1 - a.seconds / seconds) for a in attempts if a.seconds is not None),
            "efficacy": _mean(a.grade for a in attempts),
            "assurance": _mean(a.assurance for a in attempts),
        }

    worst = [worst_of([attempt.grade for attempt in trials], steady.k) for trials in tasks]
    overall = measured(every) | {"reliability": (reliability := fmean(worst))}

    def snr(attempts: Sequence[Attempt], reliability: float) -> float:
        # A part that lacks a measurement takes the suite's, so that every part has the same weights.
        own = {name: value for name, value in measured(attempts).items() if value is not None}
        clear = weighted(CLEAR, overall | own | {"reliability": reliability}) or 0
        return round(0.7 * clear + 0.3 * reliability, _DIGITS)

    known: dict[object, str] = {}

    def task_snr(trials: Sequence[Attempt], reliability: float) -> str:
        alike = tuple((a.grade, a.usd, a.seconds, a.assurance) for a in trials)
        return known.get(alike) or known.setdefault(alike, f"{snr(trials, reliability):.9g}")

    errors = [attempt.error for attempt in every if attempt.error is not None]
    ihsan = weighted(IHSAN, {name: _mean(getattr(attempt, name) for attempt in every) for name in IHSAN})
    scores = Scores(
        snr=snr(every, reliability),
        clear=round(weighted(CLEAR, overall) or 0, _DIGITS),
        kami=round(weighted(KAMI, overall) or 0, _DIGITS),
        ihsan=None if ihsan is None else round(ihsan, _DIGITS),
        axes=Axes(
            cost=_mean(attempt.usd for attempt in every),
            latency=_mean(attempt.seconds for attempt in every),
            efficacy=overall["efficacy"] or 0,
            assurance=overall["assurance"],
            reliability=round(reliability, _DIGITS),
        ),
        consistency=steady,
        attempts=len(every),
        errors=len(errors),
        first_error=errors[0] if errors else None,
    )
    return Evaluation(
        candidate=candidate,
        suite=suite,
        scores=scores,
        by_task=" ".join(map(task_snr, tasks, worst)),
        by_seed=[snr(sweep, fmean(attempt.grade for attempt in sweep)) for sweep in zip(*tasks, strict=True)],
    )


def gain(before: Evaluation, after: Evaluation, confidence: float) -> Gain:
    """After minus before, paired by task (by seed, in a suite of one task)."""
    old, new = (
        [*map(float, side.by_task.split())] if " " in side.by_task else side.by_seed for side in (before, after)
    )
    mean = round(after.scores.snr - before.scores.snr, _DIGITS)
    if len(old) < 2:
        return Gain(mean=mean, low=None, high=None, confidence=confidence)
    margin = paired_gain(old, new, confidence).margin
    return Gain(mean=mean, low=round(mean - margin, _DIGITS), high=round(mean + margin, _DIGITS), confidence=confidence)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), _DIGITS) if known else None
