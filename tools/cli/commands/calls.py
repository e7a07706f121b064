"""`loopledger calls`."""

import heapq
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, get_args

import typer
from rich.cells import cell_len, set_cell_size
from rich.console import RenderableType
from rich.text import Text

from ....engine import BadInput, Run, Spend
from ....engine.records import Attempt, CallQuery, Outcome, Records, dollars, jsonable, view_of
from ...audit.call_totals import Total, grouping, totals
from ...conversation import Turn, request_of, turn_of
from ...export.spreadsheet import write_csv
from ...wording import arguments_text, clock, count, duration, money, one_line, preview, shortened, spent_text
from ..errors import print_error
from ..many_runs import ExitStatus
from ..options import DEFAULT_DB, AnyRunId, Db, Json, reading
from ..terminal import emit, note, say, table
from ..typed_values import tags_of

_ROWS = 50
_VALUE = 100  # characters that are shown of each value
_SEARCHED = 10**6  # and from which those are chosen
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
    """List or add up the attempts at calls, in one run or in all.

    --tag, --name and --outcome may be repeated. A damaged run is named, and the exit status is then 1.
    """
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

    lines = _grouped(counted(), by) if by else _listed(deque(counted(), most), text)
    if not lines:
        note("No call matches.")
        return
    spent = spent_text(Spend.exactly(everything.nanos, everything.tokens), everything.unknown_costs)
    say(*lines, "", f"{count(everything.attempts, 'attempt')}, {count(everything.failures, 'failure')}. Spent {spent}.")
    if not by and everything.attempts > most:
        note(f"These are the last {most}, and the sum is of all. --json and --csv give all, with whole values.")


def _grouped(found: Iterable[Attempt], by: str) -> list[RenderableType]:
    figures = ["Attempts", "Failures", "Spent", "Tokens", "Time"]
    rows = [
        [
            "(none)" if group is None else group,
            f"{total.attempts:,}",
            f"{total.failures:,}",
            dollars(total.nanos) + " + unknown" * bool(total.unknown_costs),
            f"{total.tokens:,}",
            duration(total.took),
        ]
        for group, total in totals(found, by)
    ]
    return [table([by.partition(":")[2] or by.capitalize(), *figures], rows, figures)] * bool(rows)


def _listed(attempts: Sequence[Attempt], text: str) -> list[RenderableType]:
    """The arguments and the result have lines of their own, since no terminal is wide enough for them as columns."""
    rows = [["Run", "Seq", "Began (UTC)", "Call", "Outcome", "Took", "Spent"], *map(_cells, attempts)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    heading, *padded = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)
    lines: list[RenderableType] = [Text(heading, "bold")] * bool(attempts)
    for line, attempt in zip(padded, attempts, strict=True):
        end, chat = attempt.end, request_of(attempt.event.name, attempt.arguments)
        turn = turn_of(chat.messages[-1]) if chat.messages else None
        sent = _said(turn, text) or f"({_part(arguments_text(attempt.arguments, _SEARCHED), text)})"
        lines += [line, Text(f"    {sent}", "dim")]
        if end and end.error:
            lines.append(Text(f"    -> {_part(f'{end.error.type}: {end.error.message}', text)}", "red"))
        elif end and end.outcome == "ok":
            given = _said(chat.reply(end.result), text) or _part(preview(end.result, _SEARCHED), text)
            lines.append(Text(f"    -> {given}", "dim"))
    return lines


def _said(turn: Turn | None, text: str) -> str | None:
    """A turn of a chat stands for the whole value, unless the text that is looked for is elsewhere."""
    if turn is None or text not in turn.text.casefold():
        return None
    return f"{one_line(turn.speaker, _VALUE)}: {_part(turn.text, text)}"


def _cells(attempt: Attempt) -> list[str]:
    event, end = attempt.event, attempt.end
    place = [one_line(event.run_id), str(event.seq), clock(attempt.at).removesuffix(" UTC"), one_line(event.name)]
    cost = "unknown" if attempt.cost_unknown else dollars(event.nanos)
    return [*place, attempt.outcome, duration(end.took) if end else "", cost]


def _part(value: str, text: str) -> str:
    """The part of a long value that has the text. Otherwise its start and its end, where a template is filled in."""
    found = value.casefold().find(text) if text else -1
    if len(value) > _VALUE and found < 0:
        value = f"{value[: _VALUE // 3]}…{value[-2 * _VALUE // 3 :]}"
    elif len(value) > _VALUE:
        start = max(0, found - _VALUE // 3)
        value = "…" * bool(start) + shortened(value[start:], max(_VALUE, len(text) + _VALUE // 2))
    return one_line(value)


def _elsewhere(run: Run) -> Iterator[str]:
    """Where the calls are listed that the run used and did not make."""
    if sources := view_of(run).sources:
        yield f"The calls that it was served from the record of {sources[-1].run_id!r} are in its `log`, and not here."
    if run.parent and run.inherited:
        yield f"It also inherits {money(run.inherited)}, for calls that stand under the runs it was forked from."
    if run.children:
        spent = money(run.spent - run.inherited - run.paid)
        yield f"Its children spent {spent}, on calls that stand under their own ids, such as {run.children[0]!r}."
