"""What each kind of event holds. Money is in whole billionths of a dollar, and time in microseconds."""

from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints

from .values.tree import Tree, decode, encode

Number = Annotated[float, BeforeValidator(decode)]  # may be infinite, which is stored as a tag
Cause = Literal["rule", "phase", "call", "account", "cancel"]
RuleKind = Literal["target", "budget", "patience", "pareto_stable", "max_iterations", "timeout", "account"]
# One thing that happened in an async phase: what, to which call or wait, and after how many microseconds. That is since
# the last mark for `ask`, and otherwise since its own `ask`. `reset` takes back all the marks before it.
Mark = tuple[Literal["ask", "drop", "hand", "reset"], str, int]
TIMER = "timer "  # begins the key of a timer that the phase set. It has only a `hand`, if it fired
KEPT = " kept"  # ends the key of the sleep that stands in for such a timer, once the run has halted
_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$"


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings", ser_json_bytes="hex"
    )

    def stored(self) -> dict[str, Any]:
        """The fields that are written, which are those not at their defaults. Records within stay as they are."""
        held = self.__dict__
        return {name: held[name] for name, default in _stored_fields(type(self)) if held[name] != default}


class Rule(Record):
    """A stop rule, as the functions of `stop` make it.

    Attributes:
        kind: The name of the function that made it.
        limit: Its score, count or seconds. Money is in billionths of a dollar.
        tokens: A budget's or an account's limit in tokens.
        min_delta: The least gain that a patience counts.
        reason: The name of its end, if not the usual one.
        name: An account's name.
        per: The period after which an account is renewed.
    """

    model_config = ConfigDict(defer_build=False)  # every run needs it, as it does `Definition`

    kind: RuleKind
    limit: int | float | None = None
    tokens: int | None = None
    min_delta: float | None = None
    reason: str | None = None
    name: str | None = None  # an account's, with the period for which its limits hold
    per: Literal["day", "month"] | None = None
    assumed: bool | None = None  # a budget that a loop sets by default, under which a call needs no reserve


class ClosingPhase(Record):
    name: str
    nanos: int = 0
    tokens: int = 0


class Definition(Record):
    """All of a loop that is data, as a `started` or `revised` event holds it.

    Attributes:
        name: The loop's name.
        version: Its version.
        phases: Each phase in order, with those that may follow it.
        closing: Its closing phase's `name` and reserve, if it has one.
        ends: The reasons that a phase may finish with.
        stop: Its own stop rules.
        objectives: Each objective's direction.
        minimize: Whether lower scores are better.
        state_schema: The JSON Schema of its state.
        code: A fingerprint of the phases' code.
        source: A ready-made loop's name, `file.py:name` or `module:name`.
        config: What a ready-made loop needs to be built again.
    """

    model_config = ConfigDict(defer_build=False)

    name: str
    version: int
    phases: dict[str, list[str]]  # each phase in order, with those that may follow it
    closing: ClosingPhase | None = None
    ends: list[str] = []
    stop: list[Rule] = []
    objectives: dict[str, Literal["min", "max"]] = {}
    minimize: bool = False
    state_schema: Tree
    code: str  # a fingerprint of the phases' code
    dreams: Literal["standard", "own"] | None = None  # how it makes lessons at the end
    embeds: bool = False
    source: str | None = None  # a shipped loop's name, `file.py:name` or `module:name`
    config: Tree = None  # what a shipped loop needs to be built again


class Observation(Record):
    """What a phase gave to `ctx.observe`, as a `step` event holds it.

    Attributes:
        score: The score.
        objectives: Each objective's value.
        candidate: What was measured, as it is stored.
        eligible: Whether it can be the best.
        baseline: Whether it is a starting point.
    """

    score: Number | None = None
    objectives: dict[str, Number | None] | None = None
    candidate: Tree = None
    eligible: bool = True
    baseline: bool = False

    def stored(self) -> dict[str, Any]:
        fields = super().stored()
        return fields | {name: encode(fields[name]) for name in ("score", "objectives") if name in fields}


class Memory(Record):
    """An experience or a lesson. `number` counts a run's memories from 1, and `evidence` cites such numbers."""

    text: str
    """What happened, or what was learnt."""
    kind: Literal["experience", "lesson"] = "experience"
    """Which of the two it is."""
    title: str = ""
    """A heading. Lessons that share one count as one lesson."""
    strategy: str = ""
    """What was tried."""
    success: bool | None = None
    """Whether it worked, if that is known."""
    importance: float = 0.5
    """From 0 to 1."""
    features: dict[str, float] = {}
    """Numbers that describe the situation."""
    evidence: list[int] = []
    """The numbers of the memories in the same run that it cites."""
    data: Any = None
    """Any JSON."""
    number: int = 0
    """Its place among its run's memories."""
    run_id: str = ""
    """The run that made it. This is filled in when it is read from a bank."""
    seq: int = 0
    """The event that holds it, filled in likewise."""


