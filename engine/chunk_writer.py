"""Takes chunks from called functions at once, and writes them in batches on a thread of its own."""

import os
import threading
import time
from contextlib import suppress

from ..events.errors import LedgerError
from ..events.storage.chunks import Batch, Source
from ..events.storage.log import Log
from ..events.values.tree import Tree

_EVERY = 0.02  # seconds


class ChunkWriter:
    """One for a ledger. Its thread lasts only while chunks are coming."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._begin()

    def _begin(self) -> None:
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._pending: dict[Source, Batch] = {}
        self._has_thread, self._pid = False, os.getpid()

    def add(self, source: Source, values: list[Tree], *, succeeded: bool | None = None) -> None:
        """`succeeded` is given with an attempt's last chunks."""
        if self._pid != os.getpid():
            self._begin()
        with self._lock:
            if not (batch := self._pending.get(source)):
                batch = self._pending[source] = Batch(source, time.time_ns() // 1000, [])
            batch.values.extend(values)
            if succeeded is not None:
                self._pending[source] = batch._replace(ended=time.time_ns() // 1000, succeeded=succeeded)
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._keep_writing, name="loopledger-chunks", daemon=True).start()

    def flush(self) -> None:
        """Before a call's end is committed, so that a watcher gets its chunks first."""
        with self._writing:
            with self._lock:
                batches, self._pending = list(self._pending.values()), {}
            if batches:
                with suppress(LedgerError):  # the run's next commit will meet the same fault, and report it
                    self._log.chunks.write(batches)

    def _keep_writing(self) -> None:
        while True:
            time.sleep(_EVERY)
            with self._lock:
                if not self._pending:
                    self._has_thread = False
                    return
            self.flush()
