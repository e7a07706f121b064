"""`loopledger calls`."""

import heapq
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args

import typer

from ....engine import BadInput, Run, Spend
from ....engine.records import Attempt, CallQuery, Outcome, Records, dollars, jsonable
from ...audit.call_totals import Total, grouping, totals
from ...export.spreadsheet import write_csv
from ...wording import clock, count, duration, money, one_line, preview, shortened, spent_text
from ..errors import print_error
from ..jobs import tags_of
from ..many_runs import ExitStatus
from ..terminal import DEFAULT_DB, AnyRunId, Db, Json, emit, note, reading, say, table

_ROWS = 50
_VALUE = 48  # characters of each value in the table
_COLUMNS = [
    *("run_id", "seq", "name", "at", "seconds", "outcome", "usd", "tokens", "cost_unknown", "iteration", "phase"),
    *("tags", "arguments", "result", "error"),
]


def command(
    run_id: AnyRunId = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with all these tags.")] = None,
    name: Annotated[list[str] | None, typer.Option("--name", metavar="NAME", help="Only these calls.")] = None,
    outcome: Annotated[
        list[str] | None,
        typer.Option("--outcome", metavar="OUTCOME", help=f"Only these: {', '.join(get_args(Outcome))}."),
    ] = None,
    contains: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only with this in the arguments, the result or the error.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Begun at or after this date or time (UTC).")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Begun before this one.")] = None,
    by: Annotated[str | None, typer.Option(metavar="GROUP", help="Add up by day, name, run or tag:KEY.")] = None,
    slowest: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the N that took longest.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List or add up the attempts at calls, in one run or in all."""
    if csv and as_json:
        raise BadInput("give --csv or --json, not both.")
    if by is not None:
        grouping(by)
    if by and slowest:
        raise BadInput("--slowest lists single attempts, so it does not go with --by.")
    query = CallQuery(run_id, tags_of(tag), name or None, outcome or None, contains, since, until)
    status = ExitStatus()
    with reading(db) as ledger:
        found = Records(ledger).attempts(query, lambda error: status.worsen(print_error(error)), arguments=not by)
        if slowest:
            found = iter(heapq.nlargest(slowest, found, key=lambda each: each.end.took if each.end else -1))
        if csv or as_json:
            rows = _group_rows(found, by) if by else map(_whole_row, found)
            if csv:
                write_csv(sys.stdout.buffer, [by, *Total().as_dict()] if by else _COLUMNS, rows)
            else:
                deque(map(emit, rows), 0)
        else:
            _show(found, by, slowest or _ROWS, query.text)
            if run_id is not None and not status.status:
                note(*_elsewhere(ledger.get(run_id)))
    raise typer.Exit(status.status)


def _whole_row(attempt: Attempt) -> dict[str, Any]:
    return jsonable(attempt.as_dict())


def _group_rows(found: Iterable[Attempt], by: str) -> Iterator[dict[str, Any]]:
    return ({by: group} | total.as_dict() for group, total in totals(found, by))


def _show(found: Iterable[Attempt], by: str | None, most: int, text: str) -> None:
    everything = Total()

    def counted() -> Iterator[Attempt]:
        for attempt in found:
            everything.add(attempt)
            yield attempt

    if by:
        headings = [by.removeprefix("tag:") if ":" in by else by.capitalize(), "Attempts", "Failures", "Spent"]
        headings += ["Tokens", "Time"]
        rows, right = [_group(group, total) for group, total in totals(counted(), by)], headings[1:]
    else:
        headings = ["Run", "Seq", "Began (UTC)", "Call", "Outcome", "Took", "Spent", "Arguments", "Result"]
        rows, right = [_row(attempt, text) for attempt in deque(counted(), most)], ["Seq", "Took", "Spent"]
    if not rows:
        note("No call matches.")
        return
    spent = spent_text(Spend.exactly(everything.nanos, everything.tokens), everything.unknown_costs)
    summary = f"{count(everything.attempts, 'attempt')}, {count(everything.failures, 'failure')}. Spent {spent}."
    say(table(headings, rows, right), "", summary)
    if not by and everything.attempts > most:
        note(f"These are the last {most}, and the sum is of all. --json and --csv give all, with whole values.")


def _group(group: str | None, total: Total) -> list[str]:
    counts = [f"{total.attempts:,}", f"{total.failures:,}"]
    spent = dollars(total.nanos) + " + unknown" * bool(total.unknown_costs)
    return ["(none)" if group is None else group, *counts, spent, f"{total.tokens:,}", duration(total.took)]


def _row(attempt: Attempt, text: str) -> list[object]:
    event, end = attempt.event, attempt.end
    given: dict[str, Any] = attempt.arguments or {}
    room = 2**26 if text else _VALUE
    arguments = [preview(value, room) for value in given.get("args", [])]
    arguments += [f"{key}={preview(value, room)}" for key, value in given.get("kwargs", {}).items()]
    result = preview(end.result, room) if end and end.outcome == "ok" else ""
    return [
        event.run_id,
        event.seq,
        clock(attempt.at).removesuffix(" UTC"),
        event.name,
        attempt.outcome,
        duration(end.took) if end else "",
        "unknown" if attempt.cost_unknown else dollars(event.nanos),
        _around(", ".join(arguments), text),
        _around(f"{end.error.type}: {end.error.message}" if end and end.error else result, text),
    ]


def _around(value: str, text: str) -> str:
    """The start of a value, or the part of it that has the text."""
    start = value.casefold().find(text) - _VALUE // 4
    return one_line(shortened(f"…{value[start:]}" if start > 0 else value, max(_VALUE, len(text) + _VALUE // 2)))


def _elsewhere(run: Run) -> Iterator[str]:
    """Where the rest of what `show` gives as spent is listed."""
    if run.parent and run.inherited:
        yield f"It also inherits {money(run.inherited)}, for calls that stand under the runs it was forked from."
    if run.children:
        spent = money(run.spent - run.inherited - run.paid)
        yield f"Its children spent {spent}, on calls that stand under their own ids, such as {run.children[0]!r}."