class Embedded(Record):
    """Texts as vectors: in base64, a signed byte for each dimension. A memory that has none has an empty one."""

    model: str
    vectors: list[Annotated[str, StringConstraints(pattern=_BASE64)]]


class Failure(Record):
    """An exception on record, with secrets masked.

    Attributes:
        type: The name of its class.
        message: Its message.
        traceback: Its traceback, as text.
    """

    type: str
    message: str
    traceback: str = ""


class Parent(Record):
    """Where a fork branched off.

    Attributes:
        run_id: The run that was forked.
        uid: That run's unique id.
        seq: The last event that they share.
        hash: That event's hash.
    """

    run_id: str
    uid: str
    seq: int
    hash: str


class Rerun(Record):
    """The run is served the calls that `source` made, up to its event `seq`, but for those that are named here."""

    source: Parent
    redo: list[str | int] = []  # names, seqs and "failed"
    results: list[tuple[int, Tree]] = []  # each with a seq of the call whose result it replaces
    children: list[str] = []  # the source's children that have a call to redo
    calls: int = 0  # with `nanos` and `tokens`, what is made again for sure, and what it cost the first time
    nanos: int = 0
    tokens: int = 0


class Served(Record):
    """The recorded call that a result was taken from, and what that cost when it was made."""

    run_id: str
    seq: int
    nanos: int = 0
    tokens: int = 0
    at_most_once: bool = False
    replaced: bool = False  # the result is a person's, in the place of that call's
    child: str | None = None
    idempotency_key: str | None = None  # of a call that is in doubt


class Event(Record):
    """One fact about a run. These fields, but for the last two, are the row's columns, which are filled in when the
    event is written. The fields of each kind make up its payload.
    """

    run_id: str = ""
    seq: int = 0
    kind: str = ""
    version: int = 0  # of its kind, as it is stored
    at: int = 0  # the clock, since 1970
    active: int = 0  # how long runners have worked on the run
    iteration: int = 0
    phase: str = ""  # the phase that the run was in, or about to begin
    hash: bytes = b""

    also: str | None = None  # the kind of halt that it was too, in a format that had no event for that
    snapshot: str | None = None  # the digest of a snapshot of the events before this one


@cache
def _stored_fields(model: type[Record]) -> list[tuple[str, Any]]:
    columns = Event.model_fields.keys() - {"also", "snapshot"} if issubclass(model, Event) else ()
    return [(name, field.default) for name, field in model.model_fields.items() if name not in columns]


class Started(Event):
    uid: str
    definition: Definition
    overrides: list[Rule] = []  # limits of this run that stand in for the loop's own
    state: dict[str, Tree]
    defaulted: list[str] = []  # the fields that the caller left out
    seed: int
    tags: dict[str, str] = {}
    bank: str
    shared_bank: bool = False  # the bank was named, so the run also recalls what other loops wrote there
    caller: list[str] = []  # for a child: the runs that it is beneath, from the top
    origin: str  # lets a ledger recognise settings that were given to it, and not imported
    rerun: Rerun | None = None  # for a fork's child that stands in for one of its parent's


class Forked(Event):
    """A fork's first event. Its `seq` and its hash go on from the parent's."""

    uid: str
    parent: Parent
    bypassed: list[str] = []  # forks of the parent through which this one was asked for, at an event they inherited
    overrides: list[Rule] = []
    changes: dict[str, Tree] = {}
    parts: dict[str, list[str]] = {}  # for each of those fields that was not set whole, the dotted paths within it
    seed: int
    tags: dict[str, str] = {}
    rerun: Rerun | None = None


class Revised(Event):
    """The code, the limits or the state's fields changed between two runners."""

    definition: Definition | None = None
    overrides: list[Rule] = []
    changes: dict[str, Tree] = {}
    dropped: list[str] = []
    origin: str | None = None


class InStep(Event):
    """An event written on a phase's behalf. It carries the readings and the marks made since the last one."""

    readings: dict[str, Tree] | None = None
    order: dict[str, list[Mark]] | None = None


class Step(InStep):
    """A phase completed. `changes` holds a delta for each field that changed."""

    next: str
    closes: bool = False  # the iteration ends here
    finish: str | None = None
    changes: dict[str, Tree] | None = None
    observations: list[Observation] | None = None
    calls: int = 0
    unused: int = 0  # what the step's recorded calls cost that the phase no longer asked for
    untimed: bool = False  # its runner checked a timeout only at the end of an iteration
    memories: list[Memory] | None = None
    bank: str | None = None
    embedded: Embedded | None = None  # the memories


class CallEvent(InStep):
    """A call's first event has its `arguments`: a delta against those of the event `base`, if that is given."""

    name: str
    key: str
    arguments: Tree = None
    base: int | None = None
    nanos: int = 0
    tokens: int = 0
    metered: bool = False  # it has a price but no reserve, so a spent budget would have refused it
    within: str = ""  # for a call inside a call: the outer's key, `#`, and how often that has been retried
    place: str | None = None  # for a call that has drifted: the key of the first call that stood in its place
    accounts: dict[str, str] = {}  # those that it is charged to, each with its period
    secret: bool = False  # its arguments held one


