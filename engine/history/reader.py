"""Loads runs from a ledger: the latest snapshot that can be used, and the events since."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ...events.errors import BadInput
from ...events.reader import LAST, check_id
from ...events.storage.connect import open_log
from ...events.storage.log import Log
from ...projections import LoopState
from ...projections.loop_state import fold
from ..execution.definition import typed_reader
from ..loop import Loop
from ..run import Run
from ..store import Loaded, RunStore
from .bank import RunsBank
from .snapshots import usable_snapshot


class Reader(RunStore):
    def __init__(self, log: Log, where: str) -> None:
        super().__init__(log)
        self._where = where
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self.threads.close()
        self.log.close()

    @contextmanager
    def reopened(self) -> Generator["Reader"]:
        if not self._closed or self._where == ":memory:":
            yield self
            return
        again = Reader(open_log(self._where, readonly=True), self._where)
        try:
            yield again
        finally:
            again.close()

    def load_with_sizes(self, run_id: str, at: int | None = None) -> Loaded:
        check_id(run_id)
        upto = LAST if at is None else at
        view, snapshot_bytes, event_bytes = usable_snapshot(self, run_id, at) or Loaded(LoopState())
        for row, event in self.rows(run_id, view.seq, upto):
            fold(view, event)
            event_bytes += len(row.payload)
        if at is not None and (at < 1 or view.seq != at):
            last = self.log.events.last(run_id)
            raise BadInput(f"run {run_id!r} has no event {at}: its events are 1 to {last and last.seq}.")
        return Loaded(view, snapshot_bytes, event_bytes)

    def run_of(self, run_id: str, loop: Loop[Any]) -> Run[Any]:
        view = self.load(run_id)
        return Run(view, self, typed_reader(loop, view))

    def bank_of(self, view: LoopState) -> RunsBank:
        return RunsBank(self.log, view.bank, view.hidden, None if view.shared_bank else view.definition.name)
