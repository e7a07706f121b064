"""The search as one step changes it: attempts are bought and added, and the estimate is made anew."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

from ...engine import BadInput, Context, effect
from ..costs import NOTHING, Amounts
from .attempt import Attempt
from .buyer import Buyer
from .candidates import Candidate, key
from .components import Failure
from .estimation import Estimator
from .routing import ROUTING
from .scoring import Evaluation, evaluate
from .settings import Settings
from .state import Estimate, Search
from .trials import Place, Trial

Wanted = list[tuple[Candidate, Place]]

_FAILURES = 16  # kept for each text
_LONGEST = 4000  # characters of a failure's output, and of its feedback


class Experiment:
    def __init__(
        self, settings: Settings, attempt: Callable[..., Any], executor: Executor | None, search: Search, ctx: Context
    ) -> None:
        if search.evaluations and search.evaluations[0].suite != settings.digest:
            raise BadInput(
                "the tasks, trials, caps, experts or the components' names are not those that this run began with, so "
                "new scores could not be compared with its old ones. Put them back, or start a run with another id."
            )
        self.settings, self.ctx, self._before = settings, ctx, search
        self.buyer = Buyer(settings, attempt, executor, search.purse, ctx)
        self.search = search.model_copy(update={"purse": self.buyer.purse})  # its fields are replaced, never changed
        self.tasks = range(len(settings.suite))

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self.search if value is not getattr(self._before, name)}

    def number_of(self, candidate: Candidate) -> int:
        """It gets one if it has none."""
        search = self.search
        if (number := search.number_of(candidate)) is None:
            number, search.candidates = len(search.candidates), [*search.candidates, candidate]
        return number

    def attempt(self, wanted: Wanted, keep: Amounts = NOTHING) -> int:
        """Buy as many of these as leave `keep` unspent, first things first. Says how many were added."""
        buyer, known = self.buyer, self._shared(wanted)
        names = {id(candidate): key(candidate) for candidate, _ in {id(each[0]): each for each in wanted}.values()}

        def name(candidate: Candidate, place: Place) -> tuple[str, Place]:
            return key(buyer.given(candidate, place[0])) if self.settings.experts else names[id(candidate)], place

        orders = buyer.orders([each for each in wanted if name(*each) not in known])
        for order, attempts in zip(orders, buyer.buy(orders, keep), strict=False):
            given = names.get(id(order.given)) if not self.settings.experts else None
            given = given or key(order.given)
            known |= {(given, (task, order.seed)): each for task, each in zip(order.tasks, attempts, strict=True)}
        made: dict[str, tuple[Candidate, list[tuple[Place, Attempt]]]] = {}
        for candidate, place in wanted:
            if found := known.get(name(candidate, place)):
                made.setdefault(names[id(candidate)], (candidate, []))[1].append((place, found))
        new = [Trial.of(self.number_of(candidate), self.ctx.iteration, own) for candidate, own in made.values()]
        self.search.trials = [*self.search.trials, *new]
        for candidate, own in made.values():
            self._note_failures(candidate, own)
        return sum(trial.count for trial in new)

    def _shared(self, wanted: Wanted) -> dict[tuple[str, Place], Attempt]:
        """The attempts of the candidates that differ from these only in their routing."""
        if not self.settings.experts:
            return {}
        others = {key(candidate | {ROUTING: None}) for candidate, _ in {id(each[0]): each for each in wanted}.values()}
        return {
            (key(self.buyer.given(candidate, place[0])), place): attempt
            for candidate in self.search.candidates
            if key(candidate | {ROUTING: None}) in others
            for place, attempt in self.search.attempts_of(candidate).items()
        }

    def _note_failures(self, candidate: Candidate, made: Sequence[tuple[Place, Attempt]]) -> None:
        for name, versions in self.search.texts.items():
            at = next(at for at, version in enumerate(versions) if version.text == candidate[name])
            failures = dict(versions[at].failures)
            for (task, _), attempt in sorted(made, key=lambda each: -each[1].grade):
                failures.pop(task, None)
                if attempt.grade < 1:
                    output, said = attempt.output, attempt.feedback or attempt.error
                    output = output if len(key(output)) <= _LONGEST else str(output)[:_LONGEST]
                    failures[task] = Failure(task=None, output=output, feedback=said and said[:_LONGEST])
            version = versions[at].model_copy(update={"failures": dict(list(failures.items())[-_FAILURES:])})
            self.search.texts = self.search.texts | {name: [*versions[:at], version, *versions[at + 1 :]]}

    def further(self, candidate: Candidate, count: int, first: Iterable[int] = ()) -> Wanted:
        """Up to so many new attempts of the search, on the tasks that the candidate has had least, in that order."""
        search, batch = self.search, self.settings.batch
        had = Counter(task for trial in search.trials_of(candidate) for task, _ in trial.places())
        noisy = search.estimate is not None and search.estimate.is_noisy
        most = 2**30 if noisy else min(2, self.settings.trials)  # a second seed shows if seeds matter after all
        order = self.tasks if batch else list(dict.fromkeys([*first, *self.tasks]))
        wanted: Wanted = []
        for turn in range(min(had[task] for task in order), most):
            seed = self.seed(turn)
            wanted += [(candidate, (task, seed)) for task in order if had[task] <= turn]
            if len(wanted) >= count:
                break
        return wanted if batch else wanted[:count]

    def seed(self, turn: int) -> int:
        """The search's own, for a candidate's first attempt at a task, its second, and so on."""
        return (self.search.seeds[0] + 1_000_003 * (turn + 1)) % 2**31

    def evaluation(self, candidate: Candidate, seeds: Sequence[int], tasks: Sequence[int]) -> Evaluation:
        attempts = self.search.attempts_of(candidate)
        return self.scored(candidate, [[attempts[task, seed] for seed in seeds] for task in tasks])

    def scored(self, candidate: Candidate, grid: Sequence[Sequence[Attempt]]) -> Evaluation:
        settings = self.settings
        return evaluate(
            candidate, settings.digest, grid, usd=settings.cost_cap_usd, seconds=settings.latency_cap_seconds
        )

    def missing(self, candidate: Candidate, seeds: Sequence[int]) -> Wanted:
        had = {place for trial in self.search.trials_of(candidate) for place in trial.places()}
        return [(candidate, (task, seed)) for task in self.tasks for seed in seeds if (task, seed) not in had]

    def refit(self, *, explores: bool) -> Estimate:
        settings, search, seed = self.settings, self.search, self.ctx.random.randrange(2**31)

        def fit(attempts: int) -> Estimate:
            return Estimator(settings, search, seed).estimate(explores=explores)

        search.estimate = self.ctx.call(effect(fit, name="fit"), search.attempts)
        return search.estimate

    def task(self, place: int) -> Any:
        return self.settings.suite[place]
