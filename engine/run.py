"""A run as its users see it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Generic

from typing_extensions import TypeVar

from ..events.errors import ValueRefused
from ..events.lifecycle import Status
from ..events.models import Failure, Parent, Rule
from ..events.values.state import Trees
from ..events.values.tree import decode
from ..projections import History, LoopState, Measurement, Pareto, Spend
from .store import RunStore

S = TypeVar("S", default=Any)


@dataclass(frozen=True)
class Best(Generic[S]):
    score: float
    iteration: int
    candidate: Any
    _load: Callable[[], S] = field(repr=False, compare=False)

    @cached_property
    def state(self) -> S:
        """The state after the phase that measured it."""
        return self._load()


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    schema: dict[str, Any]


class Run(Generic[S]):
    """A run at one event. Its state is a model where the loop was at hand, and else plain data."""

    def __init__(
        self, view: LoopState, store: RunStore, typed: Callable[[Trees], S] = decode, held: bool = True
    ) -> None:
        self._view, self._store, self._typed, self._held = view, store, typed, held
        self._history, self._history_seq = History(), 0
        self._state: tuple[Trees, S] | None = None

    def __repr__(self) -> str:
        return f"<Run {self.id!r} of {self.loop!r}: {self.reason or self.status}, {self.iterations} iterations>"

    @property
    def id(self) -> str:
        return self._view.id

    @property
    def loop(self) -> str:
        return self._view.definition.name

    @property
    def version(self) -> int:
        """The version of the loop that last worked on it."""
        return self._view.definition.version

    @property
    def status(self) -> Status:
        return "interrupted" if self._view.status == "running" and not self._held else self._view.status

    @property
    def reason(self) -> str | None:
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
        """How many are complete."""
        return self._view.iterations

    @property
    def state(self) -> S:
        if self._state is None or self._state[0] is not self._view.state:
            self._state = self._view.state, self._typed(self._view.state)
        return self._state[1]

    @property
    def best(self) -> Best[S] | None:
        best, trees = self._view.stall.best, self._view.best_state
        if best is None:
            return None

        def state() -> Any:
            found = trees
            if found is None:
                with self._store.reopened() as store:
                    found = store.load(self.id, best.seq).state
            with suppress(ValueRefused):  # it may be older than the model
                return self._typed(found)
            return decode(found)

        return Best(best.score, best.iteration, decode(best.candidate), state)

    @property
    def spent(self) -> Spend:
        """With what a fork inherited, and the reserves of calls that have not reported back."""
        return self._view.spending.total

    @property
    def unknown_costs(self) -> int:
        """How many attempts are not in `spent`, since they had no reserve and reported no cost."""
        return self._view.spending.unknown

    @property
    def inherited(self) -> Spend:
        return self._view.spending.inherited

    @property
    def pareto(self) -> Pareto:
        return self._view.pareto

    @property
    def stall(self) -> int:
        """The scored iterations in a row without progress, as the run's patience counts them."""
        return self._view.stall.count(next((r.min_delta for r in self._view.rules if r.kind == "patience"), None))

    @property
    def history(self) -> Sequence[Measurement]:
        """Every measurement. It is read from the log when first asked for."""
        with self._store.reopened() as store:
            for event in store.events(self.id, self._history_seq, self.seq):
                self._history.apply(event)
                self._history_seq = event.seq
        return tuple(self._history.measurements)

    @property
    def question(self) -> Question | None:
        asked = self._view.question
        return Question(asked.question, asked.text, decode(asked.answer_schema)) if asked else None

    @property
    def error(self) -> Failure | None:
        """What a failed run's phase raised: `type`, `message` and `traceback`."""
        return self._view.error

    @property
    def seq(self) -> int:
        return self._view.seq

    @property
    def head(self) -> str:
        """The hash of its last event, which stands for its whole history."""
        return self._view.head.hex()

    @property
    def started(self) -> datetime:
        return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=self._view.began)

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
        return self._view.seed

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._view.tags)

    @property
    def bank(self) -> str:
        return self._view.bank

    @property
    def parent(self) -> Parent | None:
        """Where a fork began: `run_id`, `uid`, `seq` and `hash`."""
        return self._view.ancestors[-1] if self._view.ancestors else None

    @property
    def source(self) -> str | None:
        return self._view.definition.source

    @property
    def config(self) -> Any:
        return decode(self._view.definition.config)


def view_of(run: Run[Any]) -> LoopState:
    """For loopledger's own tools."""
    return run._view  # pyright: ignore[reportPrivateUsage]
