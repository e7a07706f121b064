"""Commands that take in many runs: one that cannot be read is reported, and does not hide the others."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager

from ...engine import Ledger, Run
from ...engine.history.listing import Unreadable, candidates, read_each
from ...engine.ledger import reader_of
from ...events.errors import BadInput, Damaged
from .failures import BAD_INPUT, FAILED, HALTED, complain

_GRAVITY = [0, HALTED, FAILED, BAD_INPUT]


class Outcome:
    """The gravest exit status so far."""

    def __init__(self) -> None:
        self.status = 0

    def worsen(self, status: int) -> None:
        self.status = max(self.status, status, key=_GRAVITY.index)

    @contextmanager
    def carrying_on(self) -> Generator[None]:
        try:
            yield
        except (BadInput, Damaged) as error:
            self.worsen(complain(error))


def readable_runs(
    ledger: Ledger,
    outcome: Outcome,
    status: str | None = None,
    tags: Mapping[str, str] | None = None,
    limit: int | None = None,
) -> list[Run]:
    """Newest first."""
    runs: list[Run] = []
    for run in read_each(ledger.get, candidates(reader_of(ledger).log, status, tags), status, tags):
        if isinstance(run, Unreadable):
            outcome.worsen(complain(run.error))
            continue
        runs.append(run)
        if len(runs) == limit:
            break
    return runs
