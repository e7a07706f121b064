"""Two runs side by side: the past that they share, the first step in which they part, and how they stand at the end."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from ...engine import BadInput, Ledger, Run
from ...engine.records import Records, Tree, decode, difference, identical, lifecycle, models, near, step_into, view_of
from ...projections import LoopState
from ..paths import ABSENT, items_of, parts_of, value_at


@dataclass(frozen=True)
class Difference:
    """One place where two runs differ.

    Attributes:
        path: The place, such as `state.x`.
        a: The first run's value.
        b: The second run's value.
    """

    path: str
    a: Any
    b: Any


@dataclass(frozen=True)
class Parting(Difference):
    """The first difference between two runs' steps.

    Attributes:
        iteration: That step's iteration.
        phase: That step's phase.
        seq_a: Its event in the first run, or `None` if that run has no step there.
        seq_b: The same for the second run.
    """

    iteration: int
    phase: str
    seq_a: int | None
    seq_b: int | None


@dataclass(frozen=True)
class Item(Difference):
    """One item of a field in which two runs differ.

    Attributes:
        key: Its key, or its place in a list.
        change: What the second run has done to it: `changed`, `added` or `removed`.
    """

    key: Any
    change: Literal["changed", "added", "removed"]


@dataclass(frozen=True)
class Diff:
    """How two runs differ.

    Attributes:
        a: The first run's id.
        b: The second run's id.
        shared: How many events they share through a fork.
        parting: The first step that differs, or `None` if all are alike.
        differences: How they differ at the end. For each field of the state, this has the first place that differs.
        counts: For each field that differs at the end, how many of its items do.
    """

    a: str
    b: str
    shared: int
    parting: Parting | None
    differences: list[Difference]
    counts: dict[str, int]


class _RecordedStep(NamedTuple):
    step: models.Step
    before: dict[str, Tree]
    reshaped: bool  # something other than a step may have set the state
    calls: dict[str, tuple[str, Tree]]  # by key: the name, and the arguments with the outcome
    after: dict[str, Tree]


def diff(ledger: Ledger, a: str, b: str) -> Diff:
    """Compare the runs `a` and `b` of a `ledger`: where they first differ, and how they differ at the end.

    Steps are compared by their phase, the state, their calls' arguments and results, their measurements and the move
    that they make. Times, pauses, retries and crashes do not count, but a duration inside a result does.
    """
    one, other, records = ledger.get(a), ledger.get(b), Records(ledger)
    ours, theirs = _lineage(view_of(one)), _lineage(view_of(other))
    shared = max((min(ours[uid], theirs[uid]) for uid in ours.keys() & theirs.keys()), default=0)
    past = records.view(a, shared)
    pairs = zip_longest(_steps(records, one, deepcopy(past)), _steps(records, other, past))
    parting = next(filter(None, (_parting(*pair) for pair in pairs)), None)
    states = view_of(one).state, view_of(other).state
    changed = (name for name in states[0] | states[1] if not identical(states[0].get(name), states[1].get(name)))
    counts = {name: len(_items(one, other, [name])) for name in changed}
    return Diff(a, b, shared, parting, list(_at_the_end(one, other)), {name: n for name, n in counts.items() if n})


def diff_field(ledger: Ledger, a: str, b: str, field: str) -> list[Item]:
    """List every item of one field in which two runs' last states differ: a mapping's by key, a list's by place.

    Args:
        ledger: The ledger.
        a: One run's id.
        b: The other's.
        field: A field of the state, or a dotted path into one.
    """
    one, other = ledger.get(a), ledger.get(b)
    names = list({**one.state, **other.state})
    path = parts_of(field, names)
    if value_at(one.state, path) is ABSENT and value_at(other.state, path) is ABSENT:
        hint = near(path[0], names) or f" The fields are: {', '.join(names)}."
        raise BadInput(f"neither run's state has {field!r}.{hint * (path[0] not in names)}")
    return _items(one, other, path)


def _items(one: Run, other: Run, path: list[str]) -> list[Item]:
    values, place = (value_at(one.state, path), value_at(other.state, path)), f"state.{'.'.join(path)}"
    ours, theirs = (dict[Any, Any]() if value is ABSENT or value is None else items_of(value) for value in values)
    if ours is None or theirs is None or not (ours or theirs):
        return list(_item(place, None, *values))
    pairs = ((key, ours.get(key, ABSENT), theirs.get(key, ABSENT)) for key in {**ours, **theirs})
    return [item for key, *pair in pairs for item in _item(place + step_into(key), key, *pair)]


def _item(path: str, key: Any, a: Any, b: Any) -> Iterator[Item]:
    if a is ABSENT or b is ABSENT:
        yield Item(path, None, b, key, "added") if a is ABSENT else Item(path, a, None, key, "removed")
    elif difference(a, b):
        yield Item(path, a, b, key, "changed")


def _lineage(view: LoopState) -> dict[str, int]:
    return {parent.uid: parent.seq for parent in view.ancestors} | {view.uid: view.seq}


def _steps(records: Records, run: Run, view: LoopState) -> Iterator[_RecordedStep]:
    """The steps that follow `view`. A call that began before it is the same in both runs, so it needs no arguments."""
    reshaped = False
    arguments: dict[str, Tree] = {}
    before, made = view.state, view.open_step.calls
    for event in records.advance(run.id, view, run.seq):
        if isinstance(event, models.Step):
            calls = {
                key: (call.name, arguments.get(key, {}) | {"error": error, "result": call.result})
                for key, call in made.items()
                for error in [call.error and call.error.message]
                if call.status in ("ok", "failed")
            }
            yield _RecordedStep(event, before, reshaped, calls, view.state)
            arguments, reshaped = {}, False
        elif isinstance(event, models.CallEvent) and event.arguments is not None:
            arguments[event.key] = view.arguments.latest(event.name)
        reshaped |= lifecycle.KINDS[event.kind].redefines
        before, made = view.state, view.open_step.calls


def _parting(one: _RecordedStep | None, other: _RecordedStep | None) -> Parting | None:
    found = next(filter(None, _compared(one, other)), None)
    either = one or other
    if found is None or either is None:
        return None
    seqs = (each.step.seq if each else None for each in (one, other))
    return Parting(*found, either.step.iteration, either.step.phase, *seqs)


def _compared(one: _RecordedStep | None, other: _RecordedStep | None) -> Iterator[tuple[str, Any, Any] | None]:
    """In the order in which things happen in a step. Whole states are compared only where they may differ."""
    yield difference(one and one.step.phase, other and other.step.phase, "phase")
    if one is None or other is None:
        return
    if one.reshaped or other.reshaped:
        yield from _fields(one.before, other.before)
    yield from _calls(one.calls, other.calls)
    if not identical(one.step.changes, other.step.changes):
        yield from _fields(one.after, other.after)
    if one.step.observations or other.step.observations:
        yield difference(_observations(one.step), _observations(other.step), "observations")
    yield difference(one.step.finish, other.step.finish, "finish")
    yield difference(one.step.next, other.step.next, "next")


def _observations(step: models.Step) -> list[dict[str, Any]]:
    return [dict(seen) | {"candidate": decode(seen.candidate)} for seen in step.observations or ()]


def _calls(
    ours: dict[str, tuple[str, Tree]], theirs: dict[str, tuple[str, Tree]]
) -> Iterator[tuple[str, Any, Any] | None]:
    """Equal calls have equal keys, whatever the order of their arrival. The others are paired in order."""
    for key, (name, call) in ours.items():
        if key in theirs and not all(identical(call[part], theirs[key][1][part]) for part in ("error", "result")):
            yield difference(decode(call), decode(theirs[key][1]), f"call.{name}")
    only_ours = [call for key, call in ours.items() if key not in theirs]
    only_theirs = [call for key, call in theirs.items() if key not in ours]
    for (name, call), (other_name, other) in zip_longest(only_ours, only_theirs, fillvalue=(None, None)):
        yield difference(name, other_name, "call") or difference(decode(call), decode(other), f"call.{name}")


def _fields(ours: dict[str, Tree], theirs: dict[str, Tree]) -> Iterator[tuple[str, Any, Any]]:
    """For each field of the state, the first place where it differs."""
    for name in {**ours, **theirs}:
        one, other = ours.get(name), theirs.get(name)
        if not identical(one, other) and (found := difference({name: decode(one)}, {name: decode(other)}, "state")):
            yield found


def _at_the_end(one: Run, other: Run) -> Iterator[Difference]:
    ours, theirs = _final_figures(one), _final_figures(other)
    for path in {**ours, **theirs}:
        if ours.get(path) != theirs.get(path):
            yield Difference(path, ours.get(path), theirs.get(path))
    fronts = ([point.objectives for point in run.pareto.front] for run in (one, other))
    if found := difference(next(fronts), next(fronts), "pareto.front"):
        yield Difference(*found)
    yield from (Difference(*found) for found in _fields(view_of(one).state, view_of(other).state))


def _final_figures(run: Run) -> dict[str, Any]:
    best = run.best
    figures = {
        "loop": run.loop,
        "version": run.version,
        "code": view_of(run).definition.code,
        "seed": run.seed,
        "status": run.status,
        "reason": run.reason,
        "iterations": run.iterations,
        "best.score": best and best.score,
        "best.iteration": best and best.iteration,
        "spent.usd": run.spent.usd,
        "spent.tokens": run.spent.tokens,
        "inherited.usd": run.inherited.usd,
        "inherited.tokens": run.inherited.tokens,
        "stall": run.stall,
    }
    for rule in run.stop:
        name = f"stop.{rule.kind}" + (step_into(rule.name) if rule.name else "")
        limit = rule.limit / 1e9 if rule.kind in ("budget", "account") and rule.limit else rule.limit
        figures |= {name: limit, f"{name}.tokens": rule.tokens, f"{name}.min_delta": rule.min_delta or None}
        figures[f"{name}.per"] = rule.per
    return figures
