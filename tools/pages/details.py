"""The pages of one iteration, one event and one state. Each reads only its own stretch of the run."""

from contextlib import suppress
from typing import Any

from ...engine import Damaged, Ledger
from ...engine.records import Records, models, outer_key
from ...projections import Spend
from ..outline import outline
from ..wording import count
from .entries import Entries, Unended
from .iterations import Gatherer, Moment
from .site import Site
from .templating import fill

_PART = 1000  # events of an iteration on one page
_TEXT = 4_000_000  # characters, shared among those


class NotFound(Exception):
    pass


def iteration_page(ledger: Ledger, id: str, number: int, part: int, live: str) -> str:
    """A very long iteration comes in parts. What follows a run's last iteration is shown as that one."""
    records = Records(ledger)
    total = records.iteration_at(id)
    span = records.iteration_span(id, min(number, total) if number == total + 1 else number)
    if not (shown := span[(part - 1) * _PART :][:_PART]):
        raise NotFound(
            f"run {id!r} has {count(total, 'iteration')}." if not span else f"that iteration has no part {part:,}."
        )
    view, damage = records.view(id, shown.start - 1), None
    is_open = number >= total and (last := records.last(id)) is not None and last.status != "finished"
    gatherer = Gatherer(view, _PART, _unsettled(records, id) if is_open else {})
    try:
        for event in records.advance(id, view, shown[-1]):
            gatherer.add(event, view)
    except Damaged as error:
        if not gatherer.current.first:
            raise
        damage = error
    iteration = gatherer.current
    unended = "ends in a later part" if shown[-1] < span[-1] else _unended(records, id)
    return fill(
        "iteration.html",
        **_frame(records, id, live),
        view=view,
        iteration=iteration,
        total=total,
        counted=_counted(records, id, total) if view.definition.closing else total,
        span=span,
        part=part,
        parts=-(-len(span) // _PART),
        damage=damage,
        forks=[fork for fork in records.forks(id) if min(fork.iteration, total) == iteration.number],
        entries=Entries(records.unfinished_output(id), unended, _TEXT // len(shown) // 4),
    )


def _unended(records: Records, id: str) -> Unended:
    return "running" if records.held(id) else "unfinished"


def _unsettled(records: Records, id: str) -> dict[int, Spend]:
    try:
        return records.unsettled(records.view(id))
    except Damaged:  # the page says so, if it reaches the damage
        return {}


def _counted(records: Records, id: str, total: int) -> int:
    """Without the number that only its closing phase has."""
    with suppress(Damaged):
        if (final := records.view(id)).ending and final.closed_at is not None:
            return final.iterations
    return total


def event_page(ledger: Ledger, id: str, seq: int, live: str) -> str:
    """Any event of a call gives the whole call, with all its attempts."""
    records = Records(ledger)
    view = records.view(id, _checked(records, id, seq) - 1)
    before = view.fields
    (event,) = records.advance(id, view, seq)
    page = _frame(records, id, live) | {"event": event, "number": records.iteration_at(id, seq)}
    page["entries"] = Entries(records.unfinished_output(id), _unended(records, id))
    if not isinstance(event, models.CallEvent):
        return fill("event.html", **page, call=None, moment=Moment(event, before, view.fields))
    calls = view.open_step.calls
    outer = calls.get(outer_key(event.within))
    view = records.view(id, calls[event.key].first - 1)
    gatherer = Gatherer(view, 2**62, {})
    with suppress(Damaged):  # which lies past the event
        for later in records.advance(id, view):
            gatherer.add(later, view)
            is_its_end = isinstance(later, models.CallFinished) and later.key == event.key and later.outcome == "ok"
            if is_its_end or isinstance(later, models.Step | models.Closing):
                break
    call = gatherer.current.steps[0].calls[event.key]
    recorded = [("arguments", outline(call.arguments)), *([("result", outline(call.end.result))] if call.end else [])]
    return fill("event.html", **page, call=call, outer=outer, recorded=recorded)


def state_page(ledger: Ledger, id: str, seq: int, live: str) -> str:
    records = Records(ledger)
    state = records.view(id, _checked(records, id, seq)).state
    fields = [(name, outline(value)) for name, value in state.items()]
    return fill("state.html", **_frame(records, id, live), seq=seq, number=records.iteration_at(id, seq), fields=fields)


def _checked(records: Records, id: str, seq: int) -> int:
    if (last := records.last(id)) and seq > last.seq:
        raise NotFound(f"run {id!r} has {count(last.seq, 'event')}.")
    return seq


def _frame(records: Records, id: str, live: str) -> dict[str, Any]:
    return {"id": id, "live": live, "site": Site(records.address)}
