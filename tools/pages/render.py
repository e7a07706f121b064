"""Fills the templates. Every value passes through `safe` and is then escaped, so recorded text stays text."""

import shlex
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from ...engine import Ledger, Run, Verification
from ...engine.records import Records, Tree, check_id, lifecycle
from .. import wording
from .charts import Front, score_chart, spend_chart
from .diagram import Diagram
from .entries import add_unfinished_output, failure, traceback
from .history import history_table
from .limits import limits_used
from .summary import RunSummary
from .timeline import rows

if TYPE_CHECKING:
    from jinja2 import Environment

_CITED = 3  # experiences quoted under a lesson
_FIELDS = 60
_LISTED = 10  # open questions, and other waits
_CHILDREN = 100
_STATE = 30_000  # characters, shared among a state's fields


def report(ledger: Ledger, id: str) -> str:
    """The run `id` of a `ledger` as one HTML page that needs no network. A damaged run gets a page that says so."""
    return run_page(ledger, id)[0]


def run_page(ledger: Ledger, id: str, start: int = 1, live: str | None = None) -> tuple[str, Verification]:
    """`start` is the event that the timeline opens at. A page that is served has a `live` mark of what it shows."""
    check_id(id)
    records = Records(ledger)
    held = records.held(id)  # asked before the events are read, since a runner may leave meanwhile
    verification = ledger.verify(id)
    # Only what was verified is shown: nothing past a fault, and nothing that a runner has added since.
    page: dict[str, Any] = {"id": id, "verification": verification, "live": live}
    if not verification.events:
        return fill("unreadable.html", **page), verification
    unsettled = records.unsettled(records.view(id, verification.events)) if verification.ok else {}
    summary = RunSummary(verification.events, start, id, unsettled)
    for event in records.stored_events(id, verification.events):
        summary.apply(event)
    view = summary.view
    status: str = view.status
    if (verification.seq or 0) > view.seq:
        status = "damaged"
    elif status == "running" and not (held or records.held(id)):
        status = "interrupted"
    run = records.run_at(view)
    if verification.ok and status in ("ready", *lifecycle.WAITS) and (latest := ledger.get(id)).seq == view.seq:
        run, status = latest, latest.status
    entries = summary.timeline.entries()
    add_unfinished_output(entries, records.unfinished_output(id))
    search = _search_card(run) if view.state.keys() >= {"evaluations", "seeds", "purse"} else None
    best_state = view.best_state
    if view.stall.best and best_state is None and verification.ok:
        best_state = records.view(id, view.stall.best.seq).state
    html = fill(
        "run.html",
        **page,
        view=view,
        status=status,
        halted=status in lifecycle.HALTED,
        summary=summary,
        questions=run.questions[:_LISTED] if verification.ok else [],
        other_waits=list(islice(wording.other_waits(view), _LISTED)),
        unread=run.unread,
        children=list(islice(records.descendants(run), _CHILDREN + 1)) if verification.ok else [],
        most_children=_CHILDREN,
        score=score_chart(summary),
        spend=spend_chart(summary),
        front=Front(view.pareto) if view.pareto.leading else None,
        diagram=Diagram(summary, halted=status != "running"),
        limits_used=limits_used(view, summary.spent),
        best_state=None if best_state is None else _fields(best_state),
        last_state=_fields(view.state),
        search=search,
        history=None if search else history_table(view.state),
        timeline=list(rows(entries)),
        shown={entry.seq for entry in entries},
        left_out=view.seq - sum(entry.seq - entry.first + 1 for entry in entries),
        evidence=_evidence(ledger, summary) if verification.ok else {},
    )
    return html, verification


def _search_card(run: Run) -> object:
    from .search import search_card  # which imports numpy

    return search_card(run)


def _fields(state: dict[str, Tree]) -> list[tuple[str, str]]:
    room = min(8000, _STATE // max(1, min(len(state), _FIELDS)))
    fields = [(wording.shortened(name), wording.prose(value, room)) for name, value in islice(state.items(), _FIELDS)]
    return fields + [("…", wording.count(len(state) - _FIELDS, "more field"))] * (len(state) > _FIELDS)


def _evidence(ledger: Ledger, summary: RunSummary) -> dict[int, str]:
    """The text of the first experiences that each lesson cites, by number."""
    cited = {number for lesson in summary.lessons for number in lesson.evidence[:_CITED]}
    earlier = islice(ledger.bank(summary.view.bank).trajectory(summary.view.id), max(cited | {0}))
    return {memory.number: wording.shortened(memory.text, 200) for memory in earlier if memory.number in cited}


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _option(value: object) -> str:
    return wording.shortened(value) if isinstance(value, str) else wording.brief(value, 60)


def _shown(value: object) -> object:
    return wording.safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__name__.rpartition(".")[0]),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = ("clip", "clock", "duration", "figure", "prose", "round_dollars", "shortened")
    filters: dict[str, Any] = {word: getattr(wording, word) for word in words}
    filters.update(counted=wording.count, commas="{:,}".format, failure=failure, traceback=traceback, quote=shlex.quote)
    filters["spelt"] = _option
    environment.filters.update(filters)
    return environment
