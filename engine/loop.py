"""A loop: its state's model, its phases and their order, and when it stops."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Generic, Literal, TypeVar, overload

from pydantic import BaseModel

from ..events.errors import BadInput, near
from ..events.models import ClosingPhase, Memory, Rule
from ..events.values.state import StateCodec
from ..events.values.tree import Tree
from ..projections import Spend

S = TypeVar("S", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])


class Loop(Generic[S]):
    """A state model, the phases that change it, and the rules for when to stop.

    Declare the phases with `@loop.phase`, then hand the loop to `Ledger.run`. Each argument is also an attribute.

    Args:
        name: The loop's name. A run can only be continued by a loop of the same name.
        state: A pydantic model class.
        objectives: For a Pareto front, each objective's name and direction: `{"quality": "max", "cost": "min"}`.
        stop: The stop rules. With none, a run goes on until a phase calls `ctx.finish`, or it is cancelled.
        ends: The reasons that a phase may give to `ctx.finish`.
        minimize: Lower scores are better.
        version: Raise it when the loop's method changes. `replay` then says that another version made a step, rather
            than reporting a difference.
        migrate: Converts a stored state, as plain data, when the model's shape or the version has changed. It may meet
            a state that it has already converted.
        dream: Turns a run's experiences into lessons when the run ends, as `projections.dream` does.
        embed: Turns a list of texts into vectors, so that `ctx.recall` finds by meaning too. It may be async, or an
            effect with a price.
        source: Where the command line finds this loop again, as `file.py:name` or `module:name`. It is usually worked
            out for you.
        config: Settings to record with each run, as `run.config`.

    Attributes:
        phases: Each phase's function by name, in the order declared.
    """

    def __init__(
        self,
        name: str,
        state: type[S],
        *,
        objectives: Mapping[str, Literal["min", "max"]] | None = None,
        stop: Sequence[Rule] = (),
        ends: Sequence[str] = (),
        minimize: bool = False,
        version: int = 1,
        migrate: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        dream: Callable[[Iterable[Memory]], Iterable[Memory]] | None = None,
        embed: Callable[..., Any] | None = None,
        source: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        _check_settings(name, state, objectives or {}, ends, version)
        if not (embed is None or callable(embed)):
            raise BadInput(f"embed= of loop {name!r} must be a function from a list of texts to vectors, not {embed!r}")
        self.name, self.state, self.minimize, self.version = name, state, minimize, version
        self.objectives: dict[str, Literal["min", "max"]] = dict(objectives or {})
        self.stop, self.ends = checked_rules(stop), list(ends)
        self.migrate, self.dream, self.embed, self.source = migrate, dream, embed, source
        self.config = None if config is None else dict(config)
        self.phases: dict[str, Callable[[S, Any], Any]] = {}
        self._internals = Internals(_callers())

    @overload
    def phase(self, function: F, /) -> F: ...
    @overload
    def phase(self, /, *, next: Sequence[str] | None = None) -> Callable[[F], F]: ...
    def phase(self, function: F | None = None, /, *, next: Sequence[str] | None = None) -> F | Callable[[F], F]:
        """Add a phase, as `@loop.phase` or `@loop.phase(next=[...])`.

        Args:
            function: A plain or async function of `(state, ctx)` that returns the fields to change, or `None`.
            next: The phases that may follow, the default first. Without it, the next one declared follows, and the
                first follows the last. A misspelt or unreachable phase is refused before a run starts.
        """

        def add(function: F) -> F:
            name = self._checked_name(function)
            self._internals.following.pop(name, None)
            if next is not None:
                if isinstance(next, str) or not next:
                    raise BadInput(f"next= of phase {name!r} must be a list of phase names, not {next!r}")
                self._internals.following[name] = list(next)
            self.phases[name] = function
            self._internals.code = None
            return function

        return add if function is None else add(function)

    @overload
    def closing(self, function: F, /) -> F: ...
    @overload
    def closing(self, /, *, reserve: float | Spend = 0) -> Callable[[F], F]: ...
    def closing(self, function: F | None = None, /, *, reserve: float | Spend = 0) -> F | Callable[[F], F]:
        """Add a last phase, which runs once before any end but a cancel.

        It cannot wait or change the reason. If it needs more money than is left, it is cut short and the run still
        ends.

        Args:
            function: The phase. `ctx.reason` tells it how the run is ending.
            reserve: Money to keep for it. This is held back from the budget from the start, and from an account from
                the run's first paid call.
        """
        kept, known = reserve if isinstance(reserve, Spend) else Spend(reserve), self._internals

        def add(function: F) -> F:
            if known.closing and known.closing.name != getattr(function, "__name__", ""):
                raise BadInput(f"loop {self.name!r} already has a closing phase, {known.closing.name!r}")
            known.closing = ClosingPhase(name=self._checked_name(function), nanos=kept.nanos, tokens=kept.tokens)
            known.closing_function, known.code = function, None
            return function

        return add if function is None else add(function)

    def _checked_name(self, function: Callable[..., Any]) -> str:
        name, closing = getattr(function, "__name__", ""), self._internals.closing
        is_taken = name in self.phases or (closing and closing.name == name)
        cell, cells = _cell(), self._internals.cells
        is_taken, cells[name] = is_taken and (cell is None or cell is cells.get(name)), cell
        if is_taken or not name.isidentifier():
            why = "already has a phase" if is_taken else "needs a named function for a phase, not"
            raise BadInput(f"loop {self.name!r} {why} {name or function!r}")
        _check_parameters(name, function)
        return name


@dataclass
class Internals:
    """What only the engine reads of a loop, kept apart so that a `Loop` shows users only what is theirs."""

    scopes: list[dict[str, Any]]  # the globals of the code that made the loop, one of which will probably keep it
    following: dict[str, list[str]] = field(default_factory=dict[str, list[str]])  # each phase's `next=`
    cells: dict[str, object] = field(default_factory=dict[str, object])  # the top-level code that declared each
    closing: ClosingPhase | None = None
    closing_function: Any = None
    # These are worked out when they are first needed.
    code: str | None = None
    codec: StateCodec[Any] | None = None
    schema: Tree = None


def internals(loop: Loop[Any]) -> Internals:
    return loop._internals  # pyright: ignore[reportPrivateUsage]


def function_of(loop: Loop[Any], phase: str) -> Callable[..., Any]:
    return loop.phases.get(phase) or internals(loop).closing_function


def phase_table(loop: Loop[Any]) -> dict[str, list[str]]:
    """Each phase in order, with those that may follow it."""
    names, following = list(loop.phases), internals(loop).following
    table = {name: following.get(name, [names[(at + 1) % len(names)]]) for at, name in enumerate(names)}
    _check_table(loop.name, table)
    return table


def _callers() -> list[dict[str, Any]]:
    scopes: list[dict[str, Any]] = []
    frame: FrameType | None = sys._getframe(2)  # pyright: ignore[reportPrivateUsage]
    while frame and len(scopes) < 6:
        scopes.append(frame.f_globals)
        frame = frame.f_back
    return scopes


def _cell() -> object:
    """The code that is declaring a phase, if that is at the top level. A notebook's cell may be run again."""
    frame: FrameType | None = sys._getframe(1)  # pyright: ignore[reportPrivateUsage]
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_code if frame and frame.f_code.co_name == "<module>" else None


