"""The eventsourcing library on SQLite, which it puts in WAL mode, with a snapshot every 100 events."""

from collections.abc import Callable
from uuid import UUID

from eventsourcing.application import AggregateNotFoundError, Application
from eventsourcing.domain import Aggregate, event

ID = UUID(int=1)


class Run(Aggregate):
    def __init__(self) -> None:
        self.n, self.text, self.items = 0, "", []

    @staticmethod
    def create_id() -> UUID:
        return ID

    @event("Replaced")
    def replace(self, text: str) -> None:
        self.n, self.text = self.n + 1, text

    @event("Appended")
    def append(self, text: str) -> None:
        self.n += 1
        self.items.append(text)


class Runs(Application):
    snapshotting_intervals = {Run: 100}  # noqa: RUF012


def application(path: str) -> Runs:
    return Runs(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path})


def run(path: str, work: Callable[[int], str], growing: bool) -> None:
    app = application(path)
    try:
        aggregate = app.repository.get(ID)
    except AggregateNotFoundError:
        aggregate = Run()
    while True:
        (aggregate.append if growing else aggregate.replace)(work(aggregate.n))
        app.save(aggregate)


def read(path: str) -> int:
    with application(path) as app:
        return sum(1 for _ in app.events.get(ID))
