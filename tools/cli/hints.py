"""The commands that are suggested to the user, spelt for their shell and their ledger."""

import os

from ...engine import Ledger, Run
from ..offers import Offer, answer_offers, command_line, next_offers, words_for
from ..wording import one_line
from .options import DEFAULT_DB
from .shipped import SHIPPED


def shell_line(*words: str, db: str | None = None) -> str:
    """A loopledger command to paste into this shell, where a ledger that is the default need not be named."""
    return command_line(*words, db=None if db == (os.environ.get("LOOPLEDGER_DB") or DEFAULT_DB) else db)


def command_for(command: str, run_id: str, *flags: str, db: str, loop: str | None = None) -> str:
    """The command line that does something to a run."""
    return shell_line(*words_for(command, [run_id], *flags, *(("--loop", loop) if loop else ())), db=db)


def next_step(ledger: Ledger, run: Run, db: str, loop: str | None = None) -> list[str]:
    """How to go on with a run that has halted."""
    traceback = [Offer("For the traceback", words_for("log", [run.id], "--kind", "failed"))] * bool(run.error)
    offers = [*answer_offers(run), *traceback, *next_offers(ledger, run, loop)]
    if run.error and run.source in SHIPPED:  # `resume` would use the settings that are on record
        offers.append(Offer(f"To correct a setting, repeat your run command with --id {one_line(run.id)}"))
    return [f"{label}: {shell_line(*words, db=db)}" if words else label for label, words in offers]
