"""Tries on a sample whether the benchmark is sound: does a seed give the same result, and in any order of the tasks?"""

from .buyer import Order
from .experiment import Experiment
from .guardrails import Check

_SAMPLE = 6
_SHARE = 0.05  # of the budget, at most


def probes(experiment: Experiment) -> list[Check]:
    """The sample is attempted again in its order, twice, and then backwards."""
    search, buyer, tasks = experiment.search, experiment.buyer, len(experiment.tasks)
    seed, made = search.seeds[0], search.attempts_of(search.candidate)
    sample = experiment.ctx.random.sample(experiment.tasks, min(_SAMPLE, tasks))
    failing = [task for task in experiment.tasks if not made[task, seed].passed and task not in sample]
    sample = sorted([*failing[:1], *sample[len(failing[:1]) :]])  # one that is remembered might pass the next time
    forwards = buyer.orders([(search.candidate, (task, seed)) for task in sample])
    backwards = [Order(given, places[::-1], seed) for given, places, _ in reversed(forwards)]
    turns: list[dict[int, float]] = []
    if not search.purse.reuses and 3 * len(forwards) <= _SHARE * buyer.funds.calls_left():
        for orders in (forwards, forwards, backwards):
            answers = [each for order in orders for each in buyer.buy([order])]
            pairs = (zip(order.tasks, each, strict=True) for order, each in zip(orders, answers, strict=False))
            turns.append({task: attempt.grade for pair in pairs for task, attempt in pair})
    repeats = len(experiment.settings.tasks) - tasks
    isolated = Check(name="isolated_tasks", status="warning", detail=f"{repeats} tasks repeat another and are left out")
    if not turns or any(len(turn) < len(sample) for turn in turns):
        untried = [
            Check(name=name, status="unknown", detail="it was not tried") for name in ("isolated_tasks", "fixed_seeds")
        ]
        return [isolated if repeats else untried[0], untried[1]]

    def differing(one: dict[int, float], other: dict[int, float], among: list[int]) -> int:
        return sum(abs(one[task] - other[task]) > 1e-9 for task in among)

    first, again, backwards_too = turns
    unsteady = differing(first, again, sample[1:] or sample)  # the first follows another task each time
    swayed = max(differing(again, each, sample) for each in (backwards_too, {t: made[t, seed].grade for t in sample}))
    of = f"of {len(sample)} tasks gave another result"
    if not repeats and unsteady:
        isolated = Check(name="isolated_tasks", status="unknown", detail="results vary by themselves")
    elif not repeats:
        status, detail = "warning" if swayed else "passed", f"{swayed} {of} after other tasks had run"
        isolated = Check(name="isolated_tasks", status=status, detail=detail)
    fixed = Check(
        name="fixed_seeds", status="warning" if unsteady else "passed", detail=f"{unsteady} {of} with the same seed"
    )
    return [isolated, fixed]
