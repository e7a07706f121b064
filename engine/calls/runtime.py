"""What the steps of one run share, while one process works on it or replays it."""

import asyncio
import os
import threading
from typing import Any

from ...events.models import InStep, Mark
from ...events.values.masking import Secrets
from ...events.values.tree import Tree
from ...projections import LoopState
from ..store import RunStore
from ..threads import background_loop, running_loop
from .matching import CallMatcher
from .prefixes import Prefixes


class Runtime:
    replaying = False

    def __init__(
        self, view: LoopState, store: RunStore, secrets: Secrets, deps: Any, home: asyncio.AbstractEventLoop | None
    ) -> None:
        """`home` is the event loop that called `arun`, if one did."""
        self.view, self.store, self.secrets, self.deps, self.home = view, store, secrets, deps, home
        self.pid = os.getpid()
        self.lock = threading.RLock()  # never held while the disk is used
        self.naming = threading.RLock()  # around working out which call it is that a phase has begun
        self.matcher = CallMatcher(view, store, secrets)
        self.prefixes = Prefixes()
        # These are not yet on record. They go with the next event, which is soon enough: nothing lasts that hangs on
        # them.
        self.readings: dict[str, Tree] = {}
        self.marks: dict[str, list[Mark]] = {}
        self.dropped: set[str] = set()

    def note(self, within: str, mark: Mark) -> None:
        with self.lock:
            self.marks.setdefault(within, []).append(mark)
            if mark[0] == "drop":
                self.dropped.add(mark[1])

    def recorded_marks(self, within: str) -> list[Mark]:
        return list(self.view.open_step.order.get(within, ()))

    def stamp(self, event: InStep) -> None:
        vars(event).update(readings=self.readings or None, order=self.marks or None)

    def forget_notes(self) -> None:
        self.readings, self.marks, self.dropped = {}, {}, set()

    @property
    def is_on_event_loop(self) -> bool:
        """Whether to block here is to block the run's own async code."""
        here = running_loop()
        return here is not None and here is self.home

    def loop_for_plain_code(self) -> asyncio.AbstractEventLoop:
        return self.home if self.home and not self.is_on_event_loop else background_loop()
