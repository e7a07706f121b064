"""A ledger's runs, newest first. One that cannot be read is named, and does not hide the others."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, get_args

from ...events.chain import Row, payload_of
from ...events.errors import BadInput, Damaged, LedgerError, RunErased
from ...events.lifecycle import KINDS, WAITS, Status
from ...events.storage.log import Log
from ..run import Run


class Unreadable(NamedTuple):
    """A run that is damaged, or that a newer version wrote."""

    id: str
    error: LedgerError


def candidates(log: Log, status: str | None = None, tags: Mapping[str, str] | None = None) -> Iterator[str]:
    """The ids that may match, from first and last rows alone. A run that has lost its first event comes last."""
    if status is not None and status not in get_args(Status):
        raise BadInput(f"there is no status {status!r}. A run is one of: {', '.join(get_args(Status))}.")
    seen: set[str] = set()
    before = None
    # A damaged run with two first rows would lead round in a circle.
    while page := [row for row in log.events.first_rows(before, 100) if row.run_id not in seen]:
        for row in page:
            if row.run_id not in seen and _may_match(log, row, status, tags):
                yield row.run_id
            seen.add(row.run_id)
        before = page[-1].run_id
    yield from (run_id for run_id in log.events.run_ids() if run_id not in seen)


def _may_match(log: Log, first: Row, status: str | None, tags: Mapping[str, str] | None) -> bool:
    with suppress(LedgerError, TypeError, AttributeError):  # reading the run will say what is wrong with it
        if tags and "uid" in (fields := payload_of(first)) and not tags.items() <= fields.get("tags", {}).items():
            return False
    last = status and log.events.last(first.run_id)
    if not last or last.kind not in KINDS:
        return True
    kind = KINDS[last.kind]
    with suppress(LedgerError):
        kind = KINDS.get(payload_of(last).get("also", ""), kind) if last.version < kind.version else kind
    after = kind.status or kind.during
    if (status == "ready" and after in WAITS) or (status == "paused" and after == "ready"):
        return True  # that hangs on what has arrived, and on where the run came from
    return after in ("unfinished", "running" if status == "interrupted" else status)


def read_each(
    get: Callable[[str], Run], ids: Iterable[str], status: str | None = None, tags: Mapping[str, str] | None = None
) -> Iterator[Run | Unreadable]:
    """Those that match, and those of which that cannot be told."""
    for run_id in ids:
        try:
            run = get(run_id)
        except RunErased:  # since it was found
            continue
        except (BadInput, Damaged) as error:
            yield Unreadable(run_id, error.seen_from(run_id) if isinstance(error, Damaged) else error)
        else:
            if status in (None, run.status) and (tags or {}).items() <= run.tags.items():
                yield run
