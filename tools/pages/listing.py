"""The page that lists a ledger's runs."""

from itertools import islice
from typing import get_args

from ...engine import Ledger, Run
from ...engine.records import Records, lifecycle
from .render import fill

_PAGE = 100


def list_page(ledger: Ledger, search: str, status: str, page: int) -> str:
    records = Records(ledger)
    start = (page - 1) * _PAGE
    if status:  # of a run that cannot be read, the status is not known
        found = (run for run in records.runs(status, search=search) if isinstance(run, Run))
        runs = list(islice(found, start, start + _PAGE + 1))
    else:
        runs = list(islice(records.runs(search=search, skip=start), _PAGE + 1))
    return fill(
        "runs.html",
        live="",
        location=records.location,
        total=len(records.ids()),
        rows=runs[:_PAGE],
        more=len(runs) > _PAGE,
        search=search,
        status=status,
        statuses=get_args(lifecycle.Status),
        page=page,
    )
