"""How many attempts the search may make, how they are spread over its iterations, and what it keeps back."""

import math

from ...engine import Context
from ..costs import Amounts
from .components import Range, Text, steps_in
from .experiment import Experiment
from .held_out import plan
from .settings import distinct

_USUAL_ITERATIONS = 20
_GROWTH = 1.12  # of the attempts, from one fit to the next, at most
_DESIGN = 0.2  # of the allowance
_EVALUATION = 0.125  # of the budget at most, for each side of the confirmation
_LARGER_TEST = 0.25  # of the attempts at most, besides
_POWER = 40  # two sides, a gain that is a quarter smaller than it looks, and 3.3 standard errors
_TEXT_ROUNDS = 60


def limit_of(ctx: Context, kind: str) -> float | None:
    return next((rule.limit for rule in ctx.stop if rule.kind == kind), None)


class Allowance:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._funds = experiment, experiment.buyer.funds
        self._settings = settings = experiment.settings
        self._tasks = len(settings.suite)
        self._per_call = self._tasks if settings.batch else 1
        self.iterations = int(limit_of(experiment.ctx, "max_iterations") or _USUAL_ITERATIONS)
        parts = settings.components.values()
        self._sweep = 1 + sum(10 if isinstance(part, Text) else 3 if isinstance(part, Range) else 2 for part in parts)
        sizes = [
            math.inf if isinstance(p, Text) else steps_in(p) + 1 if isinstance(p, Range) else len(p) for p in parts
        ]
        self.candidates = math.prod(map(float, sizes))
        self._widest = max((len(part) for part in parts if isinstance(part, list)), default=2)

    @property
    def usual(self) -> float:
        """With no budget: about four evaluations for each component, and less with fewer iterations."""
        evaluations = min(max(self._sweep * self.iterations**0.25, self._widest / 2), self.candidates + 1)
        return evaluations * self._tasks * self._settings.trials

    def kept(self) -> Amounts:
        """For the confirmation, and for the campaign, which may have half of the budget."""
        experiment, funds = self._experiment, self._funds
        evaluations = 2 * len(self.seeds_for_test()) - len(experiment.search.seeds)
        calls = 1.05 * evaluations * self._tasks / self._per_call + 1
        whole = funds.left()[0] + funds.cost_of(experiment.search.attempts / self._per_call)[0]
        costs = self.campaign_costs()
        return funds.cost_of(calls, 1e9 * sum(costs[name] for name in plan(costs, min(whole / 2e9, 1e18))))

    def seeds_for_test(self) -> list[int]:
        """The start's, and more where the estimated gain is too small to show with those."""
        search, tasks = self._experiment.search, self._tasks
        seeds, estimate = search.seeds, search.estimate
        if not (estimate and estimate.is_noisy and (estimate.gain.low or 0) > 0):
            return seeds
        needed = math.ceil(_POWER * estimate.scatter / tasks / estimate.gain.mean**2)
        whole = search.attempts + self._funds.calls_left() * self._per_call
        room = (
            _LARGER_TEST
            * min(whole, math.inf if self._funds.is_the_users and whole < math.inf else self.usual)
            / tasks
            / 2
        )
        more = int(min(needed - len(seeds), room, 7 * len(seeds)))
        return [*seeds, *((seeds[0] - 1 - turn) % 2**31 for turn in range(more))]

    def campaign_costs(self) -> dict[str, float]:
        """In dollars: what each battlefield says, or what its attempts are expected to cost if that is more."""
        settings, costs = self._settings, dict[str, float]()
        for field in settings.battlefields if settings.enable_campaign else ():
            calls = settings.trials * (1 if settings.batch else len(distinct(field.tasks)))
            last = self._funds.purse.dearest[0]  # must fit with its reserve
            costs[field.name] = max(field.cost_usd, self._funds.cost_of(calls - 1, last)[0] / 1e9)
        return costs

    def affordable(self) -> float:
        return self._funds.calls_left(self.kept()) * self._per_call

    def total(self) -> float:
        """All the attempts, those that have been made too."""
        affordable = self._experiment.search.attempts + self.affordable()
        if self._funds.is_the_users and affordable < math.inf:
            return min(affordable, self.iterations * self._sweep * self._tasks * self._settings.trials)
        return min(affordable, self.usual)

    def seeds(self) -> int:
        """How many of the trials the start is evaluated with, once a few attempts have shown the price."""
        attempts = self._funds.calls_left() * self._per_call + self._experiment.search.attempts
        return int(max(1, min(self._settings.trials, _EVALUATION * attempts / self._tasks + 1e-9)))

    def design(self) -> tuple[int, int]:
        """How many candidates the balanced design has, and how many tasks each gets."""
        search, parts = self._experiment.search, self._settings.components.values()
        attempts = min(self.total(), self.usual) * _DESIGN / (3 if search.earlier else 1)
        options = sum(5 if isinstance(p, Range) else 0 if isinstance(p, Text) else len(p) - 1 for p in parts)
        count = attempts / self._tasks if self._settings.batch else min(2 * options + 1, attempts / 6)
        count = int(min(max(count, self._widest), self.candidates))
        return count, int(min(max(attempts / count, min(8, self.affordable() / count / 2), 1), self._tasks))

    def rounds(self) -> list[int]:
        """This iteration's, each with its number of attempts. They grow, since a later fit needs more to move it."""
        done, total = self._experiment.search.attempts, self.total()
        iterations = max(1, self.iterations - self._experiment.ctx.iteration + 1)
        if total - done < 1:
            return []
        if self._experiment.search.texts:  # each round can add only one generation of rewrites
            count = math.ceil(_TEXT_ROUNDS / max(self.iterations, 1))
            return [math.ceil((total - done) / iterations / count)] * count
        growth = (total / max(1, done)) ** (1 / iterations)
        count = max(1, math.ceil(math.log(growth) / math.log(_GROWTH)))
        sizes = [done * growth ** (turn / count) * (growth ** (1 / count) - 1) for turn in range(count)]
        return [math.ceil(min(max(size, 12), total - done)) for size in sizes]
