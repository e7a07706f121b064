"""`loopledger seal`."""

import os
import sys
from hashlib import sha256

from ....engine import BadInput
from ....engine.records import Records
from ...audit.seal import make_seal
from ...export.destination import destination
from ...wording import count, one_line
from ..hints import shell_line
from ..options import DEFAULT_DB, Db, Json, Output, reading
from ..terminal import emit, note


def command(output: Output = "-", db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Write a small file that pins every run, for `verify --seal`. Keep it elsewhere."""
    if output == "-" and (as_json or sys.stdout.isatty()):
        raise BadInput("name the file to write, with -o FILE.")
    path = os.path.expanduser(output)
    if output != "-" and os.path.isfile(path) and os.path.getsize(path):
        raise BadInput(f"{output} already exists. A seal never overwrites a file, since an older seal is evidence.")
    with reading(db) as ledger:
        seal = make_seal(Records(ledger))
        if output == "-":
            print(seal.text(), end="")
            return
        with destination(ledger, path) as stream:
            stream.write(content := seal.text().encode())
    if as_json:
        counts = {"runs": len(seal.runs), "tombstones": len(seal.tombstones)}
        emit({"file": output, **counts, "sha256": sha256(content).hexdigest()})
    else:
        tombstones = f" and {count(len(seal.tombstones), 'tombstone')}" * bool(seal.tombstones)
        note(
            f"Sealed {count(len(seal.runs), 'run')}{tombstones} in {one_line(output)}.",
            "Keep it where those who write to the ledger cannot change it.",
            f"To check: {shell_line('verify', '--seal', output, db=db)}",
        )