class CallStarted(CallEvent):
    """An attempt is about to be made, and `nanos` and `tokens` are reserved. Free, repeatable calls skip this."""

    at_most_once: bool = False
    child: str | None = None  # the run that it is. Its reserve stands until that run ends
    kept: list[int] = []  # the closing phase's reserve, which the accounts must keep for it


class CallFinished(CallEvent):
    """An attempt ended, and cost `nanos` and `tokens`."""

    outcome: Literal["ok", "failed", "retry", "cut", "suspended"] = "ok"
    result: Tree = None
    error: Failure | None = None
    cost_unknown: bool = False  # it had no reserve, and reported no cost
    supplied: list[str] = []  # the placeholders in `result` that stand for secrets which the phase passed
    cache: bool = False  # it may be reused, and has no `cache_key`
    cache_key: str | None = None  # a fingerprint of its function and of its arguments' types
    took: int = 0
    waited: int = 0  # in an async phase: since the call was asked for
    returned: bool = False  # it failed by its result, which the phase gets all the same
    returns: Tree = None  # the JSON Schema of the function's results, once for each runner
    served: Served | None = None  # it was not made, and cost nothing


class Asked(InStep):
    question: str
    text: str
    answer_schema: Tree
    data: Tree = None
    expires: int | None = None
    call: str | None = None  # the key of the call that is in doubt or has `drifted`, if that is what is asked
    drifted: bool = False


class Slept(InStep):
    wait: str
    expires: int


class Listened(InStep):
    """A wait for a message has begun."""

    wait: str
    topic: str
    message_schema: Tree
    expires: int | None = None
    refused: str | None = None  # why the message that it last received did not fit


class Answered(Event):
    question: str
    value: Tree
    by: str
    why: str = ""
    message: str | None = None  # its key in the inbox


class Received(InStep):
    """A message was taken from the inbox."""

    wait: str
    topic: str
    message: str
    value: Tree


class Expired(InStep):
    """A sleep is over, or a wait's time has run out."""

    wait: str


class Waiting(InStep):
    """No branch can move until one of the waits `on` is resolved, one of the `children` can move, or `wake_at`."""

    on: list[str] = []
    children: list[str] = []
    wake_at: int | None = None


class Sleeping(Waiting):
    """The same, where only time can end the wait."""


class Queued(InStep):
    pass


class Paused(InStep):
    pass


class Resumed(Event):
    pass


class Failed(InStep):
    error: Failure
    escaped: list[str] = []  # the keys of failed calls and expired waits that the phase did not catch
    timed_out: bool = False  # nor did it catch one of its own timeouts


class Closing(InStep):
    """The run is to end, as its `finished` event will say, once its closing phase has run."""

    reason: str
    cause: Cause
    explanation: str
    nanos: int = 0
    tokens: int = 0


class Finished(Event):
    """The end. `cause` is what brought it: a stop rule, the phase itself, a call that did not fit the budget or
    an account, or a person.
    """

    reason: str
    cause: Cause
    explanation: str
    nanos: int = 0  # with `tokens`, the reserve that did not fit
    tokens: int = 0
    memories: list[Memory] | None = None
    bank: str | None = None
    embedded: Embedded | None = None  # the memories


class Charges(Record):
    """What one run spent from an account."""

    per: str = ""  # the account's period when the run was erased
    days: list[tuple[int, int, int]] = []  # each day since 1970 in UTC, with its money and tokens


class Erased(Event):
    """A tombstone. It stands in the place of all of a run's events, as event 1 of a chain of its own."""

    by: str
    why: str = ""
    head: str  # the hash of the run's last event
    last: int  # and its seq
    events: int
    calls: int = 0
    memory_count: int = 0
    nanos: int = 0  # with `tokens`, what the run's own calls cost
    tokens: int = 0
    accounts: dict[str, Charges] = {}
    recalled_by: list[str] = []  # the runs that stay, and hold copies of its memories


_set_values, _set_fields, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)
_NO_NAMES: set[str] = set()
_E = TypeVar("_E", bound=Event)


def event_of(model: type[_E], values: dict[str, Any]) -> _E:
    """From a value for each field, which is not validated. It is several times as fast as `model_construct`."""
    event = object.__new__(model)
    _set_values(event, values)
    _set_fields(event, _NO_NAMES)
    _set_extra(event, None)
    _set_private(event, None)
    return event


def defaults_of(model: type[Event]) -> dict[str, Any]:
    return {name: field.default for name, field in model.model_fields.items()}


def _unchecked(model: type[_E]) -> type[_E]:
    defaults = defaults_of(model)

    def new(**fields: Any) -> _E:
        return event_of(model, defaults | fields)

    return cast(type[_E], new)


# For the engine's own values, which the type checker has seen. Validating them would slow each step by a tenth.
new_step, new_call_started, new_call_finished = _unchecked(Step), _unchecked(CallStarted), _unchecked(CallFinished)
new_resumed = _unchecked(Resumed)
