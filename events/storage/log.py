"""What the engine needs of a database, job by job. One contract suite holds both back ends to it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from ..chain import MAX_EVENT_BYTES, Row
from ..errors import LedgerError
from .accounts import Accounts
from .chunks import Chunks
from .earlier_snapshots import EarlierSnapshots, Snapshot
from .inbox import Inbox
from .runs import RunIndex
from .schedule import Schedule
from .sql import Execute

Request = Literal["pause", "cancel"]

SCHEMA = 2  # of the tables. Raise it with any change to them, or to an event that older versions could not read.
DEFAULT_BANK = "default"
COLUMNS = ["pos", *Row._fields]  # of the table `events`
PAGE_BYTES = MAX_EVENT_BYTES // 4  # a read ends early once it holds more payload than this
BUSY_TIMEOUT = 60.0  # seconds to wait for a database that is busy or away


class IndexedMemory(NamedTuple):
    id: int  # grows with the order of writing
    run_id: str
    seq: int
    body: str  # the memory's JSON, as in its event
    terms: str | None  # with a space between them. An index that an older version made has none
    model: str | None
    vector: bytes | None


class Commit(NamedTuple):
    """Some of one run's rows, and with them its snapshot, if there is a new one."""

    rows: list[Row]
    snapshot: Snapshot | None = None


class Events(Protocol):
    """The rows, which are only ever added to."""

    def append(self, rows: Iterable[Row], snapshot: Snapshot | None = None, *, imported: bool = False) -> None:
        """Commit the rows, the index of their memories and a run's snapshot: durably, and all or nothing.

        Raises `RunHeld` if a row's `(run_id, seq)` is taken.
        """
        ...

    def append_each(self, commits: Sequence[Commit]) -> list[LedgerError | None]:
        """For many runs, with as few syncs as can be. Gives the error of each, if it had one."""
        ...

    def append_if(self, run_id: str, decide: Callable[[Execute], Commit | None]) -> None:
        """Commit what `decide` gives, in the transaction in which it looked."""
        ...

    def read(self, run_id: str, after: int, limit: int) -> list[Row]:
        """A run's own rows that follow `after`, in order. Large rows may make it fewer than `limit`."""
        ...

    def last(self, run_id: str) -> Row | None: ...

    def has_imported(self, run_id: str, since: int = 0) -> bool:
        """Whether any of the run's own rows, from event `since` on, was appended as `imported`."""
        ...

    def run_ids(self) -> list[str]:
        """Every id that any row bears, but for the erased ones, sorted."""
        ...


class Snapshots(Protocol):
    """The latest of each run. It outlives the run's events, and so shows if they were deleted."""

    def get(self, run_id: str) -> bytes | None: ...

    def put(self, run_id: str, snapshot: bytes | None) -> None:
        """None deletes it. An erased run is given none."""
        ...

    def run_ids(self) -> list[str]: ...


class Holds(Protocol):
    """Who runs a run, and what others ask of them."""

    def check_writable(self) -> None: ...

    def take(self, run_id: str) -> bool:
        """Become the run's one runner, until `release` or the end of the process. Never waits."""
        ...

    def confirm(self, run_id: str) -> None:
        """Before money is spent: raises unless the run is still held, and what is committed will be found again."""
        ...

    def release(self, run_id: str) -> None: ...

    def held(self, run_id: str) -> bool:
        """Whether anyone holds the run. Asking never gets a runner refused."""
        ...

    def request(self, run_id: str, action: Request | None) -> None:
        """Leave a request for the run's holder. None withdraws a pause; nothing replaces or withdraws a cancel."""
        ...

    def requested(self, run_id: str) -> Request | None: ...

    def is_undisturbed(self, run_id: str, *, files: bool) -> bool:
        """True if it is plain at once that `requested` has nothing, and with `files`, that `confirm` would pass."""
        ...

    def undisturbed(self, run_ids: Collection[str]) -> set[str]:
        """Those of these held runs for which `requested` has nothing and `confirm` would pass. It raises nothing."""
        ...


