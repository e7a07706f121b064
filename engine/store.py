"""What a run in progress needs of the past. `history/` builds on `execution/`, so the ledger hands this down."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..events.models import Embedded, Memory
from ..events.reader import EventReader
from ..events.storage.log import Log
from ..projections import LoopState
from ..projections.ranking import Kind, Tally
from .chunk_writer import ChunkWriter
from .drivers import LedgerThreads
from .journal import Journal, check_not_cut
from .loop import Loop


class Loaded(NamedTuple):
    view: LoopState
    snapshot_bytes: int = 0  # the size of the snapshot that the fold began from
    event_bytes: int = 0  # and of the events folded since


class Memories(Protocol):
    """The ReasoningBank, as a run sees it."""

    def find(
        self,
        query: str,
        k: int,
        like: Mapping[str, float] | None,
        kind: Kind | None,
        newest: bool,
        meaning: Embedded | None,
    ) -> list[Memory]: ...
    def vectors(self, run_id: str, numbers: Container[int]) -> dict[int, tuple[str, bytes]]: ...
    def success_rates(self) -> dict[str, Tally]: ...
    def trajectory(self, run_id: str) -> Iterator[Memory]: ...


class RunStore(EventReader, ABC):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.threads, self.chunk_writer = LedgerThreads(log), ChunkWriter(log)

    def journal(self, run_id: str) -> Journal:
        """For the run's holder."""
        loaded = self.load_with_sizes(run_id)
        if not loaded.snapshot_bytes:
            check_not_cut(self.log, run_id, loaded.view.seq)
        return Journal(self.log, run_id, *loaded)

    @abstractmethod
    def run_of(self, run_id: str, loop: Loop[Any]) -> Any:
        """As a `Run`."""

    @abstractmethod
    def load_with_sizes(self, run_id: str, at: int | None = None) -> Loaded: ...

    def load(self, run_id: str, at: int | None = None) -> LoopState:
        """The run's state now, or just after event `at`."""
        return self.load_with_sizes(run_id, at).view

    @abstractmethod
    def bank_of(self, view: LoopState) -> Memories: ...

    @abstractmethod
    def reopened(self) -> AbstractContextManager["RunStore"]:
        """A `Run` reads its history on demand, which may be after its ledger was closed."""
