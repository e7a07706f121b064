"""The one statement of legal order. Every event after a run's first is a trigger of this machine.

    trigger          from                                  to
    goto:PHASE       a phase that lists it                 that phase
    finish:END       any phase, for the loop's own ends    the first phase, from which the run must end
    call             any phase                             stays
    ask              any phase                             (waiting)
    answer           (waiting)                             (paused)
    pause            any phase                             (paused)
    fail             any phase                             (failed)
    resume:PHASE     a halt, or that phase after a crash   that phase
    revise           anything but an end                   stays
    fork             anything but an end                   (paused)
    end:REASON       any phase; `cancelled` also a halt    (end REASON), which nothing leaves

The machine holds no state of its own, since `LoopState` says where a run stands, so runs and threads share it.
"""

from functools import lru_cache
from typing import Any

from transitions import Machine

from ..events.errors import LedgerError
from ..events.models import Event, Finished, Step
from ..projections import LoopState

CANCELLED = "cancelled"
RESHAPING = ("started", "forked", "revised")  # the kinds of event after which a run may have another machine

_HALTS = ["(paused)", "(waiting)", "(failed)"]
_TRIGGERS = {
    "call_started": "call",
    "call_finished": "call",
    "asked": "ask",
    "answered": "answer",
    "paused": "pause",
    "failed": "fail",
    "revised": "revise",
    "forked": "fork",
}


class IllegalMove(LedgerError):
    """The machine has no such move from where the run stands."""


def machine_of(view: LoopState) -> Machine:
    phases = tuple((phase, tuple(following)) for phase, following in view.definition.phases.items())
    return _machine(phases, tuple(view.definition.ends), tuple(str(rule.reason) for rule in view.rules))


@lru_cache(maxsize=256)
def _machine(table: tuple[tuple[str, tuple[str, ...]], ...], own: tuple[str, ...], limits: tuple[str, ...]) -> Machine:
    phases = [phase for phase, _ in table]
    alive = phases + _HALTS
    ends = list(dict.fromkeys([*own, *limits, CANCELLED]))
    moves: list[Any] = [
        *([f"goto:{name}", phase, name] for phase, following in table for name in following),
        *([f"finish:{end}", phases, phases[0]] for end in own),
        ["call", phases, None],
        ["ask", phases, "(waiting)"],
        ["answer", "(waiting)", "(paused)"],
        ["pause", phases, "(paused)"],
        ["fail", phases, "(failed)"],
        *([f"resume:{phase}", [phase, *_HALTS], phase] for phase in phases),
        ["revise", alive, None],
        ["fork", alive, "(paused)"],
        *([f"end:{end}", alive if end == CANCELLED else phases, f"(end {end})"] for end in ends),
    ]
    states = alive + [f"(end {end})" for end in ends]
    return Machine(model=None, states=states, transitions=moves, initial=phases[0], auto_transitions=False)


def iteration_of(view: LoopState, kind: str) -> int:
    """The iteration to which a run's next event belongs. An end between two iterations is part of the earlier."""
    between = kind == "finished" and view.closed_at is not None and not view.open_step.calls
    return view.iterations if between else view.iterations + 1


def check_move(machine: Machine, view: LoopState, event: Event) -> None:
    """Refuse an event that is no legal move from where the run stands."""
    status = view.status
    position = view.phase if status == "running" else f"(end {view.reason})" if status == "finished" else f"({status})"
    if type(event) is Step:
        trigger = f"finish:{event.finish}" if event.finish else f"goto:{event.next}"
    elif type(event) is Finished:
        trigger = f"end:{event.reason}"
    else:
        trigger = f"resume:{event.phase}" if event.kind == "resumed" else _TRIGGERS.get(event.kind, event.kind)
    moves = machine.events[trigger].transitions.get(position) if trigger in machine.events else None
    if not moves:
        raise IllegalMove(f"the machine of run {view.id!r} has no move {trigger!r} from {position!r}")
    in_place = event.phase == view.phase and event.iteration == iteration_of(view, event.kind)
    if type(event) is Step:
        in_place = in_place and event.next == moves[0].dest and event.closes == (event.next == machine.initial)
    if not in_place:
        raise IllegalMove(
            f"run {view.id!r} is at {position!r} in iteration {view.iterations + 1}, and this event is not"
        )
