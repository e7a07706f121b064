"""The test of the best guess against the candidate in use, on attempts that played no part in choosing it."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, variance

from .allowance import Allowance
from .candidates import Candidate, changes, key
from .experiment import Experiment
from .guardrails import failed, guardrails
from .scoring import Evaluation, gain
from .state import Decision, Outcome

IMPROVEMENT = 0.01
REGRESSION = -0.005


def confirm(experiment: Experiment) -> Decision:
    search, guess = experiment.search, experiment.search.guess
    if key(guess) == key(search.candidate):
        return Decision(outcome=Outcome.MAINTAINED, why="nothing that was tried looks better")
    seeds, was_measured = (
        Allowance(experiment).seeds_for_test(),
        any(seed in search.seeds for _, seed in search.attempts_of(guess)),
    )
    experiment.attempt(
        [each for seed in seeds for side in (search.candidate, guess) for each in experiment.missing(side, [seed])]
    )
    both = search.attempts_of(guess).keys() & search.attempts_of(search.candidate).keys()
    whole = [seed for seed in seeds if all((task, seed) in both for task in experiment.tasks)]
    tasks, seeds = [task for task in experiment.tasks if whole or (task, seeds[0]) in both], whole or seeds[:1]
    if len(tasks) < min(2, len(experiment.tasks)):
        return Decision(outcome=Outcome.MAINTAINED, why="the budget left does not cover a test of the best guess")
    old, new = (experiment.evaluation(each, seeds, tasks) for each in (search.candidate, guess))
    recurring = 1 if was_measured else _recurring_luck(experiment, guess, seeds, tasks)
    # Each further test of a run gets half as much chance of error, so that all together have under 5%.
    error = 0.05 / 2**search.tests / _rivals(experiment, guess) ** recurring
    earlier = [old if key(each.candidate) == key(old.candidate) else each for each in search.evaluations]
    search.tests, search.evaluations, search.scores = search.tests + 1, [*earlier, new], old.scores
    return _judge(experiment, old, new, 1 - error)


def _rivals(experiment: Experiment, guess: Candidate) -> float:
    """How many candidates the guess was chosen among: those with a tenth of the tasks, or those as near the start."""
    attempts = Counter[int]()
    for trial in experiment.search.trials:
        attempts[trial.candidate] += trial.count
    tried = max(1, sum(count >= len(experiment.tasks) / 10 for count in attempts.values()) - 1)
    distance, ways = len(changes(experiment.search.candidate, guess)), [1.0]
    for part in experiment.settings.components.values():  # ways[n] counts the candidates that are n changes away
        others = len(part) - 1 if isinstance(part, list) else tried
        ways = [same + others * nearer for same, nearer in zip([*ways, 0], [0, *ways], strict=True)]
    return min(tried, ways[distance] * distance * (distance + 1))


def _recurring_luck(experiment: Experiment, guess: Candidate, seeds: Sequence[int], tasks: Sequence[int]) -> float:
    """From 0 to 1: how much of a task's difference comes again with any seed. That part is not fresh."""
    search = experiment.search
    if not (search.estimate and search.estimate.is_noisy):
        return 1
    if len(seeds) < 2 or len(tasks) < 2:
        return 0.5
    old, new = search.attempts_of(search.candidate), search.attempts_of(guess)
    differences = [[new[task, seed].grade - old[task, seed].grade for seed in seeds] for task in tasks]
    between = variance(map(fmean, differences))
    within = fmean(fmean((one - fmean(row)) ** 2 for one in row) for row in differences) / (len(seeds) - 1)
    return min(1, max(0, 1 - within / between - (2 / len(tasks)) ** 0.5)) if between else 0


def _judge(experiment: Experiment, old: Evaluation, new: Evaluation, confidence: float) -> Decision:
    search, change = experiment.search, gain(old, new, confidence)
    checks = guardrails(experiment.settings, old, new, search.null)
    blocked = "; ".join(f"{check.name}: {check.detail}" for check in failed([*search.checks, *checks]))
    kept = False
    if new.broken:
        outcome, why = Outcome.FAILED, f"every attempt ended in an error: {new.scores.first_error}"
    elif change.mean <= 0:
        worse = change.mean < REGRESSION
        outcome, why = (Outcome.REGRESSED, "it scores lower") if worse else (Outcome.MAINTAINED, "it scores no higher")
    elif not change.real:
        outcome, why = Outcome.MAINTAINED, "the gain is inside the noise"
    elif blocked:
        outcome, why = Outcome.FAILED, f"it fails {blocked}"
    elif change.mean > IMPROVEMENT:
        kept, outcome, why = True, Outcome.IMPROVED, "the gain is beyond the noise"
    else:
        kept, outcome, why = True, Outcome.MAINTAINED, f"the gain is beyond the noise, though not above {IMPROVEMENT}"
    return Decision(
        proposal=new.candidate,
        changed=changes(old.candidate, new.candidate),
        gain=change,
        snr=new.scores.snr,
        ihsan=new.scores.ihsan,
        tested=True,
        checks=checks,
        kept=kept,
        outcome=outcome,
        why=why,
    )
