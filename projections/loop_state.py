"""Where a run stands. The runner keeps this same fold up to date, so a rebuild always equals the live view."""

from dataclasses import dataclass, field
from typing import Annotated, NoReturn, Protocol

from pydantic import PlainSerializer, PlainValidator

from ..events.chain import GENESIS
from ..events.errors import Damaged, ValueRefused
from ..events.lifecycle import Status, status_after
from ..events.models import (
    CallEvent,
    CallFinished,
    CallStarted,
    Cause,
    Closing,
    Definition,
    Event,
    Failed,
    Failure,
    Finished,
    Forked,
    Parent,
    Queued,
    Resumed,
    Revised,
    Rule,
    Started,
    Step,
    Waiting,
)
from ..events.values.tree import Tree
from .arguments import Arguments
from .fields import Fields, patched, trees_of
from .limits import in_force
from .open_step import OpenStep, Wait
from .pareto import Pareto
from .spend import Spending
from .stall import Score, Stall

_Stored = Annotated[Fields, PlainSerializer(trees_of), PlainValidator(dict)]


class Projection(Protocol):
    """A view of a run that is built from its events, for `Ledger.project`."""

    def apply(self, event: Event, /) -> None:
        """Take in the run's next `event`."""


@dataclass(slots=True)
class LoopState:
    """Where a run stands: all that the engine needs to go on with it, but not its history.

    Attributes:
        seq: The number of the last event.
        status: The status that the events show.
        phase: The phase that the run is in, or will begin next.
        iterations: How many iterations are complete.
        state: The state's fields, as they are stored.
        reason: Why the run ended, if it has.
    """

    id: str = ""
    uid: str = ""
    definition: Definition = field(default_factory=Definition.model_construct)
    overrides: list[Rule] = field(default_factory=list[Rule])
    rules: list[Rule] = field(default_factory=list[Rule])
    seed: int = 0
    tags: dict[str, str] = field(default_factory=dict[str, str])
    bank: str = ""
    shared_bank: bool = False
    origin: str = ""
    ancestors: list[Parent] = field(default_factory=list[Parent])  # oldest first
    hidden: dict[str, int] = field(default_factory=dict[str, int])  # runs, with the last event that it may recall
    caller: list[str] = field(default_factory=list[str])
    children: list[str] = field(default_factory=list[str])
    began: int = 0
    rerun_at: int = 0  # the seq of the last event with a `Rerun`
    sources: list[Parent] = field(default_factory=list[Parent])  # the records that it, or an ancestor, is served from
    replaced: list[int] = field(default_factory=list[int])  # the seqs of results that a person gave

    seq: int = 0
    head: bytes = GENESIS
    at: int = 0
    active: int = 0
    status: Status = "running"
    phase: str = ""
    steps: int = 0
    iterations: int = 0  # completed ones
    closed_at: int | None = None  # between two iterations: the active time when the last one ended
    stepped_at: int | None = None  # the active time when the last step ended
    finishing: str | None = None  # the end that the last step asked for
    fields: _Stored = field(default_factory=dict[str, Tree])
    best_fields: _Stored | None = None  # None too where the lead fell back to an earlier step
    memories: int = 0
    had_secrets: bool = False  # among a call's arguments
    code_changed_at: int = 0
    scheduled: bool = False  # workers may take it up once it can go on
    deaths: int = 0  # of its runners, since it last made a step or halted
    waiting_for: list[str] = field(default_factory=list[str])  # the children that it has halted for
    wake_at: int | None = None
    ending: tuple[str, Cause, str, int, int] | None = None  # from the start of its closing phase
    closing_at: int = 0  # the seq of that start
    closed: bool = False  # that phase has run
    error: Failure | None = None
    reason: str | None = None
    explanation: str | None = None

    stall: Stall = field(default_factory=Stall)
    pareto: Pareto = field(default_factory=Pareto)
    spending: Spending = field(default_factory=Spending)
    open_step: OpenStep = field(default_factory=OpenStep)
    arguments: Arguments = field(default_factory=Arguments)

    @property
    def iteration(self) -> int:
        """The one in progress or about to begin, from 1; for a finished run, its last."""
        return self.iterations + (self.status != "finished" or self.closed_at is None)

    @property
    def state(self) -> dict[str, Tree]:
        return trees_of(self.fields)

    @property
    def best_state(self) -> dict[str, Tree] | None:
        return self.best_fields and trees_of(self.best_fields)

    @property
    def best(self) -> Score | None:
        """The best score so far."""
        return self.stall.best

    @property
    def questions(self) -> list[Wait]:
        waits = () if self.status in ("finished", "failed") else self.open_step.waits.values()
        return [wait for wait in waits if wait.kind == "question"]

    def apply(self, event: Event) -> None:
        """Take in the run's next `event`."""
        self.seq, self.head, self.at, self.active = event.seq, event.hash, event.at, event.active
        self.open_step.apply(event)
        if self.open_step.children and isinstance(event, CallEvent) and event.key in self.open_step.children:
            self.spending.apply_for_child(event)
        else:
            self.spending.apply(event)
        if type(event) is Step:
            self._step(event)
        else:
            self._other(event)
            self.arguments.apply(event)
            self.stall.apply(event)
            self.pareto.apply(event)

    def _step(self, event: Step) -> None:
        self.steps += 1
        self.deaths, self.closed = 0, self.ending is not None
        self.phase, self.finishing = event.next, event.finish
        if event.changes:
            self._change(event.changes)
        if event.memories:
            self.memories += len(event.memories)
        self.iterations += event.closes
        self.stepped_at = None if event.untimed else event.active
        if not self.closed:
            self.closed_at = event.active if event.closes else None
        if event.closes or event.observations:
            before = self.stall.best
            self.stall.apply(event)
            self.pareto.apply(event)
            if (best := self.stall.best) is not before:
                self.best_fields = self.fields if best and best.seq == event.seq else None

    def _change(self, changes: dict[str, Tree]) -> None:
        self.fields = fields = self.fields.copy()
        for name, delta in changes.items():
            fields[name] = patched(fields.get(name), delta) if delta.__class__ is dict else delta

    def _other(self, event: Event) -> None:
        if status := status_after(event):
            self.deaths = self.deaths + 1 if isinstance(event, Resumed) and self.status == "running" else 0
            self.status, self.error, self.wake_at, self.waiting_for = status, None, None, []
            if isinstance(event, Started | Resumed | Queued | Forked):
                self.scheduled = event.version > 1 and not isinstance(event, Forked)
        match event:
            case Started():
                self._identify(event)
                self.definition, self.fields, self.phase = event.definition, event.state, event.phase
                self.bank, self.shared_bank, self.origin = event.bank, event.shared_bank, event.origin
                self.caller = event.caller
            case Forked():
                self._identify(event)
                self.ancestors = [*self.ancestors, event.parent]
                self.hidden = self.hidden | dict.fromkeys([event.parent.run_id, *event.bypassed], event.parent.seq)
                self.finishing, self.caller, self.children = None, [], []
                self.open_step.outdate()
                self._change(event.changes)
            case Revised():
                old = self.definition
                new = event.definition or old
                if (new.code, new.version, new.config) != (old.code, old.version, old.config):
                    self.code_changed_at = event.seq
                if self.code_changed_at == event.seq or event.changes or event.overrides != self.overrides:
                    self.open_step.outdate()
                self.definition, self.origin = event.definition or self.definition, event.origin or self.origin
                self._change(event.changes)
                for name in event.dropped:
                    del self.fields[name]
            case CallEvent():
                self.had_secrets |= event.secret
                if isinstance(event, CallStarted) and event.child and event.child not in self.children:
                    self.children = [*self.children, event.child]
                elif isinstance(event, CallFinished) and event.served and event.served.replaced:
                    self.replaced = [*self.replaced, event.seq]
            case Waiting():
                self.wake_at, self.waiting_for = event.wake_at, event.children
            case Closing():
                self.closing_at = event.seq
                self.ending = event.reason, event.cause, event.explanation, event.nanos, event.tokens
                self.phase, self.steps = (self.definition.closing or _no_closing()).name, self.steps + 1
            case Failed():
                self.error = event.error
            case Finished():
                self.reason, self.explanation = event.reason, event.explanation
                self.memories += len(event.memories or ())
            case _:
                pass
        if isinstance(event, Started | Forked | Revised):
            self.overrides = event.overrides
            self.rules = in_force(self.definition.stop, event.overrides)

    def _identify(self, event: Started | Forked) -> None:
        self.id, self.uid, self.seed, self.tags, self.began = event.run_id, event.uid, event.seed, event.tags, event.at
        if event.rerun:
            self.rerun_at, self.sources = event.seq, [*self.sources, event.rerun.source]


def _no_closing() -> NoReturn:
    raise ValueError("the loop has no closing phase")


def fold(view: LoopState, event: Event) -> None:
    """Apply a stored event. Whoever rewrites a whole chain can put anything in it, so nothing is taken for granted."""
    try:
        if (event.kind == "started") != (view.seq == 0):
            raise ValueError("a run begins with a started event, and has only one")
        view.apply(event)
    except (ValueRefused, ValueError, LookupError, TypeError) as error:
        raise Damaged(event.run_id, event.seq, f"it does not fit the events before it ({error})") from None
