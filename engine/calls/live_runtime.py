"""A run that is really going: its journal, and what others ask of it or send to it."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from ...events.errors import LedgerError, ValueRefused
from ...events.models import Event, InStep
from ...events.values.masking import Secrets
from ..drivers import Driver
from ..journal import Journal
from ..store import RunStore
from .arrivals import arrivals
from .reruns import Offer
from .runtime import Runtime
from .scope import Halt, Scope


class LiveRuntime(Runtime):
    def __init__(
        self,
        journal: Journal,
        store: RunStore,
        secrets: Secrets,
        deps: Any,
        home: asyncio.AbstractEventLoop | None,
        requested: Callable[[], Event | None],
        is_left_alone: Callable[[], bool],
    ) -> None:
        """`requested` gives the halt that someone asked for. With `is_left_alone`, only the ledger could hold one."""
        super().__init__(journal.view, store, secrets, deps, home)
        self.journal, self.lock = journal, journal.lock
        self._requested, self._is_left_alone = requested, is_left_alone
        self.offer: Offer | None = None  # what a fork may be served
        self.described: set[str] = set()  # the functions whose results' schema this runner has recorded
        self._collecting = threading.Lock()
        self._collected = journal.view.seq  # the waits that were opened up to this event have had a look

    def add(self, event: Event) -> None:
        with self.lock:
            if not (isinstance(event, InStep) and (self.readings or self.marks)):
                self.journal.add(event)
                return
            self.stamp(event)
            self.journal.add(event)
            self.forget_notes()

    def record(self, scope: Scope, event: Event) -> None:
        """`add`, for a phase, which must not go on as if a call had merely failed."""
        try:
            self.add(event)
        except ValueRefused:
            raise
        except LedgerError as error:
            raise scope.halt(error) from error.__cause__

    async def commit(self, scope: Scope, io: Driver) -> None:
        try:
            await io.commit(self.journal)
        except LedgerError as error:
            raise scope.halt(error) from error.__cause__

    def is_undisturbed(self, *, files: bool) -> bool:
        """True if it is plain at once that nobody has asked for a halt, and with `files`, that the run is held."""
        return self._is_left_alone() and self.store.log.holds.is_undisturbed(self.view.id, files=files)

    async def request(self, io: Driver, *, files: bool) -> Event | None:
        """The halt that someone has asked for. With `files`, it also confirms the hold."""
        if await io.is_undisturbed(self.view.id) and self._is_left_alone():
            return None
        return await io.offload(self._confirmed_request if files else self._requested)

    async def check_may_go_on(self, scope: Scope, io: Driver) -> None:
        """Before money is spent. A call in flight finishes, with the calls inside it, and so does a closing phase."""
        if self.is_undisturbed(files=True):
            return
        try:
            event = await self.request(io, files=True)
        except LedgerError as error:
            raise scope.halt(error) from None
        if event and not (scope.outer or self.view.ending):
            raise scope.halt(Halt(event))

    def _confirmed_request(self) -> Event | None:
        event = self._requested()
        self.store.log.holds.confirm(self.view.id)
        return event

    def collect(self, for_wait: int | None = None) -> None:
        """Record whatever has resolved an open wait, unless the one opened by the event `for_wait` has had its look."""
        with self._collecting:
            if for_wait is not None and for_wait <= self._collected:
                return
            step = self.view.open_step
            with self.lock:
                waits, upto = [wait for wait in step.waits.values() if wait.id not in self.dropped], self.view.seq
            for wait, event in arrivals(self.store.log, self.view, waits, self._collected):
                with self.lock:
                    if step.waits.get(wait.id) is not wait or wait.id in self.dropped:
                        break  # what it would have had is for the next in line
                    self.add(event)
            self._collected = upto
            self.journal.commit()
