"""The page that lists a ledger's runs."""

from itertools import islice
from typing import get_args

from ...engine import Ledger, Run
from ...engine.history.listing import candidates, read_each
from ...engine.ledger import reader_of
from ...events.lifecycle import Status
from .render import fill

_PAGE = 100


def list_page(ledger: Ledger, search: str, status: str, page: int) -> str:
    log = reader_of(ledger).log
    ids = (id for id in candidates(log, status or None) if search.lower() in id.lower())
    start, stop = (page - 1) * _PAGE, page * _PAGE + 1
    if status:
        runs = list(islice((run for run in read_each(ledger.get, ids, status) if isinstance(run, Run)), start, stop))
    else:  # every id is a row, so the earlier pages need not be read
        runs = list(read_each(ledger.get, islice(ids, start, stop)))
    return fill(
        "runs.html",
        live="",
        location=log.location,
        total=len(log.run_ids()),
        rows=runs[:_PAGE],
        more=len(runs) > _PAGE,
        search=search,
        status=status,
        statuses=get_args(Status),
        page=page,
    )
