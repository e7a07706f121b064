"""What is left of the runs that were erased."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from ...events.errors import Damaged
from ...events.models import Erased
from ...events.reader import EventReader
from ...events.times import time_of
from ...projections import Spend


@dataclass(frozen=True)
class Tombstone:
    """What the ledger keeps of an erased run. It has none of the run's state, calls, memories or tags.

    Attributes:
        id: The run's id, which can never be used again in this ledger.
        at: When the run was erased, in UTC.
        by: Who erased it.
        why: The reason that they gave, if any.
        head: The hash of the run's last event.
        seq: The number of that event.
        events: How many events were removed. Those that a fork inherited stay with its parent.
        calls: How many attempts at calls had reported back.
        memories: How many experiences and lessons were removed from the bank.
        paid: What the run's own calls cost, as in `Run.paid`.
        accounts: What the run spent from each account. The accounts still count it.
        recalled_by: The runs that were not erased with it and have recalled its memories, and so hold copies of them.
            A child is named together with the runs above it.
    """

    id: str
    at: datetime
    by: str
    why: str
    head: str
    seq: int
    events: int
    calls: int
    memories: int
    paid: Spend
    accounts: dict[str, Spend]
    recalled_by: list[str]


def tombstone_of(event: Erased) -> Tombstone:
    return Tombstone(
        id=event.run_id,
        at=time_of(event.at),
        by=event.by,
        why=event.why,
        head=event.head,
        seq=event.last,
        events=event.events,
        calls=event.calls,
        memories=event.memory_count,
        paid=Spend.exactly(event.nanos, event.tokens),
        accounts={
            name: Spend.exactly(sum(day[1] for day in charges.days), sum(day[2] for day in charges.days))
            for name, charges in event.accounts.items()
        },
        recalled_by=event.recalled_by,
    )


def tombstones(reader: EventReader, on_damage: Callable[[Damaged], object]) -> Iterator[Tombstone]:
    """Oldest first."""
    for run_id in reader.log.erasures.ids():
        try:
            if event := reader.tombstone(run_id):
                yield tombstone_of(event)
        except Damaged as damage:
            on_damage(damage)
