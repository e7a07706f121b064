"""The attempts at calls in a ledger, each once, under the run that made it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast, get_args

from ...events.errors import BadInput, Damaged, LedgerError, RunErased
from ...events.models import CallEvent, CallFinished, CallStarted, Closing, Finished, Forked, Resumed, Started, Step
from ...events.times import time_of
from ...events.values.tree import Tree, decode, tag_of
from ...projections.arguments import Arguments
from ..execution.start import checked_tags
from .filters import Time, micros, texts_of
from .listing import RunQuery, candidates
from .reader import Reader

Outcome = Literal["ok", "failed", "retry", "cut", "suspended", "open", "replaced"]

_SETTLING = Step | Closing | Resumed | Finished  # no attempt that began before one of these reports back after it


@dataclass(slots=True)
class Attempt:
    event: CallEvent  # its end, or its start if it has no end
    at: int  # when it began
    outcome: Outcome
    tags: dict[str, str]
    arguments: Tree = None

    @property
    def end(self) -> CallFinished | None:
        return self.event if isinstance(self.event, CallFinished) else None

    @property
    def cost_unknown(self) -> bool:
        return self.end.cost_unknown if self.end else self.event.metered

    def as_dict(self) -> dict[str, Any]:
        event, end = self.event, self.end
        return {
            "run_id": event.run_id,
            "seq": event.seq,
            "name": event.name,
            "at": time_of(self.at),
            "seconds": end.took / 1e6 if end else None,
            "outcome": self.outcome,
            "usd": event.nanos / 1e9,
            "tokens": event.tokens,
            "cost_unknown": self.cost_unknown,
            "iteration": event.iteration,
            "phase": event.phase,
            "tags": dict(self.tags),
            "arguments": {"args": [], "kwargs": {}} | decode(self.arguments or {}),
            "result": decode(end.result) if end else None,
            "error": dict(end.error) if end and end.error else None,
        }


class CallQuery:
    """The filters of `Ledger.calls`, checked."""

    def __init__(
        self,
        id: str | None = None,
        tags: Mapping[str, str] | None = None,
        name: str | Collection[str] | None = None,
        outcome: str | Collection[str] | None = None,
        contains: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
    ) -> None:
        self.id, self.tags = id, checked_tags(tags)
        self.names, self.outcomes = texts_of("name", name), texts_of("outcome", outcome)
        for unknown in sorted((self.outcomes or set()) - {*get_args(Outcome)}):
            raise BadInput(f"there is no outcome {unknown!r}. An attempt is one of: {', '.join(get_args(Outcome))}.")
        if not isinstance(cast(object, contains), str | None):
            raise BadInput(f"contains= must be text, not {contains!r:.60}")
        self.text = contains.casefold() if contains else ""
        self.since = -(2**63) if since is None else micros("since", since)
        self.until = 2**63 if until is None else micros("until", until)

    def matches(self, attempt: Attempt) -> bool:
        if not self.since <= attempt.at < self.until:
            return False
        if self.outcomes is not None and attempt.outcome not in self.outcomes:
            return False
        if not self.text:
            return True
        end, arguments = attempt.end, cast(dict[str, Tree], attempt.arguments or {})
        error = end and end.error and f"{end.error.type}: {end.error.message}"
        return holds([*arguments.values(), end and end.result, error], self.text)


def holds(tree: Any, text: str) -> bool:
    """Whether any text, key or number in a value has this in it, in either case."""
    if tree.__class__ is list:
        return any(holds(item, text) for item in tree)
    if tree.__class__ is not dict:
        return tree is not None and text in str(tree).casefold()
    match tag_of(tree):
        case None:
            return any(text in key.removeprefix("$").casefold() or holds(item, text) for key, item in tree.items())
        case "$bytes":
            return holds(decode(tree).decode(errors="replace"), text)
        case "$text":
            return holds(decode(tree), text)
        case "$int" if len(tree["$int"]) < 3000:  # Python refuses to print a longer one
            return holds(decode(tree), text)
        case tag:
            return holds(tree[tag], text)


def attempts(
    reader: Reader, query: CallQuery, on_error: Callable[[LedgerError], object], *, arguments: bool = True
) -> Iterator[Attempt]:
    """Run by run, oldest first. `on_error` is told of a damaged run, unless that is the one named."""
    whole = arguments or bool(query.text)
    if query.id is not None:
        reader.segments(query.id)  # an unknown id is refused now, not at the first attempt
        return filter(query.matches, _of_run(reader, query.id, query, whole))

    def of_each() -> Iterator[Attempt]:
        for run_id in candidates(reader.log, RunQuery(tags=query.tags), newest_first=False):
            try:
                yield from filter(query.matches, _of_run(reader, run_id, query, whole))
            except RunErased:  # since it was found
                continue
            except (BadInput, Damaged) as error:
                on_error(error.seen_from(run_id) if isinstance(error, Damaged) else error)

    return of_each()


def _of_run(reader: Reader, run_id: str, query: CallQuery, whole: bool) -> Iterator[Attempt]:
    last = reader.log.events.last(run_id)
    if last is None or (isinstance(cast(object, last.at), int) and last.at < query.since):
        return
    first = reader.event(run_id, reader.segments(run_id)[-1].after + 1)
    if not isinstance(first, Started | Forked):
        raise Damaged(run_id, first.seq, "a run cannot begin with it")
    if not query.tags.items() <= first.tags.items():
        return
    held = last.kind != "finished" and reader.log.holds.held(run_id)  # before the events, which may then have its end
    pairing = _Pairing(run_id, first.tags, whole)
    for event in reader.events(run_id, 0 if whole else first.seq):  # arguments may be changes to inherited ones
        if not isinstance(event, CallEvent):
            yield from pairing.settle("cut") if isinstance(event, _SETTLING) else ()
            if isinstance(event, Step | Closing):
                pairing.forget_step()
        elif query.names is None or event.name in query.names:
            yield from pairing.add(event)
    yield from pairing.settle("open" if pairing.started and (held or reader.log.holds.held(run_id)) else "cut")


class _Pairing:
    """Joins each attempt's end to its start. A child is a run and no call, so its caller's events are left out."""

    def __init__(self, run_id: str, tags: dict[str, str], whole: bool) -> None:
        self._id, self._tags = run_id, tags
        self._recent = Arguments() if whole else None
        self._arguments: dict[str, Tree] = {}  # of the calls that may have another attempt
        self._children: set[str] = set()
        self.started: dict[str, Attempt] = {}

    def add(self, event: CallEvent) -> list[Attempt]:
        key, end = event.key, event if isinstance(event, CallFinished) else None
        if self._recent and event.arguments is not None:
            self._arguments[key] = self._recent.whole(event)
        is_last = end and end.outcome in ("ok", "failed")
        arguments = self._arguments.pop(key, None) if is_last else self._arguments.get(key)
        if isinstance(event, CallStarted) and event.child:
            self._children.add(key)
        if event.run_id != self._id or key in self._children:
            return []
        if end and end.served:
            return [Attempt(end, end.at, "replaced", self._tags, arguments)] if end.served.replaced else []
        begun = self.started.pop(key, None)
        if end:
            return [Attempt(end, begun.at if begun else end.at - end.took, end.outcome, self._tags, arguments)]
        self.started[key] = Attempt(event, event.at, "cut", self._tags, arguments)
        return [begun] if begun else []

    def settle(self, outcome: Outcome) -> list[Attempt]:
        """Those that have not reported back. Each costs its reserve."""
        left, self.started = list(self.started.values()), {}
        for attempt in left:
            attempt.outcome = outcome
        return left

    def forget_step(self) -> None:
        self._arguments.clear()
        self._children.clear()
