"""Buying attempts: each is reserved first and made through `ctx.map`, and none begins that the budget cannot cover."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, cast

from ...engine import BadInput, CallFailed, Context, Effect, LedgerError, Spend, effect
from ..costs import NOTHING, Amounts, declared
from .attempt import Attempt, CannotRun
from .candidates import Candidate, key
from .funds import Funds
from .routing import ROUTING, Level, route
from .settings import Settings
from .state import Purse
from .trials import Place

# These say that the executor broke, and nothing about the candidate.
_EXECUTOR_FAULTS = ("BrokenProcessPool", "BrokenThreadPool")
_IN_A_ROW = 3
_WAVE = 2000  # calls in one `ctx.map`, which holds them all in memory


class Order(NamedTuple):
    """One call to the system."""

    given: Candidate
    tasks: list[int]  # their places
    seed: int


class Suite(NamedTuple):
    tasks: list[Any]
    levels: Sequence[Level]  # of each task, where there are experts


class Buyer:
    """One step's purchases. The step must return `purse` to the state."""

    def __init__(
        self, settings: Settings, attempt: Callable[..., Any], executor: Executor | None, purse: Purse, ctx: Context
    ) -> None:
        self.settings, self.terms, self.executor, self.ctx = settings, effect(attempt), executor, ctx
        self.purse = purse.model_copy(deep=True)
        self.funds = Funds(ctx, self.purse)
        self.suite = Suite(settings.suite, settings.levels)

    def given(self, candidate: Candidate, task: int, suite: Suite | None = None) -> Candidate:
        """The system sees the expert and not the policy, so policies that agree on a task can share its attempts."""
        if not (self.settings.experts and candidate):
            return candidate
        expert = route((suite or self.suite).levels[task], self.settings.experts, candidate[ROUTING])
        return {name: option for name, option in candidate.items() if name != ROUTING} | {"expert": expert.name}

    def orders(self, wanted: Sequence[tuple[Candidate, Place]], suite: Suite | None = None) -> list[Order]:
        """For a batch, one for each candidate and seed."""
        found: dict[object, Order] = {}
        names: dict[int, str] = {}
        for candidate, (task, seed) in wanted:
            given = self.given(candidate, task, suite)
            name = names[id(given)] = (given is candidate and names.get(id(given))) or key(given)
            order = found.setdefault((name, seed, self.settings.batch or (task,)), Order(given, [], seed))
            order.tasks.append(task)
        return [order._replace(tasks=sorted({*order.tasks})) for order in found.values()]

    def buy(
        self,
        orders: Sequence[Order],
        keep: Amounts = NOTHING,
        suite: Suite | None = None,
        system: Callable[..., Any] | None = None,
    ) -> list[list[Attempt]]:
        """The attempts of as many of the first orders as leave `keep` unspent."""
        tasks, terms = (suite or self.suite).tasks, effect(system or self.terms)
        metered, results, left = self._metered(terms), list[Any](), self.funds.left()
        while len(results) < len(orders):
            size = _WAVE if self.purse.opened else 1  # alone, in case the system cannot run at all
            calls = [self._arguments(order, tasks) for order in orders[len(results) : len(results) + size]]
            reserves = [declared(metered, call) for call in calls]
            if not (count := self.funds.fitting(reserves, left, keep)):
                break
            made = self.ctx.map(metered, calls[:count], self.executor, return_exceptions=True, star=True)
            before, left = left, self.funds.left()
            if system is None:
                self.funds.note(self._costs(made, reserves, before, left), reserves[:count])
            self._check_executor(made)
            results += made
        if suite is system is None and not self.purse.witness:
            worked = (order for order, result in zip(orders, results, strict=False) if not _error(result))
            self.purse.witness = next((tuple(order) for order in worked), None)  # pyright: ignore
        self._rule_out_an_outage(terms, [self._arguments(order, tasks) for order in orders[: len(results)]], results)
        return [attempts_in(result, len(order.tasks)) for order, result in zip(orders, results, strict=False)]

    def grid(
        self,
        candidate: Candidate,
        seeds: Sequence[int],
        suite: Suite | None = None,
        keep: Amounts = NOTHING,
        system: Callable[..., Any] | None = None,
    ) -> list[list[Attempt]] | None:
        """For each task, an attempt with each seed, which the search does not learn from. None if the money ran out."""
        tasks = range(len((suite or self.suite).tasks))
        orders = self.orders([(candidate, (task, seed)) for seed in seeds for task in tasks], suite)
        answers, grid = self.buy(orders, keep, suite, system), [list[Attempt]() for _ in tasks]
        for order, attempts in zip(orders, answers, strict=False):
            for task, attempt in zip(order.tasks, attempts, strict=True):
                grid[task].append(attempt)
        return grid if len(answers) == len(orders) else None

    def _arguments(self, order: Order, tasks: list[Any]) -> tuple[Candidate, Any, int]:
        given, places, seed = order
        return given, [tasks[place] for place in places] if self.settings.batch else tasks[places[0]], seed

    def _costs(self, made: list[Any], reserves: list[Amounts | None], before: Amounts, after: Amounts) -> list[Amounts]:
        """From the results where that can be done, since what is left also falls through crashes and other runs."""
        if callable(self.terms.cost):
            nanos, tokens = (
                max(0, old - new) / len(made) if old < math.inf else 0 for old, new in zip(before, after, strict=True)
            )
            return [(nanos, tokens)] * len(made)
        if self.terms.cost is not None:
            return [declared(effect(self.terms, reserve=self.terms.cost)) or NOTHING] * len(made)
        reported = [None if isinstance(each, CallFailed) else _reported(self.terms, each) for each in made]
        return [
            (reserve or NOTHING) if spend is None else (spend.nanos, spend.tokens)
            for spend, reserve in zip(reported, reserves, strict=False)
        ]

    def _check_executor(self, made: list[Any]) -> None:
        for result in made:
            if isinstance(result, CallFailed) and result.type in _EXECUTOR_FAULTS:
                raise LedgerError(f"the executor broke ({result.message}). Resume the run with a new one.") from result
            if isinstance(result, CallFailed) and result.type == CannotRun.__name__ and not self.purse.opened:
                raise BadInput(
                    f"{result.message}. If you change the command, use `run` again, not `resume`."
                ) from result
            self.purse.opened |= not isinstance(result, CallFailed)

    def _rule_out_an_outage(self, terms: Effect[..., Any], calls: list[Any], results: list[Any]) -> None:
        """Errors in a row may have hit whatever was tried at the time. They count only if they come again while an
        attempt that is known to work still does. Lone errors are the candidate's own.
        """
        groups = groupby(range(len(results)), lambda at: bool(_error(results[at])))
        least = 1 if self.settings.batch else min(_IN_A_ROW, len(results))
        runs = [run for failed, group in groups if failed and len(run := list(group)) >= least]
        again, errors = self._metered(terms, again=True), 0
        for place, at in enumerate(at for run in runs for at in run):
            if errors == _IN_A_ROW or not self.funds.fitting(
                [declared(again, calls[at])] * 3, self.funds.left(), NOTHING
            ):
                break
            if not place:
                self._check_witness()
            (results[at],) = self.ctx.map(again, [calls[at]], self.executor, return_exceptions=True, star=True)
            errors = errors + 1 if _error(results[at]) else 0
        if errors:
            self._check_witness()

    def _check_witness(self) -> None:
        """Fails the run while nothing works. The failure escapes, so a resume tries it afresh."""
        if not self.purse.witness:
            return
        arguments = self._arguments(Order(*self.purse.witness), self.suite.tasks)
        try:
            self.ctx.map(self._metered(self.terms, again=True).then(_raised), [arguments], self.executor, star=True)
        except CallFailed as error:
            why = f"attempts are failing whatever is tried ({error.message:.300}), which says nothing of the candidate"
            raise LedgerError(f"{why}. Resume the run once the system works again.") from error

    def _metered(self, terms: Effect[..., Any], *, again: bool = False) -> Effect[..., Any]:
        """A null agent with no terms of its own is given the system's reserve."""
        reserve = self.terms.reserve if terms.reserve is None and terms.cost is None else None
        priced = effect(terms, reserve=reserve, cost=partial(_reported, terms) if terms.cost is None else None)
        cached = self.purse.reuses and not again
        return effect(priced, name=terms.name + " again" * again, cache=cached, mutates=True).then(_recorded)


def _reported(terms: Effect[..., Any], result: Any) -> Spend | None:
    """What a call's attempts say that they cost. None where the reserve stands, or else the cost is unknown."""
    try:
        attempts = _read(result)
    except (TypeError, ValueError):
        return None
    silent = [attempt for attempt in attempts if attempt.usd is None]
    if any(attempt.error for attempt in silent) or (silent == attempts and terms.reserve is not None):
        return None
    return Spend(sum(attempt.usd or 0 for attempt in attempts), sum(attempt.tokens or 0 for attempt in attempts))


def attempts_in(result: Any, count: int) -> list[Attempt]:
    if isinstance(result, CallFailed):
        return [Attempt(passed=False, error=f"{result.type}: {result.message}"[:400])] * count
    if len(result) != count:
        return [Attempt(passed=False, error=f"{len(result)} answers came for {count} tasks")] * count
    return [Attempt.model_validate(fields) for fields in result]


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
    return [attempt.model_dump(mode="json", exclude_none=True, fallback=str) for attempt in _read(result)]
