"""What can be set on a GRASP loop, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from ...engine import BadInput
from ..settings import check_counts
from .strategy_order import BACKTRACK, FAILED_PATH, GUESS, PLAYER, SHIPPED, STRATEGIES, Strategy

PATHS = 4


@dataclass(frozen=True)
class Settings:
    strategies: Sequence[str | Strategy]
    max_iterations: int
    timeout: float
    reflection_interval: int
    history_window: int
    stuck_threshold: int
    interactive: bool
    paths: int

    def __post_init__(self) -> None:
        counts = ("max_iterations", "reflection_interval", "history_window", "stuck_threshold", "paths")
        check_counts(**{name: getattr(self, name) for name in counts})
        if type(self.timeout) not in (int, float) or not self.timeout > 0:
            raise BadInput(f"timeout must be a number of seconds above 0, not {self.timeout!r}.")
        if isinstance(self.strategies, str) or not self.strategies:
            raise BadInput(f"strategies must be a list with at least one of: {', '.join(STRATEGIES)}.")
        for strategy in self.strategies:
            _check(strategy)
        for names in ([s for s in self.strategies if isinstance(s, str)], [s.name for s in self._own]):
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise BadInput(f"the strategy {twice!r} is listed twice.")

    @cached_property
    def _own(self) -> list[Strategy]:
        return [strategy for strategy in self.strategies if isinstance(strategy, Strategy)]

    @cached_property
    def all_strategies(self) -> list[Strategy]:
        """One of the user's replaces the shipped one of its name."""
        left_out = [GUESS, *(strategy.name for strategy in self._own)]
        return [SHIPPED[s] if isinstance(s, str) else s for s in self.strategies if s not in left_out]

    @cached_property
    def sound(self) -> set[str]:
        return {strategy.name for strategy in self.all_strategies if strategy.sound} | {FAILED_PATH}

    @cached_property
    def tiers(self) -> dict[str, int]:
        """Each strategy's tier, with the guess above them all."""
        tiers = {strategy.name: strategy.tier for strategy in self.all_strategies}
        return tiers | ({GUESS: max(tiers.values(), default=0) + 1} if GUESS in self.strategies else {})


def _check(strategy: object) -> None:
    if isinstance(strategy, Strategy):
        if not strategy.name or strategy.name in (GUESS, BACKTRACK, PLAYER, FAILED_PATH):
            raise BadInput(f"a strategy of your own needs a name of its own, and {strategy.name!r} is not one.")
        if strategy.on_paths and not strategy.sound:
            raise BadInput(f"the strategy {strategy.name!r} needs sound=True for on_paths: a failed path is a proof.")
    elif not isinstance(strategy, str):
        raise BadInput(f"{strategy!r} is not a strategy. Wrap a function as Strategy(name, function).")
    elif strategy not in STRATEGIES:
        near = "".join(f" Did you mean {name}?" for name in get_close_matches(strategy, STRATEGIES, n=1))
        raise BadInput(f"there is no strategy {strategy!r}.{near} The strategies are {', '.join(STRATEGIES)}.")
