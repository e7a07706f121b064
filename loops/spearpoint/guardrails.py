"""The checks that gate keeping a candidate: some on the candidate, and some on the benchmark itself."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from .scoring import Evaluation
from .settings import Settings

Status = Literal["passed", "failed", "warning", "unknown"]
REGRESSION_ALLOWED = 0.02
_ENOUGH_CASES = 100


class Check(BaseModel):
    """Only a failed check blocks a candidate."""

    name: str
    status: Status
    detail: str


def benchmark_checks(settings: Settings, null: Evaluation | None) -> list[Check]:
    cases = len(settings.suite)
    if null is None or null.broken:
        idle = _no_null("do_nothing", null)
    else:
        rate, ceiling = null.scores.axes.efficacy, settings.null_ceiling
        idle = _check("do_nothing", rate <= ceiling, f"the null model passes {rate:.1%} (null_ceiling {ceiling:.0%})")
    return [
        idle,
        _check("enough_cases", cases >= _ENOUGH_CASES, f"{cases} tasks, where {_ENOUGH_CASES} are advised", "warning"),
    ]


def guardrails(settings: Settings, old: Evaluation, new: Evaluation, null: Evaluation | None) -> list[Check]:
    restorable = all(settings.allows(name, option) for name, option in old.candidate.items())
    return [
        *standards(settings, new),
        _beats_null(new, null),
        _no_regression(old, new),
        _seed_sweep(old, new),
        _check("provenance", old.suite == new.suite, f"measured on suite {new.suite}, against {old.suite}"),
        _check("rollback", restorable, f"the candidate before it is {'' if restorable else 'not '}among the options"),
    ]


def standards(settings: Settings, evaluation: Evaluation) -> list[Check]:
    """The guardrails that need no rival. The start may fail them, and still stands until something is kept."""
    return [leakage(settings), _cost_cap(settings, evaluation), _ihsan(settings, evaluation)]


def failed(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.status == "failed"]


def leakage(settings: Settings) -> Check:
    if not settings.battlefields:
        return Check(name="leakage", status="unknown", detail="there is no held-out suite")
    leaks = settings.leaks
    example = f", such as {leaks[0]}" if leaks else ""
    return _check("leakage", not leaks, f"{len(leaks)} held-out tasks are also in the search suite{example}")


def _ihsan(settings: Settings, new: Evaluation) -> Check:
    if (score := new.scores.ihsan) is None:
        return Check(name="ihsan", status="unknown", detail="no grader supplied it")
    threshold = settings.ihsan_threshold
    return _check("ihsan", score >= threshold, f"Ihsan is {score:.3f} (ihsan_threshold {threshold:g})")


def _beats_null(new: Evaluation, null: Evaluation | None) -> Check:
    if null is None or null.broken:
        return _no_null("null_model", null)
    rate, idle = new.scores.axes.efficacy, null.scores.axes.efficacy
    return _check("null_model", rate > idle, f"it passes {rate:.1%}, the null model {idle:.1%}")


def _no_null(name: str, null: Evaluation | None) -> Check:
    if null is None:
        return Check(name=name, status="unknown", detail="there is no null model")
    return Check(name=name, status="warning", detail=f"the null model always raised: {null.scores.first_error}")


def _no_regression(old: Evaluation, new: Evaluation) -> Check:
    """A saving in money or time must not hide a loss of quality."""
    before, after = old.scores.axes.model_dump(), new.scores.axes.model_dump()
    falls = [
        f"{axis} fell from {before[axis]:.3f} to {after[axis]:.3f}"
        for axis in ("efficacy", "reliability", "assurance")
        if None not in (before[axis], after[axis]) and round(before[axis] - after[axis], 9) > REGRESSION_ALLOWED
    ]
    return _check(
        "no_regression", not falls, ", ".join(falls) or f"no axis of quality fell by over {REGRESSION_ALLOWED}"
    )


def _seed_sweep(old: Evaluation, new: Evaluation) -> Check:
    """Luck that a seed gives to every task at once does not show in an interval over tasks."""
    seeds = len(new.by_seed)
    if seeds < 2:
        return Check(name="seed_sweep", status="unknown", detail="there is one seed")
    ahead = sum(after > before for before, after in zip(old.by_seed, new.by_seed, strict=True))
    behind = sum(after < before for before, after in zip(old.by_seed, new.by_seed, strict=True))
    return _check("seed_sweep", ahead > 2 * behind, f"it gains under {ahead} of {seeds} seeds and loses under {behind}")


def _cost_cap(settings: Settings, new: Evaluation) -> Check:
    if (cost := new.scores.axes.cost) is None:
        return Check(name="cost_cap", status="unknown", detail="no cost was reported")
    cap = settings.cost_cap_usd
    return _check("cost_cap", cost <= cap, f"an attempt costs ${cost:g} (cost_cap_usd {cap:g})")


def _check(name: str, holds: bool, detail: str, otherwise: Status = "failed") -> Check:
    return Check(name=name, status="passed" if holds else otherwise, detail=detail)
