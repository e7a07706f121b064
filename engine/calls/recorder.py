"""A step's calls, readings and waits, as far as the record can answer them.

What happens when the record has no answer is up to a subclass: `LiveRecorder` does the work and writes it down, and a
replay reports a difference.
"""

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

from ...events.call_keys import outer_key
from ...events.errors import ValueRefused
from ...events.models import CallFinished
from ...events.values.tree import Tree, decode
from ...projections.open_step import CallRecord, Resolution
from ..drivers import Driver
from . import decisions
from .caching import Fingerprint
from .call import Call, idempotency_key_of
from .effect import Effect, codec_for
from .escapes import Failures
from .failure import CallFailed
from .identity import copied, digest_of
from .reruns import DELAY
from .runtime import Runtime
from .scope import Branch, Outcome, Scope
from .supplied import SuppliedSecrets
from .terms import ChildTerms, reserve_for
from .waits import Waitable

Attempt = Callable[[Call, Scope], Awaitable[Any]]  # invokes a call's function once, in that scope
_GRACE = 0.5  # seconds for the phase's other threads to claim their calls, before one is taken to have drifted


class Recorder:
    used = False  # the phase has made a call or a wait
    calls = 0

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.view = runtime, runtime.view
        self.phase = Scope(runtime)

    def _first_use(self) -> None:
        with self.runtime.lock:
            if not self.used:
                self.supplied = SuppliedSecrets(self.runtime.secrets, self.view)
                self.failures = Failures()
                self.asked: set[str] = set()  # the keys of the calls and waits that the phase has asked for
                self._forerunners: dict[str, dict[str, deque[str]]] = {}  # by scope and function
                self._marked: dict[str, set[str]] = {}
                self._had_calls = bool(self.view.open_step.calls)
                self._on_record_upto = self.view.seq
                self._prepare_step()
                self.used = True

    def _prepare_step(self) -> None:
        """For a subclass's own state."""

    def enter_scope(self, inner: Scope) -> None:
        """A function that was suspended starts again, and meets what it left on record."""
        self._forerunners.pop(inner.within, None)
        self._marked.pop(inner.within, None)

    def was_asked_before(self, scope: Scope, key: str) -> bool:
        if scope.within not in self._marked:
            self._marked[scope.within] = {mark[1] for mark in self.runtime.recorded_marks(scope.within)}
        return key in self._marked[scope.within]

    # Calls

    def begin(
        self, scope: Scope, effect: Effect[..., Any], args: Any, kwargs: Any, child: ChildTerms | None = None
    ) -> Call:
        """A call is known by its step, its function's name, its arguments and its count among equal calls."""
        scope.check()
        if not self.used:
            self._first_use()
        _ = effect.result_type  # refused now, before any money is spent
        with self.runtime.naming:
            clear, arguments, hidden, split = self.supplied.split_arguments(effect, args, kwargs, self.runtime.prefixes)
            if effect.key:
                digest = digest_of(
                    effect.name, "key", self.supplied.arguments(effect, [effect.key(*args, **kwargs)], {})[1]
                )
            else:
                own = split.digest(effect.name, arguments) if split else digest_of(effect.name, arguments)
                digest = self.runtime.matcher.digest(effect, own, arguments, clear, (args, kwargs))
            key = scope.numbered(digest)
            copies = split.copies(args, kwargs) if split else (copied(args), copied(kwargs))
            call = Call(effect, *copies, clear, arguments, digest, key, scope, hidden, child, split and split.now)
            call.began = self.failures.begin(call)
            self.asked.add(key)
            self.calls += not scope.outer
        if effect.cache:
            values = effect.key(*args, **kwargs) if effect.key else [list(args), dict(sorted(kwargs.items()))]
            call.fingerprint = Fingerprint(effect, values, hidden or [], self.runtime.secrets)
        return call

    def prepare(self, call: Call, *, awaited: bool) -> None:
        """Find the call's place in the record, and its reserve. That is the user's code, so a replay runs it too."""
        step = self.view.open_step
        is_new = self._had_calls and call.key not in step.calls and not self.was_asked_before(call.scope, call.key)
        if is_new and not self._cached_at(call):
            self._find_forerunner(call, awaited)
        record = step.calls.get(call.key)
        call.place = (record and record.place) or call.place or call.key
        call.idempotency_key = idempotency_key_of(self.view.uid, call.scope.step, call.key)
        if self.view.rerun_at:
            self.serve(call)
            record = step.calls.get(call.key)
        if not ((record and record.answered) or self._cached_at(call)):
            try:
                call.reserve = reserve_for(call.effect, call.args, call.kwargs)
            except Exception as error:
                call.refusal = error

    def _find_forerunner(self, call: Call, awaited: bool) -> None:
        """The recorded call that this one has drifted from, if the phase should have asked for that by now."""
        step, scope = self.view.open_step, call.scope
        with self.runtime.naming:
            groups, name = self._forerunners.setdefault(scope.within, {}), call.effect.name
            if name not in groups:
                found = decisions.forerunners(step, scope.within, name)
                groups[name] = deque(key for key in found if step.calls[key].seq <= self._on_record_upto)
            left = groups[name]
        deadline = time.monotonic() + _GRACE * (not (awaited or scope.outer) and scope.thread != threading.get_ident())
        while any(key not in self.asked for key in list(left)) and time.monotonic() < deadline:
            time.sleep(0.01)
        with self.runtime.naming:
            while left and left[0] in self.asked:
                left.popleft()
            unclaimed = (key for key in left if key not in self.asked)
            if awaited:
                order = scope.sequencer()
                unclaimed = (key for key in unclaimed if order.expects(step.calls[key].place or key))
            if key := next(unclaimed, None):
                left.remove(key)
                call.forerunner, call.place = key, step.calls[key].place or key
                self.settle_drift(call)

    def settle_drift(self, call: Call) -> None:
        """It keeps its `forerunner` only if a person has to judge."""
        step, key = self.view.open_step, call.forerunner
        has_inner = any(outer_key(each.within) == key for each in list(step.calls.values()))
        verdict = decisions.after_drift(step.calls[key], is_child=key in step.children, has_inner=has_inner)
        if verdict == "same":
            call.key, call.idempotency_key = key, idempotency_key_of(self.view.uid, call.scope.step, key)
            self.asked.add(key)
        if verdict != "ask":
            call.forerunner = ""

    def _cached_at(self, call: Call) -> int | None:
        """The event with a result that this call may reuse. A hit goes on record, as other processes may not see it."""
        if not call.fingerprint:
            return None
        if seq := self.recorded_reading(f"cached:{call.key}"):
            return seq
        return self.look_in_cache(call, self.view.open_step.cache.get(call.digest, {}))

    def is_answered(self, call: Call) -> bool:
        return decisions.standing(self.view.open_step, call.key) == "answered" or bool(self._cached_at(call))

    async def outcome(self, call: Call, attempt: Attempt, branch: Branch) -> Outcome:
        """The call's result as the log gives it back, or its failure."""
        was_on_record = decisions.standing(self.view.open_step, call.key) == "answered"
        while True:
            await self.make(branch, call, attempt)
            record = self.view.open_step.calls.get(call.key)
            if not (record and record.answered):
                record = None
            took = self.took(branch, call, record) if record and was_on_record else None
            if record and record.error and record.status == "failed":
                failure = CallFailed(call.effect.name, record.error.type, record.error.message)
                self.failures.add(failure, call.key, call, call.error)
                return Outcome(error=failure, took=took)
            if call.seen:
                call.seen.is_in_use = False
            try:
                return Outcome(await self._result(branch, call, record), took=took)
            except ValueRefused as refusal:
                if not (record and record.vouched):
                    why = f"{refusal.why}. It was recorded for another return type: restore that, or rename the call"
                    return Outcome(error=ValueRefused(why, f"the result of {call.effect.name}{refusal.path}"))
                await self.doubt(branch, call.key, f" The last answer's result did not fit: {refusal.why}.")

    async def _result(self, branch: Branch, call: Call, record: CallRecord | None) -> Any:
        store = self.runtime.store
        source = record or cast(
            CallFinished, await branch.io.offload(store.event, self.view.id, self._cached_at(call) or 0)
        )
        if call.child:
            return await branch.io.offload(store.run_of, source.result["id"], call.child.loop)
        tree = self.supplied.restore(source.result, source.supplied) if source.supplied else source.result
        declared = call.effect.result_type
        return decode(tree) if declared is Any else codec_for(declared).read(tree)

    # Readings and waits

    def read(self, scope: Scope, key: str, look: Callable[[], Tree]) -> Tree:
        """A reading of something that changes by itself. Once on record, it is the same for every attempt."""
        readings = self.view.open_step.readings
        return readings[key] if key in readings else self.first_reading(scope, key, look)

    def recorded_reading(self, key: str) -> Tree:
        return self.runtime.readings.get(key) or self.view.open_step.readings.get(key)

    def waiting_for(self, wait: Waitable) -> Callable[[Branch], Coroutine[Any, Any, Outcome]]:
        if not self.used:
            self._first_use()
        return lambda branch: self._wait(branch, wait)

    async def _wait(self, branch: Branch, wait: Waitable) -> Outcome:
        """What resolved the wait. A value that the type refuses opens it again, with the same deadline."""
        resolution, refused = self.view.open_step.resolved.get(wait.id), None
        while True:
            resolution = resolution if resolution and not refused else await self.resolve(branch, wait, refused)
            if resolution.expired:
                value, error = wait.on_expiry()
                if error:
                    self.failures.add(error, wait.id, None, None)
                return Outcome(value, error, seq=resolution.seq)
            value, refused = wait.read(resolution.value)
            if not refused:
                return Outcome(value, seq=resolution.seq)

    # For a subclass

    def serve(self, call: Call) -> None:
        """In a fork, put the call on record if the record that the fork runs again has it."""

    def delay(self, call: Call) -> float | None:
        """In a fork, the seconds for which an awaited call is held back."""
        return self.recorded_reading(DELAY + call.key)

    def took(self, branch: Branch, call: Call, record: CallRecord) -> float:
        return record.waited / 1e6

    async def make(self, branch: Branch, call: Call, attempt: Attempt) -> None:
        """Return once the call is answered, and that is committed."""
        raise NotImplementedError

    async def resolve(self, branch: Branch, wait: Waitable, refused: str | None) -> Resolution:
        raise NotImplementedError

    async def doubt(self, branch: Branch, key: str, note: str = "") -> None:
        raise NotImplementedError

    def first_reading(self, scope: Scope, key: str, look: Callable[[], Tree]) -> Tree:
        raise NotImplementedError

    def look_in_cache(self, call: Call, entries: dict[str, int]) -> int | None:
        raise NotImplementedError

    async def finish(self, io: Driver) -> None:
        """After a phase that was `used`."""
