"""A loop: its state's model, its phases and their order, and when it stops."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from pydantic import BaseModel

from ..events.errors import BadInput, near
from ..events.models import Definition, Memory, Rule
from ..events.values.codec import json_only
from ..events.values.state import StateCodec
from .execution.fingerprint import code_of, schema_of
from .execution.source import callers, reference_to

if TYPE_CHECKING:
    from .context import Context

S = TypeVar("S", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])


class Loop(Generic[S]):
    """Declare the phases with `@loop.phase`, then hand the loop to `Ledger.run`.

    `migrate` turns a stored state, as plain data, into one that a changed model accepts. `dream` turns a run's
    experiences into lessons when the run ends. `source` and `config` say how the command line can build the loop again.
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
        migrate: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
        dream: Callable[[Iterable[Memory]], Iterable[Memory]] | None = None,
        source: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        _check_settings(name, state, objectives or {}, ends)
        self.name, self.state, self.minimize = name, state, minimize
        self.objectives: dict[str, Literal["min", "max"]] = dict(objectives or {})
        self.stop, self.ends = checked_rules(stop), list(ends)
        self.migrate, self.dream, self.source = migrate, dream, source
        self.config = None if config is None else dict(config)
        self.phases: dict[str, Callable[[S, Context[S]], Any]] = {}
        self._next: dict[str, list[str]] = {}
        self._scopes = callers()
        self._code: str | None = None

    @overload
    def phase(self, function: F, /) -> F: ...
    @overload
    def phase(self, /, *, next: Sequence[str] | None = None) -> Callable[[F], F]: ...
    def phase(self, function: F | None = None, /, *, next: Sequence[str] | None = None) -> F | Callable[[F], F]:
        """Add a phase. `next` lists the phases that may follow it, the default first; else it is the next declared."""

        def add(function: F) -> F:
            name = getattr(function, "__name__", "")
            if not name.isidentifier() or name in self.phases:
                why = "already has a phase" if name in self.phases else "needs a named function for a phase, not"
                raise BadInput(f"loop {self.name!r} {why} {name or function!r}")
            _check_parameters(name, function)
            if next is not None:
                if isinstance(next, str) or not next:
                    raise BadInput(f"next= of phase {name!r} must be a list of phase names, not {next!r}")
                self._next[name] = list(next)
            self.phases[name] = function
            self._code = None
            return function

        return add if function is None else add(function)

    @cached_property
    def _codec(self) -> StateCodec[S]:
        return StateCodec(self.state)

    @cached_property
    def _schema(self) -> Any:
        return schema_of(self.state)

    def _definition(self) -> Definition:
        names = list(self.phases)
        table = {name: self._next.get(name, [names[(at + 1) % len(names)]]) for at, name in enumerate(names)}
        check_table(self.name, table)
        if not self.objectives and any(rule.kind == "pareto_stable" for rule in self.stop):
            raise BadInput(f"loop {self.name!r} stops on a stable Pareto front, but declares no objectives=")
        if self._code is None:
            self._code = code_of(self.phases.values())
            self.source = self.source or reference_to(self, self._scopes)
        return Definition(
            name=self.name,
            phases=table,
            ends=self.ends,
            stop=checked_rules(self.stop),
            objectives=self.objectives,
            minimize=self.minimize,
            state_schema=self._schema,
            code=self._code,
            source=self.source,
            config=json_only(self.config),
        )


# The rest of the engine reads a loop through these two, so that a `Loop` shows users only what is theirs.
def definition_of(loop: Loop[Any]) -> Definition:
    return loop._definition()  # pyright: ignore[reportPrivateUsage]


def codec_of(loop: Loop[S]) -> StateCodec[S]:
    return loop._codec  # pyright: ignore[reportPrivateUsage]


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


def _check_settings(name: Any, state: Any, objectives: Any, ends: Any) -> None:
    if not isinstance(name, str) or not name:
        raise BadInput(f"a loop's name must be text, not {name!r}")
    if not (isinstance(state, type) and issubclass(state, BaseModel)) or state.__pydantic_root_model__:
        raise BadInput(f"state= of loop {name!r} must be a pydantic model class with fields, not {state!r}")
    if isinstance(ends, str) or not all(isinstance(end, str) and end for end in ends):
        raise BadInput(f"ends= of loop {name!r} must be a list of names, not {ends!r}")
    if not hasattr(objectives, "values") or not all(way in ("min", "max") for way in objectives.values()):
        raise BadInput(f'objectives= of loop {name!r} must map each name to "min" or "max", not {objectives!r}')


def check_table(loop: str, phases: Mapping[str, Sequence[str]]) -> None:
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
