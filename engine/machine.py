"""The machine that decides the order of a run's events. Each event after the first fires one of its triggers.

Its states are the loop's phases, a state such as `(paused)` for each way to halt, and `(end REASON)` for each end,
which nothing leaves. Its moves come from the loop's phase table and from the table in `events/lifecycle.py`:

    trigger          from                                  to
    goto:PHASE       a phase that lists it                 that phase
    finish:END       any phase, for the loop's own ends    the first phase, from which the run must end
    resume:PHASE     a halt, or that phase after a crash   that phase
    end:REASON       any phase; `cancelled` also a halt    (end REASON)
    close            any phase                             the closing phase, if the loop has one
    any other        its row's `during`                    its row's `status`

Runs of one loop share a `transitions.Machine`, and each has a `RunMachine` as the model whose state it moves.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, get_args

from transitions import EventData, Machine, MachineError, Transition

from ..events.errors import LedgerError
from ..events.lifecycle import HALTED, KINDS, Status
from ..events.models import Closing, Event, Finished, Resumed, Step
from ..projections import LoopState
from ..projections.endings import CANCELLED

_PhaseTable = tuple[tuple[str, tuple[str, ...]], ...]
_Move = tuple[str, list[str], str | None]  # a trigger, its sources, and its destination unless it stays

_HALTS = [f"({status})" for status in get_args(Status) if status in HALTED]


class IllegalMove(LedgerError):
    """The machine has no such move from where the run stands."""


class _Transition(Transition):
    """A move with no conditions or callbacks. Looking for those takes most of a trigger's time."""

    def execute(self, event_data: EventData) -> bool:
        model: Any = event_data.model
        model.state = self.dest or self.source
        return True


class _Machine(Machine):
    transition_cls = _Transition

    def callbacks(self, funcs: Any, event_data: EventData) -> None:
        """There are none."""


class RunMachine:
    """One run's place in its machine. Set it from the fold, and again after an event that redefines the run."""

    def __init__(self, view: LoopState) -> None:
        self._machine = machine_of(view)
        self._triggers: dict[str, Any] = self._machine.events
        self._first_phase = self._machine.initial
        self.state = state_of(view)

    def fire(self, view: LoopState, event: Event) -> None:
        """Make the move that this event is, or refuse it and stay. `view` is the fold of the events before it."""
        source, trigger = self.state, _trigger(event)
        try:
            self._triggers[trigger].trigger(self)
            if event.also:
                self._triggers[KINDS[event.also].trigger].trigger(self)
        except (KeyError, MachineError):
            raise IllegalMove(f"the machine of run {view.id!r} has no move {trigger!r} from {source!r}") from None
        in_place = event.phase == view.phase and event.iteration == iteration_of(view, event.kind)
        if type(event) is Step:
            in_place = in_place and event.next == self.state and event.closes == (self.state == self._first_phase)
        if not in_place:
            self.state = source
            raise IllegalMove(
                f"run {view.id!r} is at {source!r} in iteration {view.iterations + 1}, and this event is not"
            )


def state_of(view: LoopState) -> str:
    """The machine's name for where a run stands."""
    if view.status == "running":
        return view.phase
    return f"(end {view.reason})" if view.status == "finished" else f"({view.status})"


def iteration_of(view: LoopState, kind: str) -> int:
    """The iteration to which a run's next event belongs. An end between two iterations is part of the earlier."""
    between = kind == "finished" and view.closed_at is not None and not (view.open_step.calls or view.ending)
    return view.iterations if between else view.iterations + 1


def _trigger(event: Event) -> str:
    name = KINDS[event.kind].trigger
    if type(event) is Step:
        return f"finish:{event.finish}" if event.finish else f"{name}:{event.next}"
    if type(event) is Finished:
        return f"{name}:{event.reason}"
    return f"{name}:{event.phase}" if type(event) is Resumed else name


def machine_of(view: LoopState) -> Machine:
    table = tuple((phase, tuple(following)) for phase, following in view.definition.phases.items())
    rule_ends = (*(str(rule.reason) for rule in view.rules), *(view.ending or ())[:1])
    closing = view.definition.closing
    return _machine(table, tuple(view.definition.ends), rule_ends, closing.name if closing else None)


@lru_cache(maxsize=256)
def _machine(table: _PhaseTable, own_ends: tuple[str, ...], rule_ends: tuple[str, ...], closing: str | None) -> Machine:
    phases = [phase for phase, _ in table]
    ends = list(dict.fromkeys([*own_ends, *rule_ends, CANCELLED]))
    moves: list[Any] = [list(move) for move in _moves(table, own_ends, ends, closing)]
    states = [*phases, *filter(None, [closing]), *_HALTS, *(f"(end {end})" for end in ends)]
    return _Machine(model=None, states=states, transitions=moves, initial=phases[0], auto_transitions=False)


def _moves(table: _PhaseTable, own_ends: tuple[str, ...], ends: list[str], closing: str | None) -> Iterator[_Move]:
    cycle = [phase for phase, _ in table]
    if closing:
        table = (*table, (closing, (closing,)))
    phases = [phase for phase, _ in table]
    groups = {"running": phases, "unfinished": phases + _HALTS}
    for trigger, kind in {kind.trigger: kind for kind in KINDS.values()}.items():
        sources = groups[kind.during]
        if kind.model is Step:
            yield from ((f"{trigger}:{name}", [phase], name) for phase, following in table for name in following)
            yield from ((f"finish:{end}", cycle, phases[0]) for end in own_ends)
        elif kind.model is Closing:
            yield from [(trigger, cycle, closing)] if closing else []
        elif kind.model is Resumed:
            yield from ((f"{trigger}:{phase}", [phase, *_HALTS], phase) for phase in phases)
        elif kind.model is Finished:
            for end in ends:
                yield f"{trigger}:{end}", groups["unfinished"] if end == CANCELLED else sources, f"(end {end})"
        elif trigger not in ("start", "erase"):  # which make and remove the machine, and are no moves of it
            yield trigger, sources, kind.status and f"({kind.status})"
