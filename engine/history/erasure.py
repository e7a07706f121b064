"""Chooses the runs to erase, refuses what would harm others, and leaves a tombstone for each.

It works from rows and not from the fold, so that a damaged run can be erased too.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, NamedTuple, cast

from ...events.chain import GENESIS, Row, payload_of, seal
from ...events.errors import BadInput, Damaged, LedgerError, RunErased, RunHeld
from ...events.lifecycle import KINDS
from ...events.models import Erased
from ...events.reader import LAST
from ...events.storage import erasing
from ...events.storage.indexing import memories_in
from ...events.storage.log import BUSY_TIMEOUT
from ...events.storage.runs import rests_on
from ...events.storage.sql import Execute
from ...events.values.masking import Secrets
from ...projections.spend import NOTHING
from ..calls.waits import now
from ..execution import control
from ..execution.sending import user
from ..execution.start import checked_tags
from ..journal import holding
from .filters import Time, micros, texts_of
from .listing import candidates
from .reader import Reader
from .tombstones import Tombstone, tombstone_of

_NAMED = 20  # runs in one message
_LONGEST = 2000  # characters of `by` and of `why`


class Choice(NamedTuple):
    """What the caller asked for."""

    id: str | Collection[str] | None = None
    tags: Mapping[str, str] | None = None
    before: Time | None = None
    forks: bool = False
    cancel: bool = False


class Plan(NamedTuple):
    last_rows: dict[str, Row]  # of each run that would go, oldest run first
    callers: dict[str, str]  # for each child among them, the run at its top

    @property
    def unfinished(self) -> list[str]:
        """A child goes with its caller in any state, since one that failed is never finished."""
        return [id for id, row in self.last_rows.items() if row.kind != "finished" and id not in self.callers]


class _Opening(NamedTuple):
    """What a run's first event says."""

    tags: dict[str, str]
    callers: list[str]
    rests_on: set[str]


def plan(reader: Reader, choice: Choice) -> Plan:
    """It changes nothing."""
    ids, tags = texts_of("id", choice.id), checked_tags(choice.tags)
    before = None if choice.before is None else micros("before", choice.before)
    if ids is None and not tags and before is None:
        raise BadInput("say which runs to erase: by id, by tags or by age.")
    reader.log.erasures.check_allowed()
    runs = {id: _opening(reader, id) for id in candidates(reader.log, newest_first=False)}
    for id in sorted((ids or set()) - runs.keys()):
        if not reader.tombstone(id):
            raise reader.unknown(id)
    # A child that was imported alone has no caller here.
    tops = {id: next(filter(runs.__contains__, run.callers), id) for id, run in runs.items()}
    chosen = {
        id
        for id, run in runs.items()
        if (tops[id] == id if ids is None else id in ids)
        and tags.items() <= run.tags.items()
        and (before is None or _last(reader, id).at < before)
    }
    for id in sorted(id for id in chosen if tops[id] not in chosen):
        raise BadInput(
            f"run {id!r} is a child of {tops[id]!r}, which needs it. Erase that run, and its children go too."
        )
    chosen = _with_forks(chosen, runs, tops, choice.forks)
    last_rows = {id: _last(reader, id) for id in runs if tops[id] in chosen}
    found = Plan(last_rows, {id: tops[id] for id in last_rows if tops[id] != id})
    if found.unfinished and not choice.cancel:
        raise BadInput(
            f"only finished runs can be erased, which leaves out {_listed(map(repr, found.unfinished))}. Nothing was "
            "erased. To end them first, add --cancel (in Python, cancel=True)."
        )
    return found


def _opening(reader: Reader, run_id: str) -> _Opening:
    with suppress(Damaged, ValueError, TypeError, IndexError):
        fields = payload_of(reader.log.events.read(run_id, 0, 1)[0])
        return _Opening(dict(fields.get("tags", {})), list(fields.get("caller", [])), rests_on(fields))
    return _Opening({}, [], set())


def _last(reader: Reader, run_id: str) -> Row:
    if (row := reader.log.events.last(run_id)) is None:
        raise reader.unknown(run_id)
    return row


