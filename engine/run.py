"""A run as its users see it."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic

from typing_extensions import TypeVar

from ..events.errors import ValueRefused
from ..events.lifecycle import Status
from ..events.models import Event, Failure, Parent, Rule
from ..events.times import time_of
from ..events.values.state import Trees
from ..events.values.tree import decode
from ..projections import History, LoopState, Measurement, Pareto, Spend
from ..projections.fields import trees_of
from ..projections.open_step import OpenStep
from .questions import Question, open_questions
from .store import RunStore

S = TypeVar("S", default=Any)


@dataclass(frozen=True)
class Best(Generic[S]):
    """A run's best measurement.

    Attributes:
        score: Its score.
        iteration: The iteration that measured it.
        candidate: The `candidate` that was given to `ctx.observe`, if any.
    """

    score: float
    iteration: int
    candidate: Any
    _load: Callable[[], S] = field(repr=False, compare=False)

    @cached_property
    def state(self) -> S:
        """The state after the phase that measured it."""
        return self._load()


class _History(History):
    def __init__(self) -> None:
        super().__init__()
        self.seq, self.lock = 0, threading.Lock()

    def apply(self, event: Event) -> None:
        super().apply(event)
        self.seq = event.seq


class Run(Generic[S]):
    """A run as it stood at one event. It does not change as the run goes on: read it again with `Ledger.get`."""

    def __init__(
        self, view: LoopState, store: RunStore, typed: Callable[[Trees], S] = decode, status: Status | None = None
    ) -> None:
        """`status` is given where the events alone do not show it."""
        self._view, self._store, self._typed = view, store, typed
        self._status: Status | None = status
        self._history = _History()
        self._live: LoopState | None = None  # the fold that this was copied from
        self._pareto_size = len(view.pareto.entries), view.pareto.iterations
        self._state: tuple[Trees, S] | None = None

    def __repr__(self) -> str:
        return f"<Run {self.id!r} of {self.loop!r}: {self.reason or self.status}, {self.iterations} iterations>"

    @property
    def id(self) -> str:
        """Its id."""
        return self._view.id

    @property
    def loop(self) -> str:
        """The name of its loop."""
        return self._view.definition.name

    @property
    def version(self) -> int:
        """The version of the loop that last worked on it."""
        return self._view.definition.version

    @property
    def status(self) -> Status:
        """`running`, `paused`, `ready`, `waiting`, `sleeping`, `interrupted`, `failed` or `finished`.

        `ready` is for a worker to take, `interrupted` means that its process died, and `failed` that a phase raised.
        All but `finished` can be resumed.
        """
        return self._status or self._view.status

    @property
    def reason(self) -> str | None:
        """Why it ended, such as `target_met`. `None` until it has finished."""
        return self._view.reason

    @property
    def explanation(self) -> str | None:
        """Why it ended, in a sentence with the figures."""
        return self._view.explanation

    @property
    def phase(self) -> str:
        """The phase that it is in, or will begin next."""
        return self._view.phase

    @property
    def iterations(self) -> int:
        """How many iterations are complete."""
        return self._view.iterations

    @property
    def state(self) -> S:
        """Its state: the loop's model if the loop was given, and otherwise plain data."""
        if self._state is None or self._state[0] is not self._view.fields:
            self._state = self._view.fields, self._typed(self._view.state)
        return self._state[1]

    @property
    def best(self) -> Best[S] | None:
        """Its best measurement, or `None` if it has no score."""
        best, fields = self._view.stall.best, self._view.best_fields
        if best is None:
            return None

        def state() -> Any:
            found = fields and trees_of(fields)
            if found is None:
                with self._store.reopened() as store:
                    found = store.load(self.id, best.seq).state
            with suppress(ValueRefused):  # it may be older than the model
                return self._typed(found)
            return decode(found)

        return Best(best.score, best.iteration, decode(best.candidate), state)

    @property
    def spent(self) -> Spend:
        """All that it has spent, including what a fork inherited, its children, and the reserves of open calls."""
        if not self._view.spending.children:
            return self._view.spending.total
        with self._store.reopened() as store:
            return _with_children(store, self._view)

    @property
    def unknown_costs(self) -> int:
        """How many attempts are not in `spent`, since they had no reserve and reported no cost."""
        return self._view.spending.unknown

    @property
    def unused(self) -> Spend:
        """What was paid for results that changed code then no longer asked for."""
        return Spend.exactly(self._view.spending.unused, 0)

    @property
    def inherited(self) -> Spend:
        """The part of `spent` that a fork's parent paid."""
        return self._view.spending.inherited

    @property
    def paid(self) -> Spend:
        """What its own calls cost: `spent` without what it inherited or its children spent. This adds up over runs."""
        return self._view.spending.own

    @property
    def pareto(self) -> Pareto:
        """The Pareto front of its objectives, now and after each iteration."""
        if live := self._live:  # too large to copy at each step
            with self._store.reopened() as store:
                unchanged = (len(live.pareto.entries), live.pareto.iterations) == self._pareto_size
                self._view.pareto = live.pareto.copied() if unchanged else store.load(self.id, self.seq).pareto
            self._live = None
        return self._view.pareto

    @property
    def stall(self) -> int:
        """The scored iterations in a row without progress, as the run's patience counts them."""
        return self._view.stall.count(next((r.min_delta for r in self._view.rules if r.kind == "patience"), None))

    @property
    def history(self) -> Sequence[Measurement]:
        """Every measurement. It is read from the log when first asked for."""
        history = self._history
        with history.lock, self._store.reopened() as store:
            for event in store.events(self.id, history.seq, self.seq):
                history.apply(event)
        return tuple(history.measurements[: bisect_right(history.measurements, self.seq, key=lambda each: each.seq)])

    @cached_property
    def _questions(self) -> list[Question]:
        view = self._view
        needs_log = view.spending.children or (view.questions and (self._status or view.status == "running"))
        with self._store.reopened() if needs_log else nullcontext(self._store) as store:
            found = open_questions(store, view, check_inbox=self._status is not None)
        listed = [
            Question(id, wait.text, decode(wait.schema), decode(wait.data), _time(wait.expires), asker.id)
            for id, asker, wait in found
        ]
        return [each for each in listed if not (self._status and each.expires and each.expires <= datetime.now(UTC))]

    @property
    def questions(self) -> list[Question]:
        """Every open question, its children's too, oldest first."""
        return list(self._questions)

    @property
    def question(self) -> Question | None:
        """The oldest of `questions`."""
        return next(iter(self._questions), None)

    @property
    def wake_at(self) -> datetime | None:
        """When a run that sleeps or waits will be ready, if nothing comes sooner."""
        return _time(self._view.wake_at)

    @property
    def unread(self) -> int:
        """How many messages have been sent to it that it has not received. They are counted when this is asked for."""
        with self._store.reopened() as store:
            return store.log.inbox.count(self.id) + len(self._view.open_step.returned)

    @property
    def children(self) -> list[str]:
        """The ids of the runs that it has begun with `ctx.child`."""
        return list(self._view.children)

    @property
    def caller(self) -> str | None:
        """For a child, the id of the run that began it."""
        return self._view.caller[-1] if self._view.caller else None

    @property
    def error(self) -> Failure | None:
        """What a failed run's phase raised: `type`, `message` and `traceback`."""
        return self._view.error

    @property
    def seq(self) -> int:
        """The number of its last event."""
        return self._view.seq

    @property
    def head(self) -> str:
        """The hash of its last event, which stands for its whole history."""
        return self._view.head.hex()

    @property
    def started(self) -> datetime:
        """When it began, in UTC."""
        return time_of(self._view.began)

    @property
    def seconds(self) -> float:
        """How long runners have worked on it."""
        return self._view.active / 1e6

    @property
    def stop(self) -> list[Rule]:
        """The stop rules in force."""
        return list(self._view.rules)

    @property
    def seed(self) -> int:
        """The seed of its `ctx.random`."""
        return self._view.seed

    @property
    def tags(self) -> dict[str, str]:
        """Its labels."""
        return dict(self._view.tags)

    @property
    def bank(self) -> str:
        """The name of the bank that it remembers in."""
        return self._view.bank

    @property
    def parent(self) -> Parent | None:
        """Where a fork began: `run_id`, `uid`, `seq` and `hash`."""
        return self._view.ancestors[-1] if self._view.ancestors else None

    @property
    def replaced(self) -> list[int]:
        """The seqs of the calls in its history whose results were given with `fork(results=)`."""
        return list(self._view.replaced)

    @property
    def source(self) -> str | None:
        """Where its loop's code is: `file.py:name`, `module:name`, or the name of a ready-made loop."""
        return self._view.definition.source

    @property
    def config(self) -> Any:
        """The settings that its loop recorded with `Loop(config=)`."""
        return decode(self._view.definition.config)


