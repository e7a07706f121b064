"""`loopledger export`."""

import os
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from ....engine import BadInput, Ledger
from ...export.collector import send_spans
from ...export.destination import File, destination
from ...export.iterations import export_csv
from ...export.spans import export_spans, opentelemetry
from ...export.transfer import export_run
from ...wording import count, one_line
from ..hints import shell_line
from ..options import DEFAULT_DB, Db, Json, Output, RunId, reading
from ..terminal import emit, note


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"
    spans = "spans"


def command(
    run_id: RunId,
    output: Output = "-",
    format: Annotated[
        Format | None,
        typer.Option(
            help="jsonl: the events, for `import`. csv: the iterations, the default for a .csv FILE. "
            "spans: OpenTelemetry spans as JSON.",
            show_default=False,
        ),
    ] = None,
    otlp: Annotated[
        str | None, typer.Option(metavar="URL", help="Send the spans to this OTLP/HTTP collector instead.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write a run's events as JSON Lines, its iterations as CSV, or its OpenTelemetry spans."""
    format = format or (Format.csv if output.lower().endswith(".csv") else Format.spans if otlp else Format.jsonl)
    if otlp is not None and (output != "-" or format != Format.spans):
        raise BadInput("--otlp URL sends spans to a collector, so it goes with neither -o nor another --format.")
    if output == "-" and not otlp and (as_json or (format == Format.jsonl and sys.stdout.isatty())):
        raise BadInput("name the file to write, with -o FILE.")
    to = sys.stdout.buffer if output == "-" else os.path.expanduser(output)
    with reading(db) as ledger:
        head = {}
        if format == Format.jsonl:
            exported = export_run(ledger, run_id, to)
            noun, written, head = "event", exported.events, {"head": exported.head}
        elif format == Format.csv:
            noun, written = "iteration", export_csv(ledger, run_id, to)
        else:
            noun, written = "span", send_spans(ledger, run_id, otlp) if otlp else _spans_written(ledger, run_id, to)
    if as_json:
        emit({"id": run_id, f"{noun}s": written} | head)
    elif otlp:
        note(f"Sent {count(written, noun)} of run {run_id!r}.")
    elif output != "-":
        note(f"Wrote {count(written, noun)} of run {run_id!r} to {one_line(output)}.")
        note(*(f"Head {digest}" for digest in head.values()))
    if format == Format.jsonl and not as_json:
        search = shell_line("calls", "--contains", "TEXT", db=db)
        note(f"An export has the hashed bytes, where arguments may be changes to earlier ones. To search: {search}")


def _spans_written(ledger: Ledger, run_id: str, to: File) -> int:
    sdk = opentelemetry("sdk.trace.export")

    def line(span: Any) -> bytes:
        return span.to_json(indent=None).encode() + b"\n"

    with destination(ledger, to) as stream:
        return export_spans(ledger, run_id, sdk.ConsoleSpanExporter(out=stream, formatter=line))
