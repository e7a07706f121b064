"""Commands that take in many runs: one that cannot be read is reported, and does not hide the others."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress

from ...engine import Ledger, Run
from ...engine.ledger import reader_of
from ...engine.run import Status
from ...events import BadInput, Damaged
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
    status: Status | None = None,
    tags: Mapping[str, str] | None = None,
    limit: int | None = None,
) -> list[Run]:
    """Newest first."""
    with suppress(BadInput, Damaged, ValueError):
        return ledger.list(status, tags, limit)
    runs: list[Run] = []
    for run_id in reader_of(ledger).log.run_ids():
        with outcome.carrying_on():
            runs.append(ledger.get(run_id))
    wanted = (run for run in runs if status in (None, run.status) and (tags or {}).items() <= run.tags.items())
    return sorted(wanted, key=lambda run: run.started, reverse=True)[:limit]
