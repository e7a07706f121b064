"""The page that lists a ledger's runs, and adds up what those that match have spent."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from ...engine import BadInput, Damaged, Ledger, Run, Spend
from ...engine.records import CallQuery, Records, lifecycle, view_of
from ..audit.call_totals import grouping
from ..wording import loop_text
from .site import Site
from .templating import fill

_PAGE = 100
_GROUPS = 31  # rows in each table of spend
_PATIENCE = 1.5  # seconds, after which the totals are left to the page's next update

Shares = dict[tuple[str, str], Spend]  # by "tag", "day" or "account", and then by which


class Filters(NamedTuple):
    search: str
    status: str
    end: str
    tag: list[str]  # each as KEY=VALUE


@dataclass(slots=True)
class Row:
    """All that the list needs of a run, so that one that has not moved is read only once."""

    id: str
    head: object
    status: str = "damaged"
    error: str = ""
    reason: str | None = None
    loop: str = ""
    iterations: int = 0
    best: float | None = None
    paid: Spend = field(default_factory=Spend)
    inherited: Spend = field(default_factory=Spend)
    unknown_costs: int = 0
    active: int = 0
    began: int = 0
    tags: list[str] = field(default_factory=list[str])
    shares: Shares | None = None  # None until its calls have been read


class Listing:
    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}

    def page(self, ledger: Ledger, filters: Filters, page: int) -> tuple[str, bool]:
        """Also whether every run was counted. In a large ledger that takes several requests."""
        records, deadline = Records(ledger), time.monotonic() + _PATIENCE
        ids, start, unread = set(records.ids()), (page - 1) * _PAGE, 0
        self._rows = {id: row for id, row in self._rows.copy().items() if id in ids}
        matching: list[Row] = []
        for id in _candidates(records, filters):
            is_shown, last = len(matching) <= start + _PAGE, records.last(id)
            row = known if (known := self._rows.get(id)) and last and known.head == last.hash else None
            if row is None and not is_shown and time.monotonic() > deadline:
                unread += 1
                continue
            if row is None or (row.status != "finished" and (is_shown or filters.status)):  # a status moves by itself
                row = self._rows[id] = _read(ledger, id, last and last.hash, row and row.shares)
            if filters.status in ("", row.status) and filters.end in ("", row.reason) and {*filters.tag} <= {*row.tags}:
                matching.append(row)
        deadline = max(deadline, time.monotonic() + _PATIENCE / 3)
        for row in matching:
            if row.shares is None and time.monotonic() < deadline:
                row.shares = _shares(records, row)
        uncounted = unread + sum(row.shares is None for row in matching)
        html = fill(
            "runs.html",
            live="",
            site=Site(records.address),
            location=records.location,
            total=len(ids),
            matching=len(matching),
            unread=unread,
            uncounted=uncounted,
            counts=Counter(row.status for row in matching).most_common(),
            paid=sum((row.paid for row in matching), Spend()),
            unknown_costs=sum(row.unknown_costs for row in matching),
            tables=_tables(matching),
            most_groups=_GROUPS,
            rows=matching[start : start + _PAGE],
            more=len(matching) > start + _PAGE,
            filters=filters._asdict(),
            statuses=get_args(lifecycle.Status),
            reasons=sorted({filters.end, *(row.reason or "" for row in self._rows.copy().values())} - {""})[:100],
            page=page,
        )
        return html, not uncounted


def _candidates(records: Records, filters: Filters) -> Iterator[str]:
    tags = {key: value for key, _, value in (tag.partition("=") for tag in filters.tag if tag.count("=") == 1)}
    found = records.candidates(filters.status or None, tags, filters.end or None)
    return (id for id in found if filters.search.casefold() in id.casefold())


def _read(ledger: Ledger, id: str, head: object, shares: Shares | None) -> Row:
    try:
        run: Run = ledger.get(id)
    except (BadInput, Damaged) as error:
        return Row(id, head, error=str(error.seen_from(id) if isinstance(error, Damaged) else error), shares={})
    view = view_of(run)
    return Row(
        id,
        head,
        status=run.status,
        reason=run.reason,
        loop=loop_text(run.loop, run.version),
        iterations=run.iterations,
        best=view.stall.best and view.stall.best.score,
        paid=run.paid,
        inherited=run.inherited,
        unknown_costs=view.spending.unknown - view.spending.unknown_elsewhere,
        active=view.active,
        began=view.began,
        tags=[f"{key}={value}" for key, value in run.tags.items()],
        shares=shares if run.paid else {},
    )


def _shares(records: Records, row: Row) -> Shares:
    """Each call counts on the day that it began, as in `calls --by day`."""
    shares, day_of = defaultdict[tuple[str, str], Spend](Spend), grouping("day")
    try:
        for attempt in records.attempts(CallQuery(row.id), bool, arguments=False):
            if cost := Spend.exactly(attempt.event.nanos, attempt.event.tokens):
                for group in [("day", day_of(attempt) or ""), *(("account", name) for name in attempt.event.accounts)]:
                    shares[group] += cost
    except (BadInput, Damaged) as error:
        row.status, row.reason, row.error = "damaged", None, str(error)
    return shares


def _tables(rows: list[Row]) -> dict[str, list[tuple[str, int, Spend]]]:
    """Each group with its count of runs and its spend: the latest day first, and otherwise the most spent."""
    spent, runs = defaultdict[tuple[str, str], Spend](Spend), Counter[tuple[str, str]]()
    for row in rows:
        for group, cost in [*((("tag", tag), row.paid) for tag in row.tags), *(row.shares or {}).items()]:
            spent[group] += cost
            runs[group] += 1
    tables: dict[str, list[tuple[str, int, Spend]]] = {"tag": [], "day": [], "account": []}
    for group in sorted(spent, key=lambda group: (-spent[group].nanos, -spent[group].tokens, group)):
        tables[group[0]].append((group[1], runs[group], spent[group]))
    tables["day"].sort(key=lambda entry: entry[0], reverse=True)
    return tables
