"""Does the system pass the same task every time? pass^k, its gap, and the reasoning paradox."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import BaseModel

from ..noise import mean_interval
from .attempt import Attempt

K = 4
_FEWEST_TASKS = 5  # fewer can all point one way by chance, and then show no spread at all


class Consistency(BaseModel):
    k: int
    pass_at_1: float
    pass_at_k: float
    gap: float
    reasoning_paradox: bool | None


def pass_hat_k(trials: Iterable[Sequence[bool]], k: int = K) -> float:
    """The chance that `k` tries at a task all pass, averaged over the tasks. This is known as pass^k.

    For a task with c passes in n tries, that chance is C(c, k) / C(n, k).

    Args:
        trials: For each task, whether each of its tries passed.
        k: How many tries must all pass. Each task needs at least this many.
    """
    tasks = list(trials)
    if not tasks or not 1 <= k <= min(map(len, tasks)):
        raise ValueError(f"pass^{k} needs k of 1 or more, at least one task, and at least k trials of each task")
    return fmean(worst_of(outcomes, k) for outcomes in tasks)


def worst_of(grades: Sequence[float], k: int) -> float:
    """The mean of the lowest among any `k` of them. For passes and fails, that is the chance that all `k` pass."""
    ways = (math.comb(higher, k - 1) for higher in range(len(grades)))
    return sum(grade * count for grade, count in zip(sorted(grades, reverse=True), ways, strict=True)) / math.comb(
        len(grades), k
    )


def consistency(tasks: Sequence[Sequence[Attempt]]) -> Consistency:
    outcomes = [[attempt.passed for attempt in trials] for trials in tasks]
    k = min(K, len(outcomes[0]))
    once, always = pass_hat_k(outcomes, 1), pass_hat_k(outcomes, k)
    return Consistency(k=k, pass_at_1=once, pass_at_k=always, gap=once - always, reasoning_paradox=_paradox(tasks))


def _paradox(tasks: Sequence[Sequence[Attempt]]) -> bool | None:
    """Do longer attempts pass less often? Compared within each task, since hard tasks are both long and failed."""
    effects: list[float] = []
    for trials in tasks:
        counted = [(attempt.tokens, attempt.passed) for attempt in trials if attempt.tokens is not None]
        if len({tokens for tokens, _ in counted}) > 1:
            middle = fmean(tokens for tokens, _ in counted)
            longer = fmean(passed for tokens, passed in counted if tokens > middle)
            effects.append(longer - fmean(passed for tokens, passed in counted if tokens <= middle))
    return mean_interval(effects).high < 0 if len(effects) >= _FEWEST_TASKS else None
