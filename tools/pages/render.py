"""A run's own page, which `report` writes and `ui` serves."""

from collections.abc import Collection
from itertools import islice
from typing import Any, NamedTuple

from ...engine import Ledger, Run
from ...engine.records import Records, Tree, lifecycle
from .. import wording
from ..offers import answer_offers, next_offers
from ..outline import Cutter
from .charts import Front, score_chart, spend_chart
from .diagram import Diagram
from .entries import Entries
from .history import history_table
from .limits import limits_used
from .reading import Reading
from .site import Site, url
from .standing import failed_call, recent_answers, streaming
from .summary import RunSummary
from .templating import fill
from .timeline import Timeline

_CITED = 3  # experiences quoted under a lesson
_FIELDS = 60
_LISTED = 10  # waits
_RELATIVES = 100  # children, and forks
_STATE = 100_000  # characters, shared among a state's fields


class _Fields(NamedTuple):
    facts: list[tuple[str, str]]
    is_cut: bool


def report(ledger: Ledger, id: str) -> str:
    """The run `id` of a `ledger` as one HTML page that needs no network. A damaged run gets a page that says so."""
    return run_page(ledger, Reading(Records(ledger), id))


def run_page(ledger: Ledger, reading: Reading, live: str | None = None, kept: Collection[int] = ()) -> str:
    """A page that is served has a `live` mark of what it shows. Its timeline has the iterations `kept`."""
    records, verification = Records(ledger), reading.verification
    id, view, site = verification.id, reading.summary.view, Site(records.address, served=live is not None)
    # Only what was verified is shown: nothing past a fault, and nothing that a runner has added since.
    page: dict[str, Any] = {"id": id, "verification": verification, "live": live, "site": site}
    if not verification.events:
        return fill("unreadable.html", **page)
    status: str = view.status
    if (verification.seq or 0) > view.seq:
        status = "damaged"
    elif status == "running" and not (reading.was_held or records.held(id)):
        status = "interrupted"
    run = records.run_at(view)
    if verification.ok and status not in ("finished", "failed") and (latest := ledger.get(id)).seq == view.seq:
        run, status = latest, latest.status
    outputs, forks = records.unfinished_output(id), records.forks(id)
    unsettled = records.unsettled(view) if verification.ok else {}
    entries = Entries(outputs, "running" if status == "running" else "unfinished")
    summary, timeline = reading.summary.so_far(unsettled), Timeline(records, view, site, entries, forks, unsettled)
    timeline.draw(id, summary.contents, kept)
    search = _search_card(run) if view.state.keys() >= {"evaluations", "seeds", "purse"} else None
    best_state = view.best_state
    if view.stall.best and best_state is None and verification.ok:
        best_state = records.view(id, view.stall.best.seq).state
    children = list(islice(records.descendants(run), _RELATIVES + 1)) if verification.ok else []
    questions = list(zip(run.questions, answer_offers(run), strict=False)) if verification.ok else []

    def link(number: int, _kind: str = "") -> str:
        return url("iteration", id=id, n=max(1, number)) if site.served else timeline.anchor(number)

    return fill(
        "run.html",
        **page,
        view=view,
        status=status,
        halted=status in lifecycle.HALTED,
        summary=summary,
        timeline=timeline,
        contents=summary.contents,
        checked=None if reading.is_new else reading.began,
        link=link,
        questions=questions,
        more_questions=len(run.questions) - len(questions) if verification.ok else 0,
        answers=list(islice(recent_answers(records, [run, *(child for _, child in children)]), _LISTED)),
        offers=next_offers(ledger, run) if verification.ok else [],
        failed_call=failed_call(summary.contents.gatherer.current) if status == "failed" else None,
        streaming=streaming(view, outputs) if status == "running" else [],
        other_waits=list(islice(wording.other_waits(view), _LISTED)),
        unread=run.unread,
        parted_in=records.iteration_at(id, view.ancestors[-1].seq + 1) if view.ancestors else None,
        children=children,
        forks=forks,
        most_relatives=_RELATIVES,
        score=score_chart(summary),
        spend=spend_chart(summary),
        front=Front(view, search and search.winner) if view.pareto.leading else None,
        diagram=Diagram(summary, halted=status != "running"),
        limits_used=limits_used(view, summary.spent),
        best_state=None if best_state is None else _fields(best_state),
        last_state=_fields(view.state),
        search=search,
        history=None if search else history_table(view.state),
        evidence=_evidence(ledger, summary) if verification.ok else {},
    )


def _search_card(run: Run) -> Any:
    from .search import search_card  # which imports numpy

    return search_card(run)


def _fields(state: dict[str, Tree]) -> _Fields:
    cutter = Cutter(min(20_000, _STATE // max(1, min(len(state), _FIELDS))))
    fields = [(wording.shortened(name), cutter.value(value)) for name, value in islice(state.items(), _FIELDS)]
    return _Fields(fields, cutter.has_cut or len(state) > _FIELDS)


def _evidence(ledger: Ledger, summary: RunSummary) -> dict[int, str]:
    """The text of the first experiences that each lesson cites, by number."""
    cited = {number for lesson in summary.lessons for number in lesson.evidence[:_CITED]}
    earlier = islice(ledger.bank(summary.view.bank).trajectory(summary.view.id), max(cited | {0}))
    return {memory.number: wording.shortened(memory.text, 200) for memory in earlier if memory.number in cited}
