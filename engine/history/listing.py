"""A ledger's runs, newest first. One that cannot be read is named, and does not hide the others."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

from ...events.errors import BadInput, Damaged, LedgerError, RunErased
from ...events.lifecycle import WAITS, Status
from ...events.storage.log import Log
from ..run import Run

# What a run's events must have led to, where its status also hangs on its holder, its inbox or where it came from.
_STORED_AS = {"interrupted": ["running"], "ready": ["ready", *WAITS], "paused": ["paused", "ready"]}


class Unreadable(NamedTuple):
    """A run that is damaged, or that a newer version wrote."""

    id: str
    error: LedgerError


class RunQuery(NamedTuple):
    status: str | None = None
    tags: Mapping[str, str] | None = None
    reason: str | None = None

    @property
    def is_for_all(self) -> bool:
        return self.status is None and not self.tags and self.reason is None

    def matches(self, run: Run) -> bool:
        has_tags = (self.tags or {}).items() <= run.tags.items()
        return has_tags and self.status in (None, run.status) and self.reason in (None, run.reason)


EVERY_RUN = RunQuery()


def candidates(log: Log, query: RunQuery = EVERY_RUN, *, newest_first: bool = True) -> Iterator[str]:
    """The ids that may match, from the indexes alone. Of all runs, those without a first event come last."""
    status, tags, reason = query
    if status is not None and status not in get_args(Status):
        raise BadInput(f"there is no status {status!r}. A run is one of: {', '.join(get_args(Status))}.")
    seen: set[str] = set()  # a damaged run may have two first events
    statuses = [] if status is None else _STORED_AS.get(status, [status])
    for run_id in log.runs.ids(tags, statuses, reason, newest_first=newest_first):
        if run_id not in seen:
            seen.add(run_id)
            yield run_id
    if query.is_for_all:
        yield from (run_id for run_id in log.events.run_ids() if run_id not in seen)


def read_each(get: Callable[[str], Run], ids: Iterable[str], query: RunQuery = EVERY_RUN) -> Iterator[Run | Unreadable]:
    """Those that match, and those of which that cannot be told."""
    for run_id in ids:
        try:
            run = get(run_id)
        except RunErased:  # since it was found
            continue
        except (BadInput, Damaged) as error:
            yield Unreadable(run_id, error.seen_from(run_id) if isinstance(error, Damaged) else error)
        else:
            if query.matches(run):
                yield run