def _with_forks(chosen: set[str], runs: Mapping[str, _Opening], tops: Mapping[str, str], forks: bool) -> set[str]:
    resting: defaultdict[str, set[str]] = defaultdict(set)
    for id, run in runs.items():
        for needed in run.rests_on & runs.keys():
            resting[tops[needed]].add(tops[id])
    reached, parents = sorted(chosen), dict[str, str]()
    for id in reached:
        for fork in sorted(fork for fork in resting[id] if fork not in chosen and fork not in parents):
            parents[fork] = id
            reached.append(fork)
    if parents and not forks:
        raise BadInput(
            f"a fork would be left without its past: {_listed(f'{a!r} (of {b!r})' for a, b in parents.items())}. "
            "Nothing was erased. To erase forks too, add --forks (in Python, forks=True)."
        )
    return set(reached)


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:_NAMED]) + f" and {len(every) - _NAMED:,} more" * (len(every) > _NAMED)


def erase(reader: Reader, choice: Choice, by: str | None, why: str) -> list[Tombstone]:
    signed = _checked("by", user() if by is None or by == "" else by), _checked("why", why)
    found = plan(reader, choice)
    if found.unfinished:
        _cancel(reader, found.unfinished)
        found = plan(reader, Choice(list(found.last_rows), forks=choice.forks, cancel=True))  # with newer children
    with ExitStack() as stack:
        for id in [id for id, row in found.last_rows.items() if row.kind != "finished"]:
            stack.enter_context(holding(reader.log, id))
            found.last_rows[id] = _last(reader, id)
        events = drafts(reader, found, *signed)

        def sealed(execute: Execute) -> list[Row]:
            columns, rows = (1, "erased", KINDS["erased"].version, now(), 0, 0, ""), list[Row]()
            for id, event in events.items():
                events[id] = event.model_copy(update={"accounts": erasing.with_periods(execute, event.accounts)})
                rows.append(seal(GENESIS, (id, *columns), events[id]))
            return rows

        if events:
            reader.log.erasures.erase(list(found.last_rows.values()), sealed)
    reader.log.erasures.clean_up()  # also after an earlier erasure that could not
    return [*map(tombstone_of, events.values())]


def _checked(name: str, text: str) -> str:
    if not isinstance(cast(object, text), str) or len(text) > _LONGEST:
        raise BadInput(f"{name} must be text of at most {_LONGEST:,} characters, not {text!r:.60}")
    return Secrets().mask_text(text.encode(errors="replace").decode())


def _cancel(reader: Reader, ids: list[str]) -> None:
    """A run that is going ends before its next step or call. A damaged one cannot end, and is erased as it is."""
    deadline = time.monotonic() + BUSY_TIMEOUT

    def goes_on(id: str) -> bool:
        with suppress(Damaged, RunErased):
            control.request(reader, id, "cancel")
            return _last(reader, id).kind != "finished"
        return False

    while ids := list(filter(goes_on, ids)):
        if time.monotonic() > deadline:
            raise RunHeld(
                f"nothing was erased, since a step or a call is still going in {_listed(map(repr, ids))}. The runs are "
                "cancelled: erase again once they have ended."
            )
        time.sleep(0.1)


def drafts(reader: Reader, found: Plan, by: str = "", why: str = "") -> dict[str, Erased]:
    """The tombstone that each run would leave."""
    fields = {id: _summary(reader, last) for id, last in found.last_rows.items()}
    holders: defaultdict[str, set[str]] = defaultdict(set)
    if any(each["memory_count"] for each in fields.values()):
        with_callers = cache(partial(_with_callers, reader))
        for id, holder in reader.log.erasures.recalls(fields):
            holders[id].update(with_callers(holder))
    return {id: Erased(run_id=id, by=by, why=why, recalled_by=sorted(holders[id]), **fields[id]) for id in fields}


def _with_callers(reader: Reader, run_id: str) -> list[str]:
    """They are given what a child found, and it cannot be erased without them."""
    return [run_id, *(id for id in _opening(reader, run_id).callers if reader.exists(id))]


def _summary(reader: Reader, last: Row) -> dict[str, Any]:
    counts, imported, paid = Counter[str](), reader.log.erasures.imported(last.run_id), NOTHING

    def charged_here() -> Iterator[Row]:
        after = -LAST
        while page := reader.log.events.read(last.run_id, after, 1000):
            for row in page:
                counts.update(events=1, calls=int(row.kind == "call_finished"))
                with suppress(LedgerError, ValueError, TypeError, LookupError, AttributeError):
                    counts["memory_count"] += len(memories_in(row).memories)
                if row.version > 1 and row.seq not in imported:
                    yield row
            after = page[-1].seq

    accounts = erasing.charges_of(charged_here())
    with suppress(Damaged):
        paid = reader.load(last.run_id).spending.own
    spend = {"nanos": paid.nanos, "tokens": paid.tokens, "accounts": accounts}
    return {"head": last.hash.hex(), "last": last.seq, "memory_count": 0, **counts, **spend}
