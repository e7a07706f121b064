"""Buying attempts: each is reserved first, made through `ctx.map`, and never bought twice."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import groupby
from typing import Any, cast

from ...engine import BadInput, CallFailed, Context, Effect, LedgerError, Spend, effect
from .attempt import Attempt, Candidate, CannotRun, key
from .routing import LEVELS, ROUTING, complexity, route
from .scoring import Evaluation, evaluate
from .settings import Settings, as_data
from .state import Search

# These say that the executor broke, and nothing about the candidate.
_EXECUTOR_FAULTS = ("BrokenProcessPool", "BrokenThreadPool")

_IN_A_ROW = 3
_Order = tuple[Candidate, list[int], int]  # what the system is given, the places of its tasks, the seed


class Evaluator:
    """One step's purchases. The step must return `purse` to the state."""

    def __init__(
        self, settings: Settings, attempt: Callable[..., Any], executor: Executor | None, search: Search, ctx: Context
    ) -> None:
        self.settings, self.terms, self.executor, self.ctx = settings, effect(attempt), executor, ctx
        self.seeds = search.seeds
        self.purse = search.purse.model_copy(deep=True)

    def measure(
        self,
        candidates: Sequence[Candidate],
        tasks: list[Any],
        system: Callable[..., Any] | None = None,
    ) -> list[Evaluation]:
        """Try each candidate on every task and seed."""
        orders = [self._orders(candidate, tasks) for candidate in candidates]
        every = [order for own in orders for order in own]
        answers = iter(self._buy(effect(system or self.terms), every, tasks))
        caps = {"usd": self.settings.cost_cap_usd, "seconds": self.settings.latency_cap_seconds}
        evaluations: list[Evaluation] = []
        for candidate, own in zip(candidates, orders, strict=True):
            grid: list[list[Attempt]] = [[] for _ in tasks]
            for _, places, _ in own:
                for place, attempt in zip(places, next(answers), strict=True):
                    grid[place].append(attempt)
            evaluations.append(evaluate(candidate, self.settings.digest, grid, **caps))
        return evaluations

    def most(self, tasks: int) -> float:
        """The most that one candidate is expected to cost on so many tasks."""
        declared = declared_price(self.terms)
        if declared is None:
            return (self.purse.dearest or 0) * tasks * self.settings.trials
        return declared * (1 if self.settings.batch else tasks) * self.settings.trials

    @property
    def left(self) -> float:
        return max(0, (self.ctx.budget or 0) - self.ctx.spent.usd)

    def _orders(self, candidate: Candidate, tasks: list[Any]) -> list[_Order]:
        # The system sees the expert and not the policy, so policies that agree on a task share its attempts.
        groups: list[tuple[Candidate, list[int]]] = [(candidate, list(range(len(tasks))))]
        if self.settings.experts and candidate:
            own = {name: option for name, option in candidate.items() if name != ROUTING}
            levels = [complexity(as_data(task)).level for task in tasks]
            groups = [
                (
                    own | {"expert": route(level, self.settings.experts, candidate[ROUTING]).name},
                    [place for place, other in enumerate(levels) if other == level],
                )
                for level in LEVELS
                if level in levels
            ]
        if not self.settings.batch:
            groups = [(given, [place]) for given, places in groups for place in places]
        return [(given, places, seed) for given, places in groups for seed in self.seeds]

    def _buy(self, terms: Effect[..., Any], orders: list[_Order], tasks: list[Any]) -> list[list[Attempt]]:
        names: list[str] = []
        wanted: dict[str, tuple[Candidate, Any, int]] = {}
        for given, places, seed in orders:
            asked = [tasks[place] for place in places] if self.settings.batch else tasks[places[0]]
            names.append(name := hashlib.sha256(key([given, as_data(asked), seed]).encode()).hexdigest()[:20])
            if name not in self.purse.failures:  # the engine's cache holds successes only
                wanted[name] = given, asked, seed

        first = [] if self.purse.opened else [*wanted][:1]  # alone, in case the system cannot run at all
        results: dict[str, Any] = {}
        for wave in (first, [name for name in wanted if name not in first]):
            calls = [wanted[name] for name in wave]
            made = self.ctx.map(self._metered(terms), calls, self.executor, return_exceptions=True, star=True)
            results.update(zip(wave, made, strict=True))
            self._check_executor(made)
            if terms.name == self.terms.name and tasks == self.settings.tasks and not self.purse.witness:
                worked = (
                    order
                    for name, order in zip(names, orders, strict=True)
                    if name in results and not _error(results[name])
                )
                self.purse.witness = next(worked, None)
        results |= {name: self.purse.retried[name] for name in results.keys() & self.purse.retried.keys()}
        self._rule_out_an_outage(terms, wanted, results)
        for name, result in results.items():
            self._note(name, result)
        return [self._attempts(name, results, len(places)) for name, (_, places, _) in zip(names, orders, strict=True)]

    def _check_executor(self, made: list[Any]) -> None:
        for result in made:
            if isinstance(result, CallFailed) and result.type in _EXECUTOR_FAULTS:
                raise LedgerError(f"the executor broke ({result.message}). Resume the run with a new one.") from result
            if isinstance(result, CallFailed) and result.type == CannotRun.__name__ and not self.purse.opened:
                raise BadInput(
                    f"{result.message}. If you change the command, use `run` again, not `resume`."
                ) from result
            self.purse.opened |= not isinstance(result, CallFailed)

    def _rule_out_an_outage(self, terms: Effect[..., Any], wanted: dict[str, Any], results: dict[str, Any]) -> None:
        """Errors in a row may have hit whatever was tried at the time. They count only if they come again while an
        attempt that is known to work still does. Lone errors are the candidate's own.
        """
        fresh = [name for name in results if name not in self.purse.retried]
        runs = [list(names) for failed, names in groupby(fresh, lambda name: bool(_error(results[name]))) if failed]
        least = 1 if self.settings.batch else min(_IN_A_ROW, len(fresh))
        for names in (names for names in runs if len(names) >= least):
            again = self._metered(terms, again=True)
            self._check_witness()
            errors = 0
            for name in names:
                if errors < _IN_A_ROW:
                    (results[name],) = self.ctx.map(
                        again, [wanted[name]], self.executor, return_exceptions=True, star=True
                    )
                    errors = errors + 1 if _error(results[name]) else 0
                if not isinstance(results[name], CallFailed):
                    self.purse.retried[name] = results[name]
            if errors:
                self._check_witness()

    def _check_witness(self) -> None:
        """Fails the run while nothing works. The failure escapes, so a resume tries it afresh."""
        if not self.purse.witness:
            return
        given, places, seed = self.purse.witness
        asked = (
            [self.settings.tasks[place] for place in places] if self.settings.batch else self.settings.tasks[places[0]]
        )
        try:
            self.ctx.map(
                self._metered(self.terms, again=True).then(_raised), [(given, asked, seed)], self.executor, star=True
            )
        except CallFailed as error:
            why = f"attempts are failing whatever is tried ({error.message:.300}), which says nothing of the candidate"
            raise LedgerError(f"{why}. Resume the run once the system works again.") from error

    def _note(self, name: str, result: Any) -> None:
        if isinstance(result, CallFailed):
            self.purse.failures[name] = f"{result.type}: {result.message}"[:400]
        else:
            self.purse.dearest = _highest(self.purse.dearest, *(fields.get("usd") for fields in result))

    def _attempts(self, name: str, results: dict[str, Any], count: int) -> list[Attempt]:
        error = self.purse.failures.get(name)
        if error is None and len(results[name]) == count:
            return [Attempt.model_validate(fields) for fields in results[name]]
        return [Attempt(passed=False, error=error or f"{len(results[name])} answers came for {count} tasks")] * count

    def _metered(self, terms: Effect[..., Any], *, again: bool = False) -> Effect[..., Any]:
        """A null agent with no terms of its own is given the system's reserve."""
        reserve = self.terms.reserve if terms.reserve is None and terms.cost is None else None

        def cost(result: Any) -> Spend | None:
            try:
                attempts = _read(result)
            except (TypeError, ValueError):
                return None
            silent = [attempt for attempt in attempts if attempt.usd is None]
            if any(attempt.error for attempt in silent) or (silent == attempts and terms.reserve is not None):
                return None  # the reserve stands, or else the cost is unknown
            return Spend(
                sum(attempt.usd or 0 for attempt in attempts), sum(attempt.tokens or 0 for attempt in attempts)
            )

        priced = effect(terms, reserve=reserve, cost=cost if terms.cost is None else None)
        return effect(priced, name=terms.name + " again" * again, cache=not again, mutates=True).then(_recorded)


def declared_price(terms: Effect[..., Any]) -> float | None:
    """The dollars that each call reserves, where the effect gives them as a constant."""
    amount = terms.cost if terms.reserve is None else terms.reserve
    if amount is None or callable(amount):
        return None
    return amount.usd if isinstance(amount, Spend) else amount


def _read(result: Any) -> list[Attempt]:
    answers = cast("list[Any]", result) if isinstance(result, list | tuple) else [result]
    for answer in answers:
        if not isinstance(answer, Attempt | dict):
            raise TypeError(f"the attempt returned a {type(answer).__name__}, where Attempt(passed=...) was expected")
    return [Attempt.model_validate(answer) for answer in answers]


def _error(result: Any) -> str | None:
    """Of a call that failed, or whose attempts all did."""
    if isinstance(result, CallFailed):
        return result.message or result.type
    return result[0]["error"] if result and all(fields.get("error") for fields in result) else None


def _raised(result: Any) -> Any:
    if error := _error(result):
        raise RuntimeError(error)
    return result


def _recorded(result: Any) -> Any:
    return [attempt.model_dump(exclude_none=True) for attempt in _read(result)]


def _highest(*amounts: float | None) -> float | None:
    return max((amount for amount in amounts if amount is not None), default=None)
