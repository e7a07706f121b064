"""Moves a run between ledgers as JSON Lines, with its chain intact and, for a fork, its past."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

from ...engine import BadInput, Ledger
from ...engine.records import Records
from .destination import File, destination


@dataclass(frozen=True)
class Exported:
    """What `export_run` wrote.

    Attributes:
        id: The run.
        events: How many events it has.
        head: The hash of the last of them.
    """

    id: str
    events: int
    head: str


@dataclass(frozen=True)
class Imported(Exported):
    """What `import_run` read.

    Attributes:
        added: How many of the events the ledger did not have.
    """

    added: int  # the events that the ledger did not have


def export_run(ledger: Ledger, id: str, to: File) -> Exported:
    """Write the events of the run `id` of a `ledger` as JSON Lines. `to` is a path or a binary file."""
    run = ledger.get(id)
    with destination(ledger, to) as stream:
        Records(ledger).write_export(run, stream)
    return Exported(id, run.seq, run.head)


def import_run(ledger: Ledger | str | os.PathLike[str], file: File, *, head: str | None = None) -> Imported:
    """Verify an export, then add the events that the ledger lacks: all of them, or none.

    Args:
        ledger: An open ledger, or a path or URL. A new file is made only if the export is sound.
        file: The export, as a path or a binary file.
        head: A hash that you kept elsewhere. One of the export's events must have it.
    """
    with ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            name = os.fspath(file)
            try:
                file = stack.enter_context(open(name, "rb"))
            except OSError as error:
                raise BadInput(f"cannot read {name}: {error.strerror}.") from None
        else:
            name = str(getattr(file, "name", "the export"))
        view, added = Records.read_export(file, name, head, into=ledger)
    return Imported(view.id, view.seq, view.head.hex(), added)
