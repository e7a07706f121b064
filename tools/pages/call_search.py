"""The page that searches the calls of one run, or of all."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, get_args

from ...engine import Damaged, Ledger, LedgerError
from ...engine.records import Attempt, CallQuery, Outcome, Records
from ..conversation import request_of, turn_of
from ..outline import Cutter, outline
from .site import Site
from .templating import fill

_PAGE = 50
_AROUND = 90  # characters


class Excerpt(NamedTuple):
    label: str
    parts: list[str]  # every second one is what was searched for


def calls_page(ledger: Ledger, filters: Mapping[str, str], tags: Mapping[str, str], page: int, live: str) -> str:
    """`filters` has `id`, `text`, `name` and `outcome`, each of which may be empty."""
    records, errors = Records(ledger), list[LedgerError]()
    name, outcome, text = filters["name"] or None, filters["outcome"] or None, filters["text"]
    CallQuery(None, tags, name, outcome, text)  # refuses a bad one, though there may be no run

    def found() -> Iterator[Attempt]:
        for id in [filters["id"]] if filters["id"] else records.candidates(None, tags):
            try:
                yield from records.attempts(CallQuery(id, tags, name, outcome, text), errors.append)
            except LedgerError as error:
                errors.append(error.seen_from(id) if isinstance(error, Damaged) else error)

    start = (page - 1) * _PAGE
    attempts = list(islice(found(), start, start + _PAGE + 1))
    return fill(
        "calls.html",
        live=live,
        site=Site(records.address),
        id=filters["id"],
        filters={**filters, "tag": [f"{key}={value}" for key, value in tags.items()]},
        outcomes=get_args(Outcome),
        rows=[(attempt, _excerpts(attempt, text)) for attempt in attempts[:_PAGE]],
        start=start,
        more=len(attempts) > _PAGE,
        page=page,
        errors=errors[:10],
    )


def _excerpts(attempt: Attempt, text: str) -> list[Excerpt]:
    """What was sent and what came back: the part that has the text, or else the part that tells most."""
    request, end = request_of(attempt.event.name, attempt.arguments), attempt.end
    others = ", ".join(f"{name}={outline(value)}".removeprefix("=") for name, value in request.others)
    turns = [(f"sent ({who})", said) for who, said in map(turn_of, request.messages[0 if text else -1 :][::-1])]
    sides: list[list[tuple[str, str]]] = [[*turns, ("sent", others)]]
    if end and end.error:
        sides.append([("error", f"{end.error.type}: {end.error.message}")])
    elif end and end.outcome == "ok":
        reply = request.reply(end.result)
        sides.append([*([("reply", reply.text)] if reply else []), ("result", outline(end.result))])
    return [excerpt for side in sides if (excerpt := _excerpt(side, text)).parts != [""]]


def _excerpt(values: list[tuple[str, str]], text: str) -> Excerpt:
    for label, value in values if text else ():
        if found := re.search(re.escape(text), value, re.IGNORECASE):
            before, after = value[: found.start()], value[found.end() :]
            before = "…" * (len(before) > _AROUND) + before[-_AROUND:]
            return Excerpt(label, [before, found[0], after[:_AROUND] + "…" * (len(after) > _AROUND)])
    return Excerpt(values[0][0], [Cutter(2 * _AROUND).text(values[0][1])])
