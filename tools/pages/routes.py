"""From an address to its page."""

import re
from collections.abc import Collection
from hashlib import sha256
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple, get_args
from urllib.parse import parse_qs

from ...engine import BadInput, Damaged, Ledger
from ...engine.records import Outcome, Records, RunErased, lifecycle, near
from .call_search import calls_page
from .comparison import diff_page
from .details import NotFound, event_page, iteration_page, state_page
from .listing import Filters, Listing
from .reading import Readings
from .render import run_page
from .templating import fill

PARAMETERS = {
    "": ("search", "status", "end", "tag", "page"),
    "run": ("id", "verify"),
    "iteration": ("id", "n", "part"),
    "event": ("id", "seq"),
    "state": ("id", "seq"),
    "calls": ("id", "text", "name", "outcome", "tag", "page"),
    "diff": ("a", "b", "whole"),
}


class Reply(NamedTuple):
    status: HTTPStatus
    body: str = ""
    media: str = "text/html"
    is_complete: bool = True  # if not, the page asks again at once


class BadQuery(BadInput):
    pass


class Query:
    def __init__(self, page: str, text: str) -> None:
        self.page, self._given, known = page, parse_qs(text, keep_blank_values=True), PARAMETERS[page]
        for name, values in self._given.items():
            if name not in known:
                hint = near(name, known) or f" It takes: {', '.join(known)}."
                raise BadQuery(f"this page has no filter {name!r:.40}.{hint}")
            if name != "tag" and len(values) > 1:
                raise BadQuery(f"{name} may be given only once.")

    def text(self, name: str, among: Collection[str] = ()) -> str:
        text = self._given.get(name, [""])[0]
        if among and text and text not in among:
            raise BadQuery(f"there is no {name} {text!r:.40}. It is one of: {', '.join(among)}.")
        return text

    def number(self, name: str) -> int:
        text = self.text(name).strip().replace(",", "") or "1"
        if not re.fullmatch("[1-9][0-9]{0,11}", text):
            raise BadQuery(f"{name} must be a whole number of 1 or more, not {text!r:.40}.")
        return int(text)

    def tags(self) -> list[str]:
        tags = list(dict.fromkeys(filter(str.strip, self._given.get("tag", []))))
        for tag in tags:
            if tag.find("=") < 1:
                raise BadQuery(f"a tag is given as KEY=VALUE, such as customer=acme, not {tag!r:.40}.")
        return tags


def answer(
    ledger: Ledger, listing: Listing, readings: Readings, query: Query, shown: str | None, kept: list[int]
) -> Reply:
    """`shown` is the mark of the page that the reader already has, and `kept` the iterations that are open in it."""
    if not query.page:
        status = query.text("status", get_args(lifecycle.Status))
        filters = Filters(query.text("search").strip(), status, query.text("end"), query.tags())
        html, is_complete = listing.page(ledger, filters, query.number("page"))
        return Reply(HTTPStatus.OK, html, is_complete=is_complete)
    ids = [query.text("a"), query.text("b")] if query.page == "diff" else [query.text("id")]
    try:
        mark = "" if query.page == "calls" and ids == [""] else "-".join(_mark(ledger, id) for id in ids)
        if mark and mark == shown:
            return Reply(HTTPStatus.NO_CONTENT)
        if query.page != "run":
            return Reply(HTTPStatus.OK, _page(ledger, query, ids, mark))
        anew = bool(query.text("verify")) and shown is None
        html = readings.use(Records(ledger), ids[0], anew, lambda reading: run_page(ledger, reading, mark, kept))
        return Reply(HTTPStatus.OK, html)
    except NotFound as error:
        return problem(HTTPStatus.NOT_FOUND, str(error))
    except RunErased as error:
        readings.forget(ids[0])
        return problem(HTTPStatus.GONE, str(error))


def _page(ledger: Ledger, query: Query, ids: list[str], mark: str) -> str:
    match query.page:
        case "iteration":
            return iteration_page(ledger, ids[0], query.number("n"), query.number("part"), mark)
        case "event":
            return event_page(ledger, ids[0], query.number("seq"), mark)
        case "state":
            return state_page(ledger, ids[0], query.number("seq"), mark)
        case "diff":
            return diff_page(ledger, ids[0], ids[1], bool(query.text("whole")), mark)
        case _:
            filters = {name: query.text(name) for name in ("id", "text", "name")}
            filters["outcome"] = query.text("outcome", get_args(Outcome))
            tags = {key: value for key, _, value in (tag.partition("=") for tag in query.tags())}
            if len(tags) < len(query.tags()):
                raise BadQuery("a run has one value for each tag, so give each key once.")
            return calls_page(ledger, filters, tags, query.number("page"), mark)


def _mark(ledger: Ledger, id: str) -> str:
    """Changes whenever a page of the run would: with its events, and with all that happens to it between them."""
    records = Records(ledger)
    if (last := None if "\0" in id else records.last(id)) is None:
        raise NotFound(f"there is no run {id!r} in {records.location}.{near(id, records.ids())}")
    facts: list[object] = [last, records.forks(id)]
    if last.status != "finished":
        try:
            run = ledger.get(id)
            facts += [run.status, run.unread, run.questions, records.unfinished_output(id)]
            facts += [(child.seq, child.status) for _, child in islice(records.descendants(run), 101)]
        except RunErased:
            raise
        except (BadInput, Damaged) as error:
            facts.append(str(error))
    return sha256(ascii(facts).encode()).hexdigest()[:16]


def problem(status: HTTPStatus, message: str) -> Reply:
    return Reply(status, fill("problem.html", live="", title=status.phrase, message=message))
