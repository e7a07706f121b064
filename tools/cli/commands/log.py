"""`loopledger log`."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import typer

from ....engine import BadInput, Damaged
from ....engine.records import Records, Tree, decode, difference, holds, jsonable, lifecycle, made_whole, models, near
from ....projections import LoopState
from ...paths import ABSENT, parts_of, value_at
from ...wording import brief
from ..chunk_lines import ChunkLines
from ..event_lines import EventLines
from ..full_values import FullValues
from ..options import DEFAULT_DB, Db, Json, RunId, reading
from ..terminal import emit, note, say

_NOT_STORED = {"also", "untimed"}  # what the engine notes on reading an event of an older format
_NOT_SEARCHED = {*models.Event.model_fields, "key", "within", "order", "took", "waited", "nanos", "served", "returns"}


def command(
    run_id: RunId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Show new events and chunks until the run ends.")
    ] = False,
    after: Annotated[int, typer.Option(metavar="SEQ", min=0, help="Only events after this one.")] = 0,
    phase: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this phase. May be repeated.")] = None,
    iteration: Annotated[list[int] | None, typer.Option(metavar="N", help="Only this one. May be repeated.")] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            "--kind", metavar="KIND", help=f"Only these: {', '.join(lifecycle.KINDS)}. `failed` has failed calls too."
        ),
    ] = None,
    field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Follow a field of the state, such as text or scores.style.")
    ] = None,
    contains: Annotated[str | None, typer.Option(metavar="TEXT", help="Only events that have this text.")] = None,
    event_seqs: Annotated[
        list[int] | None, typer.Option("--event", metavar="SEQ", min=1, help="Only this event. May be repeated.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Print every value whole, and changes as differences.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Print a run's events, or each value of one field."""
    with reading(db) as ledger:
        records = Records(ledger)
        now = _furthest(records, run_id)
        path = parts_of(field or "", now.state)
        _check_names(records, now, kind or [], phase or [], [] if field is None else path[:1])
        first = _first_wanted(records, now, after, iteration, event_seqs, follow)
        view = records.view(run_id, min(first - 1, now.seq))
        if full and view.open_step.calls:  # a call's arguments are in its first event
            view = records.view(run_id, min(call.first for call in view.open_step.calls.values()) - 1)
        values = FullValues(view, records.unfinished_output(run_id)) if full and field is None else None
        chunks = ChunkLines(run_id)
        is_whole = not (kind or phase or iteration or event_seqs or contains or field is not None)
        on_chunk = (emit if as_json else chunks.show) if is_whole else bool
        events = records.follow(run_id, view, on_chunk) if follow else records.advance(run_id, view)
        if event_seqs:
            events = islice(events, max(0, max(event_seqs) - view.seq))
        unfinished = records.unfinished_output(run_id) if is_whole and not (follow or as_json or after or full) else []
        found = ((event, None) for event in events) if field is None else _values(events, view, path)
        lines, shown, is_cut = EventLines(now, full), False, False
        for event, value in found:
            lines.note(view)
            if values:
                values.note(event, view)
            is_failure = "failed" in (kind or ()) and isinstance(event, models.CallFinished) and event.error
            asked = ((kind, "failed" if is_failure else event.kind), (phase, event.phase), (iteration, event.iteration))
            asked += ((event_seqs, event.seq),)
            if event.seq <= after or any(wanted and actual not in wanted for wanted, actual in asked):
                continue
            if contains and not holds(_values_in(event, view), contains.casefold()):
                continue
            if as_json:
                place = event.model_dump(include={"seq", "kind", "phase", "iteration"})
                emit(_whole(event, view) if field is None else place | {"value": value})
            else:
                detail = None if field is None else brief(value, None)
                chunks.end()
                while unfinished and unfinished[0].at <= event.at:
                    chunks.show_unfinished(unfinished.pop(0))
                line = lines.line(event, view, detail)
                is_cut = is_cut or (not full and field is None and "…" in line.plain)
                say(*([] if shown else [lines.heading(field)]), line, *(values.lines(event) if values else ()))
            shown = True
        for output in unfinished:
            chunks.show_unfinished(output)
    if not shown and not as_json:
        note("No event matches.")
    if is_cut:
        note("Long values are cut. Add --full for all of each, and --event SEQ for one event.")


def _first_wanted(
    records: Records, now: LoopState, after: int, iterations: list[int] | None, seqs: list[int] | None, follow: bool
) -> int:
    """No earlier event can match, so none need be read."""
    if seqs and not follow and min(seqs) > now.seq:
        raise BadInput(f"run {now.id!r} has no event {min(seqs)}: its events are 1 to {now.seq}.")
    span = records.iteration_span(now.id, min(iterations)) if iterations else None
    return max(after + 1, min(seqs or [1]), span.start if span else 1)


def _whole(event: models.Event, view: LoopState) -> dict[str, Any]:
    return made_whole(event, view).model_dump(exclude=_NOT_STORED) | {"hash": event.hash.hex()}


def _values_in(event: models.Event, view: LoopState) -> Tree:
    fields = made_whole(event, view).model_dump(exclude=_NOT_SEARCHED, exclude_defaults=True)
    return [*fields.pop("arguments", {}).values(), *fields.values()]


def _furthest(records: Records, run_id: str) -> LoopState:
    """A damaged run is printed as far as the damage."""
    try:
        return records.view(run_id)
    except Damaged as damage:
        if damage.seq <= 1:
            raise
        return records.view(run_id, damage.seq - 1)


def _check_names(records: Records, now: LoopState, kinds: list[str], phases: list[str], fields: list[str]) -> None:
    """A misspelt filter would otherwise look like a run in which nothing happened."""
    known = {"kind": list(lifecycle.KINDS), "phase": _phases(now), "field": list(now.state)}
    if not {*phases} <= {*known["phase"]} or not {*fields} <= {*known["field"]}:
        view = LoopState()
        for event in records.advance(now.id, view):  # the code may have had them earlier in the run
            if lifecycle.KINDS[event.kind].redefines:
                known["phase"] += [name for name in _phases(view) if name not in known["phase"]]
                known["field"] += [name for name in view.state if name not in known["field"]]
    for noun, names in (("kind", kinds), ("phase", phases), ("field", fields)):
        for name in names:
            if name not in known[noun]:
                hint = near(name, known[noun]) or f" The {noun}s are: {', '.join(known[noun])}."
                raise BadInput(f"run {now.id!r} has no {noun} {name!r}.{hint}")


def _phases(view: LoopState) -> list[str]:
    return [*view.definition.phases, *([view.definition.closing.name] if view.definition.closing else [])]


def _values(events: Iterator[models.Event], view: LoopState, path: list[str]) -> Iterator[tuple[models.Event, Any]]:
    """The events that change what is at the path, each with the new value; None where it is no longer there."""
    tree = view.state.get(path[0], ABSENT)
    value = _at(tree, path[1:])
    for event in events:
        if tree is not (tree := view.state.get(path[0], ABSENT)):
            before, value = value, _at(tree, path[1:])
            if (before is ABSENT) != (value is ABSENT) or (value is not ABSENT and difference(before, value)):
                yield event, None if value is ABSENT else value


def _at(tree: Tree, path: list[str]) -> Any:
    return tree if tree is ABSENT else value_at(jsonable(decode(tree)), path)
