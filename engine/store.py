"""What a run in progress needs of the past. `history/` builds on `execution/`, so the ledger hands this down."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from ..events.models import Memory
from ..events.reader import EventReader
from ..projections import LoopState
from ..projections.ranking import Kind, Tally


class Loaded(NamedTuple):
    view: LoopState
    snapshot_bytes: int = 0  # the size of the snapshot that the fold began from
    event_bytes: int = 0  # and of the events folded since


class Memories(Protocol):
    """The ReasoningBank, as a run sees it."""

    def recall(self, query: str, k: int, *, like: Mapping[str, float] | None, kind: Kind | None) -> list[Memory]: ...
    def success_rates(self) -> dict[str, Tally]: ...
    def trajectory(self, run_id: str) -> Iterator[Memory]: ...


class RunStore(EventReader, ABC):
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