class Listener(Protocol):
    def wait(self, seconds: float) -> bool:
        """Until the schedule may have changed since the last time, which it says, or for that long."""
        ...

    def close(self) -> None: ...


class BankIndex(Protocol):
    """Finds the memories that the events hold.

    In the default bank, `loop` narrows each answer to what the runs of one loop wrote.
    """

    def holders(
        self,
        bank: str,
        kind: str,
        terms: Sequence[str],
        before: int | None,
        limit: int,
        loop: str | None = None,
        *,
        few: bool = False,
    ) -> list[int]:
        """`id * SIZES + size` of the newest memories that hold all the terms, with ids below `before`.

        `few` says that one of the terms is known to be rare enough for all its matches to be read.
        """
        ...

    def read(self, bank: str, kind: str, ids: Sequence[int]) -> list[IndexedMemory]:
        """Newest first."""
        ...

    def counts(self, bank: str, kind: str, names: Sequence[str], loop: str | None = None) -> dict[str, int]:
        """For terms, and for the names that `indexing` has."""
        ...

    def models(self, bank: str, kind: str, loop: str | None = None) -> dict[str, int]:
        """How many vectors each model has made."""
        ...

    def vectors(
        self, bank: str, kind: str, model: str, after: int, loop: str | None = None
    ) -> tuple[list[tuple[int, bytes]], int]:
        """One model's vectors by rising id, from the one after `after`, and the checksum of all at that moment."""
        ...

    def of_run(self, run_id: str, after: int, limit: int) -> list[IndexedMemory]:
        """A run's own memories in order, from the one whose number follows `after`."""
        ...

    def tallies(self, bank: str, loop: str | None = None) -> dict[str, tuple[int, int]]:
        """For each strategy, how many experiences have an outcome and how many succeeded."""
        ...


class Erasures(Protocol):
    """The one way in which events are deleted. The methods that only read are in `erasing.py`."""

    def ids(self) -> list[str]: ...
    def imported(self, run_id: str) -> set[int]: ...
    def recalls(self, ids: Collection[str]) -> Iterator[tuple[str, str]]: ...

    def check_allowed(self) -> None: ...

    def erase(self, last_rows: Sequence[Row], tombstones: Callable[[Execute], list[Row]]) -> None:
        """Put tombstones in the place of the runs that end in these rows, and delete every copy: all or nothing."""
        ...

    def clean_up(self) -> None:
        """Remove from the database's files what erased rows have left there, as far as a client can."""
        ...


class Log(Protocol):
    """One open database. Safe to share between threads."""

    @property
    def location(self) -> str:
        """For messages: never holds a password."""
        ...

    @property
    def address(self) -> str:
        """The location as it opens from any folder."""
        ...

    @property
    def events(self) -> Events: ...
    @property
    def snapshots(self) -> Snapshots: ...
    @property
    def earlier_snapshots(self) -> EarlierSnapshots: ...
    @property
    def holds(self) -> Holds: ...
    @property
    def bank(self) -> BankIndex: ...

    @property
    def schedule(self) -> Schedule: ...
    @property
    def inbox(self) -> Inbox: ...
    @property
    def accounts(self) -> Accounts: ...

    @property
    def chunks(self) -> Chunks: ...
    @property
    def runs(self) -> RunIndex: ...
    @property
    def erasures(self) -> Erasures: ...

    def listener(self) -> Listener: ...

    def identity(self) -> str:
        """Differs between this ledger and any copy of it."""
        ...

    def reindex(self) -> None:
        """Make whatever table is missing, and index the events again."""
        ...

    def faults(self) -> list[str]:
        """What the database's own check of its files finds."""
        ...

    def backup(self, path: str) -> None:
        """Write a whole, consistent copy as a new SQLite ledger."""
        ...

    def close(self) -> None: ...
