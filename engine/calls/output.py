"""`emit`: what a called function shows to watchers before it has a result."""

import os
import threading
from typing import Any

import orjson

from ...events.call_keys import failures_before, outer_key
from ...events.errors import BadInput, ValueRefused
from ...events.storage.chunks import Source
from ...events.values.codec import json_only
from ...events.values.split_secrets import StreamMasker
from .live_runtime import LiveRuntime
from .scope import Scope, current_scope

_LARGEST = 2**20  # bytes of a chunk
_MOST = 2**24  # bytes of an attempt's chunks. What follows is dropped


def emit(chunk: Any) -> None:
    """Inside a called function, show progress to whoever is watching with `Ledger.stream`.

    It does nothing outside a run, or on a process pool or a cluster.

    Args:
        chunk: Any JSON value of up to 1 MB. Once an attempt has emitted 16 MB, further chunks are dropped.
    """
    scope = current_scope.get()
    if scope is None or scope.closed or not isinstance(runtime := scope.runtime, LiveRuntime):
        return
    if not scope.outer:
        raise BadInput("emit() works inside a called function, not in the phase itself, which a resume runs again.")
    if runtime.pid == os.getpid():
        if scope.output is None:
            with runtime.lock:
                scope.output = scope.output or Output(runtime, scope)
        scope.output.add(chunk)


class Output:
    """The chunks of one attempt."""

    def __init__(self, runtime: LiveRuntime, scope: Scope) -> None:
        key, failures = outer_key(scope.within), failures_before(scope.within)
        view = runtime.view
        self._source = Source([*view.caller, view.id], scope.step, key, scope.function, failures + 1)
        self._masker, self._writer = StreamMasker(runtime.secrets), runtime.store.chunk_writer
        self._room, self._lock = _MOST, threading.Lock()
        runtime.secrets.scan()
        runtime.journal.before_commit = self._writer.flush

    def add(self, chunk: Any) -> None:
        try:
            data = orjson.dumps(json_only(chunk))
        except ValueRefused as refusal:
            raise refusal.under("chunk") from None
        if len(data) > _LARGEST:
            raise ValueRefused(f"it takes {len(data):,} bytes, and the limit is 1 MB", "chunk")
        with self._lock:
            self._room -= len(data)
            if self._room >= 0 and (free := self._masker.add(orjson.loads(data))):
                self._writer.add(self._source, free)

    def close(self, *, succeeded: bool) -> None:
        with self._lock:
            self._room = -1
            self._writer.add(self._source, self._masker.finish(), succeeded=succeeded)
