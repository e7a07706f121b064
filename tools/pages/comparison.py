"""The page of `diff`: two runs' curves, where they part, and what differs at the end."""

from ...engine import Ledger, Run
from ...engine.records import Records, jsonable, models, view_of
from ..audit.diff import diff
from ..changes import changes
from ..outline import WHOLE, Cutter
from .charts import scores_together
from .site import Site, url
from .summary import Curve, Sample
from .templating import fill

_ROOM = 4800


def diff_page(ledger: Ledger, a: str, b: str, is_whole: bool, live: str) -> str:
    records, runs, found = Records(ledger), (ledger.get(a), ledger.get(b)), diff(ledger, a, b)
    cutter, parting = Cutter(WHOLE if is_whole else _ROOM), found.parting
    first = parting and changes({parting.path: jsonable(parting.a)}, {parting.path: jsonable(parting.b)}, cutter)
    state = changes(view_of(runs[0]).state, view_of(runs[1]).state, cutter)

    def link(number: int, kind: str) -> str:
        return url("iteration", id=a if kind == "a" else b, n=number)

    return fill(
        "diff.html",
        live=live,
        site=Site(records.address),
        runs=runs,
        link=link,
        found=found,
        first=first,
        state=state,
        is_cut=cutter.has_cut,
        figures=[each for each in found.differences if not each.path.startswith("state")],
        chart=scores_together([_scores(records, run) for run in runs], parting and parting.iteration),
    )


def _scores(records: Records, run: Run) -> list[Sample]:
    curve = Curve()
    for event in records.stored_events(run.id, run.seq):
        for seen in (isinstance(event, models.Step) and event.observations) or ():
            if seen.score is not None:
                curve.add(Sample(seen.score, event.iteration, event.seq, seen.eligible))
    return curve.samples()
