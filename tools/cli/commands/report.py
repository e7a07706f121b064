"""`loopledger report`."""

import os
import sys

from ....engine import BadInput
from ....engine.records import Records
from ...export.destination import destination
from ...pages.reading import Reading
from ...pages.render import run_page
from ...wording import one_line
from ..options import DEFAULT_DB, Db, Json, Output, RunId, reading
from ..terminal import emit, note


def command(
    run_id: RunId,
    output: Output = "-",
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write a run as one HTML page that needs no network."""
    if not output or (output == "-" and (as_json or sys.stdout.isatty())):
        raise BadInput("name the file to write, with -o FILE.")
    with reading(db) as ledger:
        read = Reading(Records(ledger), run_id)
        html, verification = run_page(ledger, read), read.verification
        with destination(ledger, sys.stdout.buffer if output == "-" else os.path.expanduser(output)) as stream:
            stream.write(html.encode())
    if as_json:
        emit({"id": run_id, "file": output, "verified": verification.ok})
    elif output != "-":
        note(f"Wrote the report of run {run_id!r} to {one_line(output)}.")
    if not verification.ok:
        note(f"The run is damaged at event {verification.seq}, and the page says so: {one_line(verification.problem)}.")
