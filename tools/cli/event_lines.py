"""Events as lines for people. The columns have fixed widths, since `log --follow` cannot see what is coming."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from textwrap import indent
from typing import Any, cast

from rich.text import Text

from ...engine import Spend
from ...engine.records import Tree, lifecycle, models, rule_text
from ...projections import LoopState
from ..conversation import Turn, reply_of, request_of, turn_of
from ..wording import about_wait, count, loop_text, measured, money, one_line, origin, particulars, preview, safe
from .views import colour_of

_VALUE = 60  # characters of each value; `--full` gives the whole
_TURN = 200  # characters of each turn of a conversation
_ALL_VALUES = "step", "failed"  # kinds whose line has little else
_UNFINISHED = "was cut off", "was suspended"


class EventLines:
    def __init__(self, now: LoopState, full: bool) -> None:
        """With `full`, a line leaves the values to what is printed beneath it."""
        self._full = full
        self._id, self._seq = now.id, max(len(str(now.seq)), 3)
        self._before = self._reserves = dict[str, Spend]()
        self._phase = max(
            len("phase"),
            *(len(one_line(name)) for name in [*now.definition.phases, getattr(now.definition.closing, "name", "")]),
        )

    def heading(self, field: str | None) -> Text:
        return Text(self._columns("seq", "time", "iter", "phase") + f"{'kind':13}  {one_line(field or 'what')}", "bold")

    def line(self, event: models.Event, view: LoopState, detail: str | None) -> Text:
        """`view` is the run just after the event."""
        clock = f"{datetime.fromtimestamp(min(max(event.at // 10**6, 0), 2**34)):%H:%M:%S}"
        if detail is None and event.kind == "resumed":
            detail = self._cut_off()
        if detail is None:
            turns = [] if self._full else _turns(event, view)
            parts = () if self._full and event.kind in _ALL_VALUES else _details(event, view, self._full or bool(turns))
            detail = " · ".join(one_line(part) for part in parts if part)
            detail += "".join(f"\n     {one_line(who)}: {one_line(text, _TURN)}" for who, text in turns)
            if isinstance(event, models.CallEvent) and event.run_id != self._id and (event.nanos or event.tokens):
                first, newline, rest = detail.partition("\n")
                detail = f"{first} (inherited){newline}{rest}"
        if isinstance(event, models.Failed) and not self._full:
            detail += "\n" + indent(safe(event.error.traceback.rstrip()), "    ")
        columns = self._columns(event.seq, clock, event.iteration, one_line(event.phase))
        kind = f"{event.kind:13}  " if detail else event.kind
        row = lifecycle.KINDS[event.kind]
        return Text.assemble((columns, "dim"), (kind, colour_of(row.status) if row.halts else ""), detail)

    def note(self, view: LoopState) -> None:
        """After each event, shown or not."""
        self._before, self._reserves = self._reserves, view.spending.reserves

    def _cut_off(self) -> str | None:
        """Calls that a kill cut off have no event for their end, so their money is named where the run goes on."""
        lost = [amount for key, amount in self._before.items() if key not in self._reserves]
        cost = money(sum(lost, Spend()))
        return (
            f"{count(len(lost), 'call')} had been cut off, at the cost of what was reserved: {cost}" if lost else None
        )

    def _columns(self, seq: object, clock: str, iteration: object, phase: str) -> str:
        return f"{seq:>{self._seq}}  {clock:8}  {iteration:>4}  {phase:{self._phase}}  "


def _turns(event: models.Event, view: LoopState) -> list[Turn]:
    if not isinstance(event, models.CallEvent):
        return []
    request = request_of(event.name, view.arguments.latest(event.name) if event.arguments is not None else None)
    is_chat = bool(request.messages) or event.name.startswith("chat:")
    reply = is_chat and isinstance(event, models.CallFinished) and event.outcome == "ok" and reply_of(event.result)
    return [*map(turn_of, request.messages[request.answered :]), *([reply] if reply else [])]


def _details(event: models.Event, view: LoopState, has_turns: bool) -> Iterator[str]:
    match event:
        case models.Started() | models.Forked() | models.Revised():
            yield from _terms(event, view)
        case models.Step():
            yield from map(measured, event.observations or ())
            yield from _changes(event.changes or {})
            yield f"{len(event.memories)} remembered" if event.memories else ""
            yield f"finishes as {event.finish}" if event.finish else ""
        case models.CallEvent():
            yield from _call(event, view, has_turns)
        case models.Asked():
            yield f"{event.question}: {event.text}"
            yield "" if event.data is None else _value(event.data)
        case models.Answered():
            yield from (f"{event.question}: {_value(event.value)}", f"by {event.by}", event.why)
        case models.Failed():
            yield f"{event.error.type}: {one_line(event.error.message, 200)}"
        case models.Finished():
            yield f"{event.reason}: {event.explanation}"
            yield count(len(event.memories), "lesson") if event.memories else ""
        case _:
            yield about_wait(event) or particulars(event)


def _terms(event: models.Started | models.Forked | models.Revised, view: LoopState) -> Iterator[str]:
    if isinstance(event, models.Started):
        yield f"loop {loop_text(event.definition.name, event.definition.version)}, seed {event.seed}"
    elif isinstance(event, models.Forked):
        yield f"as {event.run_id}, from {event.parent.run_id} at event {event.parent.seq}"
        yield from _changes(event.changes)
        if rerun := event.rerun:
            yield f"redoes {', '.join(map(str, rerun.redo))}" if rerun.redo else ""
            yield from (f"replaces the result of event {seq}" for seq, _ in rerun.results)
    else:
        yield "the loop changed" if event.definition else ""
        yield from _changes(event.changes)
        yield from (f"dropped {name}" for name in event.dropped)
    yield ", ".join(map(rule_text, view.rules))


def _call(event: models.CallEvent, view: LoopState, has_turns: bool) -> Iterator[str]:
    given = "" if event.arguments is None or has_turns else f" {_value(view.arguments.latest(event.name))}"
    cost = Spend.exactly(event.nanos, event.tokens)
    if not isinstance(event, models.CallFinished):
        yield from (event.name + given, f"reserves {money(cost)}" if cost else "")
        yield f"as the run {event.child}" if isinstance(event, models.CallStarted) and event.child else ""
        return
    if event.error:
        yield f"{event.name}{given} {event.outcome}: {event.error.type}: {one_line(event.error.message, 200)}"
    elif has_turns and event.outcome == "ok":
        yield event.name
    else:
        yield f"{event.name}{given} " + (
            f"-> {_value(event.result)}" if event.outcome == "ok" else _UNFINISHED[event.outcome == "suspended"]
        )
    yield money(cost) if cost else origin(event.served) if event.served else ""


def _changes(deltas: Mapping[str, Tree], prefix: str = "") -> Iterator[str]:
    for name, delta in deltas.items():
        tagged = cast(dict[str, Any], delta) if isinstance(delta, dict) else {}
        if "$keys" in tagged:
            yield from _changes(tagged["$keys"], f"{prefix}{name}.")
            yield from (f"dropped {prefix}{name}.{key}" for key in tagged.get("$drop", ()))
        elif "$parts" in tagged:
            added = [_value(part["new"]) for part in tagged["$parts"] if "new" in part]
            yield f"{prefix}{name} " + (f"gains {added[-1]}" if added else "edited")
        else:
            yield f"{prefix}{name} = {_value(delta)}"


def _value(tree: Tree) -> str:
    return preview(tree, _VALUE)
