"""Hands results to concurrent branches one at a time, and after a resume in the order that is on record.

Each call or wait that a branch awaits has a ticket. The record has a mark for when it was asked, dropped (cancelled by
the phase) or handed over, and for each of the phase's timers that fired. Between two handovers the branches run until
they stand still, so the same marks lead to the same interleaving. Once the marks run out, whatever is due first is
next.

The clock here runs ahead of the real one by all the recorded time that a resume has skipped.
"""

import asyncio
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Literal, NamedTuple, get_args

from ...events.models import KEPT, TIMER, Mark
from .settling import settling_of
from .timers import Timer

_HORIZON = 5.0  # seconds since the last call or wait, within which a timer's branch counts as able to move
_PATIENCE = {"ask": 10.0, "drop": 2.0, "hand": 2.0}  # seconds beyond the recorded time, for the phase to reach a mark
_BRIEF_PATIENCE = 0.1  # where there is reason to think that it never will
_REPLAY_PATIENCE = 2.0


_State = Literal["held", "running", "parked", "ready", "handed", "dropped"]
_NONE_OPEN = dict.fromkeys(get_args(_State), 0)


@dataclass(eq=False, slots=True)
class Ticket:
    key: str
    asked: float
    hand_over: Callable[[], object]
    start: Callable[["Ticket"], object] = bool
    state: _State = "held"
    due: float = math.inf
    rank: int = 0
    timer: Timer | None = None


class Record(NamedTuple):
    marks: Sequence[Mark] = ()
    outdated: bool = False  # the code or its inputs have changed since
    keeps_time: bool = True  # timers go on from where they stood. After a failure they start afresh
    replaying: bool = False


_Queue = list[tuple[float, int, int, Ticket]]