def _with_children(store: RunStore, view: LoopState) -> Spend:
    """An unfinished child counts with what it has spent, not with the budget that is set aside for it."""
    return sum(unsettled(store, view).values(), view.spending.charged)


def unsettled(store: RunStore, view: LoopState) -> dict[int, Spend]:
    """What each unfinished child has spent that its caller is not yet charged, by the seq of the event that runs it."""
    step, found = view.open_step, dict[int, Spend]()
    for key in view.spending.children:
        if store.exists((child := step.children[key]).id):
            spent = _with_children(store, store.load(child.id))
            found[step.calls[key].seq] = spent - Spend.exactly(child.nanos, child.tokens)
    return found


def _time(micros: int | None) -> datetime | None:
    return None if micros is None else time_of(micros)


def frozen(run: Run[S]) -> Run[S]:
    """A run as it is between two steps, which stays so while its runner goes on."""
    live, still = view_of(run), copy(run)
    view = copy(live)
    view.stall = replace(live.stall, counters=dict(live.stall.counters))
    view.spending = replace(live.spending, reserves={}, children=[])
    view.open_step = OpenStep(returned=list(live.open_step.returned))
    vars(still).update(
        _view=view, _live=live, _state=None, _pareto_size=(len(live.pareto.entries), live.pareto.iterations)
    )
    return still


def view_of(run: Run[Any]) -> LoopState:
    """For loopledger's own tools."""
    return run._view  # pyright: ignore[reportPrivateUsage]


def live_view_of(run: Run[Any]) -> LoopState:
    """Of a `Run` that `on_step` was given: the runner's own fold, which moves on."""
    return run._live or run._view  # pyright: ignore[reportPrivateUsage]
