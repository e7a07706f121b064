"""Commands that take in many runs: one that cannot be read is reported, and does not hide the others."""

from collections.abc import Generator, Mapping
from contextlib import contextmanager

from ...engine import BadInput, Damaged, Ledger, Run
from ...engine.records import Records
from .errors import BAD_INPUT, FAILED, HALTED, print_error

_SEVERITY = [0, HALTED, FAILED, BAD_INPUT]


class ExitStatus:
    """The gravest exit status so far."""

    def __init__(self) -> None:
        self.status = 0

    def worsen(self, status: int) -> None:
        self.status = max(self.status, status, key=_SEVERITY.index)

    @contextmanager
    def reporting_errors(self) -> Generator[None]:
        try:
            yield
        except (BadInput, Damaged) as error:
            self.worsen(print_error(error))


def readable_runs(
    ledger: Ledger,
    outcome: ExitStatus,
    status: str | None = None,
    tags: Mapping[str, str] | None = None,
    limit: int | None = None,
) -> list[Run]:
    """Newest first."""
    runs: list[Run] = []
    for run in Records(ledger).runs(status, tags):
        if not isinstance(run, Run):
            outcome.worsen(print_error(run.error))
            continue
        runs.append(run)
        if len(runs) == limit:
            break
    return runs
