"""The search proper: a balanced design, and then rounds of Thompson samples on shared blocks of tasks."""

from itertools import zip_longest

from ...engine import effect
from .allowance import Allowance, limit_of
from .candidates import Candidate, key
from .components import has_off
from .estimation import design
from .experiment import Experiment, Wanted
from .rewriting import rewrites
from .trials import grades

_SETTLED = 0.001  # of SNR: an expected regret that is not worth more attempts
_ABLATION = 0.2
_ALTERNATIVES = 3  # for ablating a component that has no "off"
_REWRITES = 2  # of each text, in a round


def try_design(experiment: Experiment) -> None:
    settings, search, allowance = experiment.settings, experiment.search, Allowance(experiment)
    (count, block), seed = allowance.design(), experiment.ctx.random.randrange(2**31)

    def balanced_design(candidates: int) -> list[Candidate]:
        return design(settings, search, candidates, seed)

    tasks = experiment.ctx.random.sample(experiment.tasks, block)
    designed = experiment.ctx.call(effect(balanced_design), count)
    _try_alike(experiment, [each for each in designed if key(each) != key(search.candidate)], block, tasks)


def try_ablations(experiment: Experiment) -> int:
    """Beside a user's architect: the best guess with each component off, or at its other options if it has no "off".

    Each gets a whole evaluation if a fifth of what the budget leaves covers that. Says how many attempts were added.
    """
    search, allowance = experiment.search, Allowance(experiment)
    variants: list[Candidate] = []
    for name, part in experiment.settings.components.items():
        if isinstance(part, list):
            options = part[:1] if has_off(part) else part
            others = [each for each in options if key(each) != key(search.guess[name])]
            variants += [search.guess | {name: option} for option in others[:_ALTERNATIVES]]
    variants = [each for each in variants if not search.trials_of(each)]
    if not variants:
        return 0
    whole, tasks = len(experiment.tasks) * len(search.seeds), len(experiment.tasks)
    block = int(min(whole, allowance.affordable() * _ABLATION / len(variants)))
    if block < (tasks if experiment.settings.batch else 1):
        return 0
    order = experiment.ctx.random.sample(experiment.tasks, tasks)
    return _try_alike(experiment, variants, block, order)


def _try_alike(experiment: Experiment, candidates: list[Candidate], count: int, tasks: list[int]) -> int:
    """So many further attempts for each, on those tasks first. Says how many were added."""
    wanted = _in_turns([experiment.further(each, count, tasks) for each in candidates])
    return experiment.attempt(wanted, Allowance(experiment).kept())


def explore(experiment: Experiment) -> list[Candidate]:
    """One iteration's rounds. Gives the candidates that were tried, and notes in the search if it has ended."""
    search, allowance = experiment.search, Allowance(experiment)
    tried: dict[str, Candidate] = {}
    for size in allowance.rounds():
        if is_settled(experiment, allowance) or is_on_target(experiment):
            break
        wanted = _round(experiment, size, allowance)
        if not experiment.attempt(wanted, allowance.kept()):
            exhausted = "budget_exhausted" if wanted else None if search.texts else "patience_exhausted"
            search.ending = exhausted
            break
        tried |= {key(candidate): candidate for candidate, _ in {id(each[0]): each for each in wanted}.values()}
        experiment.refit(explores=True)
    if search.earlier and is_settled(experiment, allowance):  # the answer must not rest on memories that may be wrong
        search.earlier = None
        try_design(experiment)
        experiment.refit(explores=True)
    if allowance.affordable() < 1:
        search.ending = "budget_exhausted"
    elif is_settled(experiment, allowance):
        search.ending = "patience_exhausted"
    return list(tried.values())


def _round(experiment: Experiment, size: int, allowance: Allowance) -> Wanted:
    search, settings = experiment.search, experiment.settings
    assert search.estimate
    picks = [*((each, 1) for each in untried_options(experiment)), *search.estimate.picks]
    if new := rewrites(experiment, _REWRITES, allowance.kept()):
        picks = [*((each, sum(share for _, share in picks) // len(new)) for each in new), *picks]
    first = [*search.estimate.tasks, *experiment.ctx.random.sample(experiment.tasks, len(experiment.tasks))]
    picks = [
        (each, share) for each, share in {key(pick[0]): pick for pick in picks}.values() if experiment.further(each, 1)
    ]
    if settings.batch:  # a call is for the whole suite, so a round has room for only a few
        picks = [(each, 1) for each, _ in picks[: max(1 + len(new), round(size / len(experiment.tasks)))]]
        return [wanted for each, _ in picks for wanted in experiment.further(each, 1)]
    picks = picks[: max(2 + len(new), size // 4)]
    shares = sum(share for _, share in picks)
    return _in_turns([experiment.further(each, -(-size * share // shares), first) for each, share in picks])


def _in_turns(lists: list[Wanted]) -> Wanted:
    """So that an outage, or the end of the budget, hits all the candidates alike."""
    return [each for turn in zip_longest(*lists) for each in turn if each]


def untried_options(experiment: Experiment) -> list[Candidate]:
    """The best guess with each listed option that has had no attempt."""
    search = experiment.search
    tried = search.tried_options
    listed = [(name, part) for name, part in experiment.settings.components.items() if isinstance(part, list)]
    return [search.guess | {name: each} for name, part in listed for each in part if (name, key(each)) not in tried]


def is_settled(experiment: Experiment, allowance: Allowance) -> bool:
    """Early fits can be sure by luck, so it has first made half the usual attempts, or tried every candidate."""
    search = experiment.search
    if not search.estimate or search.texts or search.estimate.regret > _SETTLED or untried_options(experiment):
        return False
    return len(search.candidates) >= allowance.candidates or search.attempts >= allowance.usual / 2


def is_on_target(experiment: Experiment) -> bool:
    """Whether the best guess seems to have reached the target. That is tested at once, but not again and again."""
    search, target = experiment.search, limit_of(experiment.ctx, "target")
    if (
        target is None
        or not search.estimate
        or search.evaluation(search.guess)
        or search.attempts < 1.3 * search.concluded
    ):
        return False
    guess, seeds = search.guess, [experiment.seed(0)]
    is_exact = not search.estimate.is_noisy or grades(search.trials_of(guess)).min() == 1
    if is_exact and not experiment.missing(guess, seeds):
        return experiment.evaluation(guess, seeds, experiment.tasks).scores.snr >= target
    return search.estimate.guess.snr >= target