class Sequencer:
    def __init__(
        self,
        record: Record,
        note: Callable[[Mark], None],
        on_idle: Callable[[], None],
        keep_timer: Callable[[str, float, Timer], None],
    ) -> None:
        """`note` is given each mark that is new. `on_idle` is called when only parked tickets are left. Before that,
        `keep_timer` is given each long timer, with a key and the seconds that it has left, to await as a sleep.
        """
        self.loop = asyncio.get_running_loop()
        self.frozen = False
        self._record, self._note, self._on_idle, self._keep_timer = record, note, on_idle, keep_timer
        self._cursor = 0
        self._expected = {mark[:2] for mark in record.marks}
        self._happened: dict[tuple[str, str], Mark] = {}
        self._diverged = self._surprised = False
        self._open: dict[str, Ticket] = {}
        self._states = _NONE_OPEN.copy()  # of the open tickets that are no timers
        self._results: _Queue = []
        self._timers: _Queue = []
        self._timer_names: dict[str, int] = {}
        self._numbers = itertools.count()
        self._skipped = 0.0
        self._recorded_until = -math.inf  # the last result on record is due then, so that time has passed once
        self._last_mark = self.now()
        self._settling = settling_of(self.loop)
        self._stuck_since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return self.loop.time() + self._skipped

    @property
    def has_followed_record(self) -> bool:
        return all(mark[:2] in self._happened for mark in self._record.marks[self._cursor :])

    def expects(self, key: str) -> bool:
        """Whether the record has the phase asking for this before it is handed anything else."""
        for kind, marked, _ in itertools.islice(self._record.marks, self._cursor, None):
            if kind == "hand" or marked == key:
                return marked == key
        return False

    def first_timer_between(self, start: float, end: float) -> float | None:
        """When the first of the phase's timers in that time is due."""
        if not (first := _first(self._timers)) or first.due > end:
            return None
        return min(
            (due for due, *_, each in self._timers if each.state == "ready" and start < due <= end), default=None
        )

    # What the branches do

    def ask(self, key: str, hand_over: Callable[[], object], start: Callable[[Ticket], object]) -> Ticket:
        """`start` begins the work, unless the phase gave it up before, and so is about to again."""
        ticket = self._open[key] = Ticket(key, self.now(), hand_over, start)
        self._states["held"] += 1
        self._surprised |= ("ask", key) not in self._expected
        self._mark("ask", key, ticket.asked - self._last_mark)
        if ("drop", key) not in self._expected:
            self._begin(ticket)
        return ticket

    def drop(self, ticket: Ticket) -> bool:
        """False if it was not the phase that gave it up, but a halt."""
        if self.frozen or ticket.key not in self._open:
            return False
        self._close(ticket, "dropped")
        self._mark("drop", ticket.key, self.now() - ticket.asked)
        return True

    def keeps_timers_of(self, loop: asyncio.AbstractEventLoop) -> bool:
        return loop is self.loop and not self.frozen

    def add_timer(self, timer: Timer) -> None:
        self._timer_names[timer.name] = self._timer_names.get(timer.name, 0) + 1
        key = f"{TIMER}{timer.name}.{self._timer_names[timer.name]}"
        due = timer.when() + self._skipped
        ticket = self._open[key] = Ticket(key, self.now(), lambda: timer.fire(self.loop), bool, "ready", due, 0, timer)
        timer.on_cancel = lambda: self._cancel_timer(ticket)
        self._enqueue(ticket)
        self.stir()

    def _cancel_timer(self, ticket: Ticket) -> None:
        if self._open.pop(ticket.key, None):
            ticket.state = "dropped"
            self.stir()

    # What the work does

    def set_parked(self, ticket: Ticket, parked: bool) -> None:
        if ticket.state in ("running", "parked"):
            self._set(ticket, "parked" if parked else "running")
            self.stir()

    def finish(self, ticket: Ticket, took: float | None, seq: int) -> None:
        """A recorded result is due when it `took` that long. One with a `seq` has come from outside, in that order."""
        if ticket.state != "running":
            return
        self._set(ticket, "ready")
        ticket.due, ticket.rank = -math.inf if seq else self.now() if took is None else ticket.asked + took, seq
        if took is not None:
            self._recorded_until = max(self._recorded_until, ticket.due)
        self._enqueue(ticket)
        self.stir(anew=bool(seq))

    def freeze(self, *, completed: bool = False) -> list[Ticket]:
        """Nothing more is marked or handed over. Gives the tickets that are left."""
        if completed and not self.frozen and not self.has_followed_record:
            self._diverge()
        self.frozen = True
        self._settling.forget(self._look)
        self._set_alarm(None)
        left, self._open = self._open.values(), {}
        for ticket in left:
            if ticket.timer:
                ticket.timer.give_back(self.loop)
        return [ticket for ticket in left if not ticket.timer]

    # Handing over

    def stir(self, *, anew: bool = True) -> None:
        """Look again, once the branches stand still."""
        if not self.frozen:
            self._settling.after_settling(self._look) if anew else self._settling.soon(self._look)

    def _look(self) -> None:
        self._set_alarm(None)
        if not self.frozen and not self._follow_record():
            self._go_on()

    def _follow_record(self) -> bool:
        """False once the record has run out."""
        marks = self._record.marks
        while self._cursor < len(marks):
            kind, key, micros = marks[self._cursor]
            ticket = self._open.get(key)
            if (kind, key) in self._happened:
                self._cursor += 1
            elif kind == "ask" and key.endswith(KEPT) and (timer := self._open.get(key.removesuffix(KEPT))):
                self._keep(timer)
                return True
            elif kind == "hand" and ticket and not self._is_another_timer(ticket, micros):
                if ticket.state == "ready":
                    self._hand_over_at(ticket, ticket.asked + micros / 1e6, skip=True)
                elif not self._states["running"]:
                    self._on_idle()
                return True
            elif (
                (kind == "hand" and ticket) or ("drop", key) in self._happened or self._is_out_of_patience(kind, micros)
            ):
                self._pass_over(kind, key)
            else:
                return True
        return False

    def _is_another_timer(self, ticket: Ticket, micros: int) -> bool:
        changed = ticket.timer and self._record.outdated
        return bool(changed) and not math.isclose(ticket.due - ticket.asked, micros / 1e6, rel_tol=0.1, abs_tol=0.01)

    def _is_out_of_patience(self, kind: str, micros: int) -> bool:
        """The phase has not reached the next mark. It may be waiting for something of the host's, or a new timer."""
        timer, now = _first(self._timers), self.now()
        if timer and (timer.due <= now or (self._record.replaying and timer.timer and timer.timer.is_sleep)):
            self._diverge()
            self._hand_over(timer)
            return False
        limit = math.inf
        if len(self._open) - self._states["running"] > bool(timer):  # something is held up behind the mark
            self._stuck_since = now if self._stuck_since is None else self._stuck_since
            patience = _REPLAY_PATIENCE if self._record.replaying else _PATIENCE[kind] + micros / 1e6
            doubtful = self._diverged or self._surprised or self._record.outdated
            limit = self._stuck_since + (_BRIEF_PATIENCE if doubtful else patience)
        if limit > now:
            self._set_alarm(min(limit, timer.due if timer else math.inf))
        return limit <= now

    def _pass_over(self, kind: str, key: str) -> None:
        self._diverge()
        self._cursor += 1
        self._expected.discard((kind, key))
        if (ticket := self._open.get(key)) and ticket.state == "held" and kind == "drop":
            self._begin(ticket)
        elif ticket and ticket.state == "ready":
            self._enqueue(ticket)

    def _diverge(self) -> None:
        """The record is replaced by what has really happened."""
        if not self._diverged:
            self._diverged = True
            for mark in [_RESET, *self._happened.values()]:
                self._note(mark)

    def _go_on(self) -> None:
        result, timer = _first(self._results), _first(self._timers)
        first = timer if not result or (timer and timer.due < result.due) else result
        idle = self._states["parked"] and not (result or self._states["running"])
        if self._record.replaying and not result:
            if timer and timer.timer and (idle or timer.timer.is_sleep):
                self._hand_over_at(timer, timer.due, skip=True)
            elif idle and self.now() >= self._last_mark + _REPLAY_PATIENCE:
                self._on_idle()
            elif idle or timer:
                self._set_alarm(self._last_mark + _REPLAY_PATIENCE if idle or not timer else timer.due)
            if not (timer and timer.state == "ready" and timer.due <= self.now()):
                return
        if idle and not (timer and timer.due <= self._last_mark + _HORIZON):
            if long := next(filter(_is_long, self._open.values()), None):
                self._keep(long)
            else:
                self._on_idle()
        elif first:
            self._hand_over_at(first, first.due, skip=first.due <= self._recorded_until)

    def _keep(self, ticket: Ticket) -> None:
        assert ticket.timer
        self._close(ticket, "dropped")
        self._keep_timer(ticket.key + KEPT, max(0, ticket.due - self.now()), ticket.timer)

    def _hand_over_at(self, ticket: Ticket, due: float, *, skip: bool) -> None:
        """Time that has passed once is skipped, unless a call is being made again, which has to keep its place."""
        early = due - self.now()
        if early > 1e-6:
            if not skip or (self._states["running"] and not self._record.replaying):
                self._set_alarm(due)
                return
            self._skipped += early * self._record.keeps_time
        self._hand_over(ticket)

    def _hand_over(self, ticket: Ticket) -> None:
        self._close(ticket, "handed")
        self._mark("hand", ticket.key, (ticket.due if ticket.timer else self.now()) - ticket.asked)
        ticket.hand_over()

    def _mark(self, kind: Literal["ask", "drop", "hand"], key: str, seconds: float) -> None:
        mark = self._happened[kind, key] = kind, key, max(0, round(seconds * 1e6))
        if self._diverged or (kind, key) not in self._expected:
            self._note(mark)
        if not key.startswith(TIMER):
            self._last_mark = self.now()
        self._stuck_since = None
        self.stir()

    def _begin(self, ticket: Ticket) -> None:
        self._set(ticket, "running")
        start, ticket.start = ticket.start, bool  # or the two would be a cycle, for the garbage collector to find
        start(ticket)

    def _enqueue(self, ticket: Ticket) -> None:
        if ("hand", ticket.key) not in self._expected:
            heappush(
                self._timers if ticket.timer else self._results, (ticket.due, ticket.rank, next(self._numbers), ticket)
            )

    def _set(self, ticket: Ticket, state: _State) -> None:
        if not ticket.timer:
            self._states[ticket.state] -= 1
            self._states[state] += 1
        ticket.state = state

    def _close(self, ticket: Ticket, state: Literal["handed", "dropped"]) -> None:
        del self._open[ticket.key]
        self._set(ticket, state)

    def _set_alarm(self, due: float | None) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None
        if due is not None and due < math.inf:
            self._alarm = self.loop.call_at(due - self._skipped, lambda: self.stir(anew=False))


_RESET: Mark = ("reset", "", 0)


def _is_long(ticket: Ticket) -> bool:
    """A sleep that a function makes again and again is left out, or a heartbeat would wake the run for ever."""
    timer = ticket.timer
    return bool(timer and ticket.due - ticket.asked > _HORIZON and (not timer.is_sleep or ticket.key.endswith(".1")))


def _first(queue: _Queue) -> Ticket | None:
    while queue and queue[0][3].state != "ready":
        heappop(queue)
    return queue[0][3] if queue else None