def check_is_loop(loop: Any) -> None:
    if not isinstance(loop, Loop):
        raise BadInput(f"the first argument must be a Loop, not a {type(loop).__name__}")


def checked_rules(rules: Any) -> list[Rule]:
    given: list[Any] = [rules] if isinstance(rules, Rule) or not isinstance(rules, Iterable) else list(rules)  # pyright: ignore[reportUnknownArgumentType]
    for rule in given:
        if not isinstance(rule, Rule):
            raise BadInput(f"stop= takes a list of rules, such as [stop.max_iterations(10)], not {rule!r}")
    return given


def _check_parameters(name: str, function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind("state", "ctx")
    except (TypeError, ValueError):
        raise BadInput(f"phase {name!r} must take two arguments: def {name}(state, ctx)") from None


def _check_settings(name: Any, state: Any, objectives: Any, ends: Any, version: Any) -> None:
    if not isinstance(name, str) or not name:
        raise BadInput(f"a loop's name must be text, not {name!r}")
    if not (isinstance(state, type) and issubclass(state, BaseModel)) or state.__pydantic_root_model__:
        raise BadInput(f"state= of loop {name!r} must be a pydantic model class with fields, not {state!r}")
    if isinstance(ends, str) or not all(isinstance(end, str) and end for end in ends):
        raise BadInput(f"ends= of loop {name!r} must be a list of names, not {ends!r}")
    if type(version) is not int or not 1 <= version < 2**63:
        raise BadInput(f"version= of loop {name!r} must be a whole number of 1 or more, not {version!r}")
    if not hasattr(objectives, "values") or not all(way in ("min", "max") for way in objectives.values()):
        raise BadInput(f'objectives= of loop {name!r} must map each name to "min" or "max", not {objectives!r}')


def _check_table(loop: str, phases: Mapping[str, Sequence[str]]) -> None:
    """Refuse a table with a misspelt or unreachable phase, or with one that could never end an iteration."""
    if not phases:
        raise BadInput(f"loop {loop!r} has no phases. Declare them with @loop.phase.")
    for phase, following in phases.items():
        for name in following:
            if name not in phases:
                raise BadInput(
                    f"phase {phase!r} of loop {loop!r} lists {name!r} in next=, but there is no such phase."
                    + (near(name, list(phases)) or f" The phases are {', '.join(phases)}.")
                )
    first = next(iter(phases))
    reached = {first}
    for _ in phases:
        reached |= {name for phase in reached for name in phases[phase]}
    for phase in phases:
        if phase not in reached:
            raise BadInput(f"phase {phase!r} of loop {loop!r} is unreachable. List it in the next= of another phase.")


def check_objectives(loop: Loop[Any], rules: Sequence[Rule]) -> None:
    if not loop.objectives and any(rule.kind == "pareto_stable" for rule in rules):
        raise BadInput(f"loop {loop.name!r} stops on a stable Pareto front, but declares no objectives=")


def check_can_stop(loop: Loop[Any], rules: Sequence[Rule]) -> None:
    """Refuse stop rules that could never be reached. All but a timeout and a budget wait for an iteration's end."""
    check_objectives(loop, rules)
    table = phase_table(loop)
    first = next(iter(table))
    returning: set[str] = set()
    for _ in table:
        returning |= {
            phase for phase, following in table.items() if returning.intersection(following) or first in following
        }
    waiting = [rule.kind for rule in rules if rule.kind not in ("timeout", "budget", "account")]
    trapped = [phase for phase in table if phase not in returning]
    if waiting and trapped and (first in trapped or not (loop.ends or len(waiting) < len(rules))):
        raise BadInput(
            f"loop {loop.name!r} can never reach its stop rule {waiting[0]}, which is checked when a phase returns to "
            f"{first!r}: nothing leads there from {trapped[-1]!r}. Add {first!r} to a next=, or use stop.timeout."
        )
