"""Calls as they really happen: reserved first, made, and committed before the phase sees their result."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Literal, NamedTuple

from ...events.chain import check_fits
from ...events.errors import BadInput, LedgerError, ValueRefused
from ...events.models import CallEvent, CallFinished, CallStarted, Event, Failure, Paused
from ...events.values.codec import json_only
from ...events.values.masking import Secrets
from ...events.values.tree import Tree
from ...projections import LoopState
from ...projections.endings import unaffordable
from ...projections.spend import NOTHING, Spend
from ..store import RunStore
from .call import Call, TimedOut
from .effect import codec_for, typing_advice
from .failure import failure_of
from .recorder import CallRecorder, Halt, Wait
from .terms import check_bounded, cost_of, reserve_for
from .threads import Awaiter

_POLL = 0.25  # seconds between looks for a request to pause, while a call waits
_LONGEST_BACKOFF = 60.0
_LONGEST_RETRY_AFTER = 3600


class _Result(NamedTuple):
    """How an attempt ended."""

    outcome: Literal["ok", "failed", "retry", "cut"]
    result: Tree = None
    error: Failure | None = None
    supplied: Sequence[str] = ()


class LiveRecorder(CallRecorder):
    def __init__(
        self,
        view: LoopState,
        store: RunStore,
        secrets: Secrets,
        awaiter: Awaiter,
        commit: Callable[[Event], None],
        lock: threading.RLock,
        requested: Callable[[], Halt | None],
    ) -> None:
        """`commit` writes an event and folds it into `view`, under `lock`."""
        super().__init__(view, store, secrets, awaiter)
        self.lock = lock
        self._commit, self._requested = commit, requested
        self._in_flight: set[Call] = set()
        self._changed: Future[None] = Future()
        self._closing = False

    def close(self) -> int:
        """Calls that the phase left in flight are paid for, so the step waits for them."""
        if self.calls:
            if "writer" in vars(self):
                self.writer.submit(bool).result()  # let it record the calls that the phase cancelled
            with self.lock:
                self._closing = True
            while (changed := self._changed) and self._in_flight:
                changed.result()
            with self.lock:
                for call in self.calls:
                    call.step = -1
                self._closing = False
        return super().close()

    def abandon(self) -> None:
        """Stop at once. Nothing that is still in flight may write any more."""
        with self.lock:
            self.halt(Halt(Paused()))
            self._in_flight.clear()
            self._notify()

    def first_reading(self, key: str, look: Callable[[], Tree]) -> Tree:
        reading = look()
        with self.lock:
            self.readings[key] = reading
        return reading

    def admit(self, call: Call) -> Wait | bool:
        terms = call.effect
        with self.lock:
            if call.step != self.view.steps:
                raise Halt(Paused())
            if self.answered(call):
                return False
            if self.halting or self._closing:
                raise self.halting or Halt(Paused())
            record = self.view.open_step.calls.get(call.key)
            if record and record.in_doubt:
                raise self.halt(self.doubt(call.key))
            if halt := self._requested():
                raise self.halt(halt)
            if (delay := call.not_before - time.monotonic()) > 0:
                return Wait(self._changed, min(delay, _POLL))
            if terms.cache and any(other.digest == call.digest for other in self._in_flight):
                return Wait(self._changed, _POLL)
            reserve = reserve_for(terms, call.args, call.kwargs)
            try:
                check_bounded(terms.name, reserve, self.view.rules)
            except BadInput as refusal:
                raise self.halt(refusal) from None
            call.reserve, call.metered = reserve.amount, reserve.is_unknown
            if (call.reserve or call.metered) and (ending := unaffordable(self.view, call.reserve)):
                if self._in_flight:
                    return Wait(self._changed, _POLL)
                raise self.halt(Halt(ending.event(call.reserve)))
            self._confirm()
            if call.reserve or call.metered or terms.at_most_once:
                self._start(call)
            else:
                check_fits(call.arguments, f"the arguments of {terms.name}")
            call.launched = time.monotonic()
            self._in_flight.add(call)
            return True

    def finish_attempt(self, call: Call, result: Any, error: Exception | None) -> None:
        terms, cost, unpriced = call.effect, None, None
        try:
            cost = cost_of(terms, result, error)
        except Exception as problem:
            unpriced = problem
        ended = self._succeeded(call, result) if error is None else self._failed(call, error)
        with self.lock:
            if call not in self._in_flight:
                return
            try:
                self._finish(call, cost, ended)
            except ValueRefused as refusal:  # too large
                self._finish(call, cost, self._refused(call, refusal, result))
            finally:
                self._in_flight.discard(call)
                self._notify()
        if unpriced:
            why = f"the cost of {terms.name} could not be worked out ({unpriced!r}), so its reserve stands as its cost"
            raise self.halt(BadInput(f"{why}. The result is kept: mend cost= and resume.")) from unpriced

    def cut(self, call: Call, began: bool = True) -> None:
        with self.lock:
            in_flight = call in self._in_flight
            try:
                if in_flight or not (self.halting or call.step != self.view.steps or self.answered(call)):
                    self._finish(call, None if in_flight and began else NOTHING, _Result("cut"))
            finally:
                self._in_flight.discard(call)
                self._notify()

    def _succeeded(self, call: Call, result: Any) -> _Result:
        terms = call.effect
        try:
            for read in terms.readers:
                result = read(result)
        except Exception as error:
            failed = self._failed(call, error)
            return failed._replace(outcome="cut") if terms.at_most_once else failed
        try:
            tree = json_only(result) if terms.result_type is Any else codec_for(terms.result_type).write(result)[0]
        except ValueRefused as refusal:
            return self._refused(call, refusal, result)
        except Exception as error:  # a validator that is itself broken
            return self._refused(call, ValueRefused(repr(error)), result)
        masked, supplied = self.secrets.mask_result(tree, dict(self.supplied.values))
        return _Result("ok", masked, None, supplied)

    def _refused(self, call: Call, refusal: ValueRefused, result: Any) -> _Result:
        untyped = f". {typing_advice(call.effect)}" if call.effect.result_type is Any else ""
        call.error = ValueRefused(
            refusal.why + untyped, f"result{refusal.path}" if refusal.path[:1] in ".[" else "result"
        )
        try:
            text = repr(result)
        except Exception:
            text = f"<{type(result).__name__}>"
        text = self.secrets.mask_text(text)[: 2**20].encode(errors="backslashreplace").decode()
        outcome = "cut" if call.effect.at_most_once else "failed"  # it did happen, so it must not be tried afresh
        return _Result(outcome, text, failure_of(call.error, self.secrets))

    def _failed(self, call: Call, error: Exception) -> _Result:
        terms, record = call.effect, self.view.open_step.calls.get(call.key)
        failures = record.failures if record else 0
        call.error, outcome = error, "failed"
        asked = getattr(error, "retry_after", None) if failures < terms.retries else None
        if terms.at_most_once and isinstance(error, TimedOut | BrokenExecutor):
            outcome = "cut"
        elif isinstance(asked, int | float) and not asked <= _LONGEST_RETRY_AFTER:
            failure = failure_of(error, self.secrets)
            why = f" (It asks for a wait of {asked:g} s, and the limit is {_LONGEST_RETRY_AFTER} s.)"
            return _Result(outcome, error=failure.model_copy(update={"message": failure.message + why}))
        elif failures < terms.retries and isinstance(error, terms.retry_on):
            outcome = "retry"
            # Jitter of its own, so that the user's seeded `random` is left alone.
            backoff = min(terms.backoff * 2 ** min(failures, 30), _LONGEST_BACKOFF) * random.SystemRandom().uniform(
                1, 1.25
            )
            call.not_before = time.monotonic() + (asked if isinstance(asked, int | float) else backoff)
        return _Result(outcome, error=failure_of(error, self.secrets))

    def _start(self, call: Call) -> None:
        base, arguments = self._arguments(call)
        started = CallStarted(
            name=call.effect.name,
            key=call.key,
            arguments=arguments,
            base=base,
            nanos=call.reserve.nanos,
            tokens=call.reserve.tokens,
            metered=call.metered,
            secret=call.secret,
            at_most_once=call.effect.at_most_once,
            readings=self.readings or None,
        )
        self._write(started)

    def _finish(self, call: Call, reported: Spend | None, ended: _Result) -> None:
        cost = call.reserve if reported is None else reported
        base, arguments = self._arguments(call)
        finished = CallFinished(
            name=call.effect.name,
            key=call.key,
            arguments=arguments,
            base=base,
            nanos=cost.nanos,
            tokens=cost.tokens,
            metered=call in self._in_flight and call.metered,
            secret=call.secret,
            cost_unknown=reported is None and call.metered,
            supplied=list(ended.supplied),
            outcome=ended.outcome,
            result=ended.result,
            error=ended.error,
            cache=call.effect.cache and ended.outcome == "ok",
            took=round((time.monotonic() - call.launched) * 1e6) if call.launched else 0,
            readings=self.readings or None,
        )
        self._write(finished)

    def _arguments(self, call: Call) -> tuple[int | None, Tree]:
        """Only a call's first event has its arguments."""
        if call.key in self.view.open_step.calls:
            return None, None
        return self.view.arguments.pack(call.effect.name, call.arguments)

    def _write(self, event: CallEvent) -> None:
        try:
            self._commit(event)
        except ValueRefused:
            raise
        except LedgerError as error:  # the phase must not go on as if the call had merely failed
            raise self.halt(error) from error.__cause__
        self.readings = {}

    def _confirm(self) -> None:
        try:
            self.store.log.holds.confirm(self.view.id)
        except LedgerError as error:
            raise self.halt(error) from None

    def _notify(self) -> None:
        changed, self._changed = self._changed, Future()
        changed.set_result(None)
