"""The arguments and options that commands share, and the ledger that `--db` names.

    def command(run_id: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
        with reading(db) as ledger:
            run = ledger.get(run_id)
        emit({"id": run.id}) if as_json else say(table(["Run"], [[run.id]]))

A command raises `LedgerError` for one clear message and its exit status, or `typer.Exit(1)` for a check that failed.
"""

import os
import shlex
from contextlib import suppress
from typing import Annotated, Any

import typer

from ...engine import Ledger, LedgerError
from ...engine.records import Records, shown_url

DEFAULT_DB = "loopledger.db"

Db = Annotated[
    str, typer.Option("--db", envvar="LOOPLEDGER_DB", metavar="FILE", help="The ledger: a file or a postgresql:// URL.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")]
Output = Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="Where to write; - is standard output.")]
At = Annotated[int | None, typer.Option("--at", metavar="SEQ", help="The run as it was just after this event.")]


def known_ids(ctx: typer.Context, incomplete: str) -> list[str]:
    """For the shell's completion, which is given only ids that need no quoting."""
    with suppress(LedgerError), reading(ctx.params.get("db") or DEFAULT_DB) as ledger:
        return [each for each in Records(ledger).ids() if each.startswith(incomplete) and shlex.quote(each) == each]
    return []


RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.", autocompletion=known_ids)]
AnyRunId = Annotated[str | None, typer.Argument(metavar="ID", help="The run's id.", autocompletion=known_ids)]


def option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


def reading(db: str) -> Ledger:
    """For a command that only reads. It never creates or changes a file."""
    return Ledger(expanded(db), readonly=True)


def writing(db: str, *, create: bool = False) -> Ledger:
    return Ledger(expanded(db), create=create)


def is_new(db: str) -> bool:
    """Whether opening it to write would create a file."""
    return shown_url(db) is None and not os.path.exists(expanded(db))


def expanded(db: str) -> str:
    """What `--db` stands for."""
    if not db:
        raise LedgerError("--db is empty. Give a file, such as runs.db.")
    return os.path.expanduser(db)  # a shell leaves the tilde in `--db=~/runs.db`
