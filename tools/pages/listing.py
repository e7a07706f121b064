"""The page that lists a ledger's runs. One damaged run does not hide the others."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, get_args

from ...engine import Ledger, LedgerError, Run
from ...engine.ledger import reader_of
from ...engine.run import Status
from ...events.log import Log
from .render import fill

_PAGE = 100


class Listed(NamedTuple):
    id: str
    status: str
    run: Run | None
    problem: str = ""


def list_page(ledger: Ledger, search: str, status: str, page: int) -> str:
    log = reader_of(ledger).log
    every = _newest_first(log)
    ids = (id for id in every if search.lower() in id.lower())
    skipped = (page - 1) * _PAGE
    if status:
        matching = (row for row in _listed(ledger, _candidates(log, ids, status)) if row.status == status)
        rows = list(islice(matching, skipped, skipped + _PAGE + 1))
    else:
        rows = list(_listed(ledger, islice(ids, skipped, skipped + _PAGE + 1)))
    return fill(
        "runs.html",
        live="",
        location=log.location,
        total=len(every),
        rows=rows[:_PAGE],
        more=len(rows) > _PAGE,
        search=search,
        status=status,
        statuses=get_args(Status),
        page=page,
    )


def _newest_first(log: Log) -> list[str]:
    """A run that has lost its first event comes last."""
    ids: list[str] = []
    while openings := log.openings(ids[-1] if ids else None, 500):
        ids += [row.run_id for row in openings]
        if len(set(ids)) < len(ids):  # a damaged run with two openings would lead round in a circle
            break
    return list(dict.fromkeys(ids + log.run_ids()))


def _candidates(log: Log, ids: Iterator[str], status: str) -> Iterator[str]:
    """Most runs have finished, and their last row says so without a fold."""
    return (id for id in ids if (last := log.last(id)) and (last.kind == "finished") == (status == "finished"))


def _listed(ledger: Ledger, ids: Iterator[str]) -> Iterator[Listed]:
    for id in ids:
        try:
            run = ledger.get(id)
        except LedgerError as error:
            yield Listed(id, "damaged", None, str(error))
        else:
            yield Listed(id, run.status, run)
