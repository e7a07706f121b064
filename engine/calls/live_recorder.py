"""Calls and waits as they really happen: reserved first, made, and committed before the phase sees their result."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol

from ...events.call_keys import attempt_at
from ...events.chain import check_fits
from ...events.errors import BadInput, LedgerError, ValueRefused
from ...events.models import Asked, Paused, new_call_finished, new_call_started
from ...events.values.tree import Tree
from ...projections.endings import kept
from ...projections.open_step import CallRecord, Resolution
from ...projections.spend import NOTHING, Spend
from ..drivers import Awaiting, Driver
from . import decisions, questions, results
from .admission import CHILD, Admission
from .call import Call
from .cluster import WorkerLost
from .effect import Effect, codec_for
from .failure import ExecutorFault
from .identity import changed_argument
from .live_runtime import LiveRuntime
from .matching import revealing_digest
from .recorder import Attempt, Recorder
from .reruns import DELAY
from .results import Ended
from .scope import Branch, Halt, Scope
from .serving import Serving
from .terms import cost_of
from .waits import Waitable

_POLL = 0.1  # seconds between looks for requests and arrivals, while a call backs off or a branch is parked
_LOST_WORKERS = 3  # a call that loses more is probably what kills them


class Children(Protocol):
    """Runs a step's children. That takes a runner, which is built on this."""

    def new_id(self, call: Call) -> str: ...

    async def run(self, recorder: "LiveRecorder", branch: Branch, call: Call) -> None: ...

    def can_move(self, key: str) -> bool: ...


class LiveRecorder(Recorder):
    embeds = True  # if the loop has a function for that

    def __init__(self, runtime: LiveRuntime, admission: Admission, children: Children) -> None:
        super().__init__(runtime)
        self.live, self.admission, self._children = runtime, admission, children
        self.serving = runtime.offer and Serving(runtime, runtime.offer)

    def _prepare_step(self) -> None:
        self._scopes: set[Scope] = set()  # of the functions that are running
        self._watched: set[Scope] = set()
        self._movable: set[str] = set()  # children
        self.phase.is_resolved, self.phase.on_park = self._is_resolved, self._start_watching

    async def finish(self, io: Driver) -> None:
        """Calls that the phase's threads left in flight are paid for, so the step waits for them."""
        while True:
            with self.live.lock:
                if not self.admission.in_flight:
                    return
                self.admission.landed = landed = Future[None]()
            await io.pause(landed)

    def interrupt(self) -> None:
        """Pause at once, cancelling whatever is awaited. Safe from any thread."""
        for scope in [self.phase, *(each for each in list(self._scopes if self.used else ()) if each.event_loop)]:
            scope.cut_off(Halt(Paused()))

    def first_reading(self, scope: Scope, key: str, look: Callable[[], Tree]) -> Tree:
        reading = self.serving.reading(scope, key) if self.serving else None
        reading = look() if reading is None else reading
        with self.live.lock:
            scope.check()
            self.live.readings[key] = reading
        return reading

    def look_in_cache(self, call: Call, entries: dict[str, int]) -> int | None:
        seq = call.fingerprint and entries.get(call.fingerprint.digest)
        older = entries.get("", 0)  # from before fingerprints
        if older and not seq and (call.effect.named or older > self.view.code_changed_at):
            is_same = call.hidden is None or call.digest == revealing_digest(call.effect.name, call.clear)
            seq = older if is_same else None
        if seq and call.key not in self.view.open_step.calls:
            with self.live.lock:
                self.live.readings[f"cached:{call.key}"] = seq
        return seq or None

    # What a fork is served

    def serve(self, call: Call) -> None:
        if self.serving and call.key in self.view.open_step.calls:
            self.serving.resume(call)
        elif self.serving and not (call.forerunner or self._cached_at(call)):
            self.serving.serve(call, self._about, self.asked)

    def delay(self, call: Call) -> float | None:
        is_new = call.key not in self.view.open_step.calls and not self._cached_at(call)
        if self.serving and is_new and (seconds := self.serving.delay(call)) and not super().delay(call):
            with self.live.lock:
                self.live.readings[DELAY + call.key] = seconds
        return super().delay(call)

    def took(self, branch: Branch, call: Call, record: CallRecord) -> float:
        if self.serving and branch.ticket and call.key in self.serving.served:
            return self.serving.took(call, branch.ticket.asked)
        return super().took(branch, call, record)

    # Calls

    async def make(self, branch: Branch, call: Call, attempt: Attempt) -> None:
        scope, io, _ = branch
        if self.serving and call.key in self.serving.served:
            return
        try:
            while not self.is_answered(call):
                branch.check()
                if call.forerunner:
                    await self._ask_about(branch, call.forerunner, lambda: self._about_drift(call))
                    self.settle_drift(call)
                elif decisions.standing(self.view.open_step, call.key) == "in doubt":
                    await self.doubt(branch, call.key)
                else:
                    await self.live.check_may_go_on(scope, io)
                    await self._try_once(branch, call, attempt)
        finally:
            self.admission.leave_line(call)
        await self.live.commit(scope, io)

    async def _try_once(self, branch: Branch, call: Call, attempt: Attempt) -> None:
        if call.not_before > time.monotonic():
            await self.back_off(branch, call)
            return
        if call.child:
            self._movable.discard(call.key)
            await self._children.run(self, branch, call)
            return
        try:
            if await self.admit(branch, call):
                await self._attempt(branch, call, attempt)
        finally:
            self.end(branch, call, NOTHING, Ended("cut"))  # if it is still in flight, it never began

    def admit(self, branch: Branch, call: Call) -> Awaitable[bool]:
        return self.admission.admit(branch, call, self._start)

    async def _attempt(self, branch: Branch, call: Call, attempt: Attempt) -> None:
        scope, io, ticket = branch
        if call.is_reserved:
            await self.live.commit(scope, io)
        record = self.view.open_step.calls.get(call.key)
        failures = record.failures if record else 0
        inner = scope.inner(attempt_at(call.key, failures), call.effect.name)
        self.enter_scope(inner)
        self._scopes.add(inner)
        result, error = None, None
        try:
            result = await self.invoke(attempt, call, inner)
        except BaseException as raised:
            error = raised
        inner.close()
        if inner.output:
            inner.output.close(succeeded=error is None)
        self._scopes.discard(inner)
        is_cancelled = ticket and (task := asyncio.current_task()) and task.cancelling()
        if isinstance(inner.stopping, Halt) and not inner.stopping.event:
            self.end(branch, call, NOTHING, Ended("suspended"))
            await self.live.commit(scope, io)
            await branch.park(inner.waiting_on)
        elif isinstance(error, ExecutorFault):
            scope.halt(error.error)
            self.end(branch, call, None if error.began else NOTHING, Ended("cut"))
            raise error.error from error.__cause__
        elif inner.stopping or not isinstance(error, Exception | asyncio.CancelledError | None):
            why = scope.halt(inner.stopping or error or Halt())
            self.end(branch, call, None, Ended("cut"))
            raise why if error is None or isinstance(error, Exception) else error
        elif isinstance(error, asyncio.CancelledError) and is_cancelled:
            self.end(branch, call, None, Ended("cut"))
            raise error
        elif isinstance(error, WorkerLost) and call.lost_workers < _LOST_WORKERS:
            call.lost_workers += 1
            self.end(branch, call, None, Ended("cut"))
        else:
            self._record_end(branch, call, result, error, failures)

    async def back_off(self, branch: Branch, call: Call) -> None:
        await branch.scope.pause(branch.io, Future(), max(0, min(call.not_before - time.monotonic(), _POLL)))

    async def invoke(self, attempt: Attempt, call: Call, inner: Scope) -> Any:
        return await attempt(call, inner)

    def _record_end(self, branch: Branch, call: Call, result: Any, error: BaseException | None, failures: int) -> None:
        terms, secrets, cost, unpriced = call.effect, self.live.secrets, None, None
        try:
            cost = cost_of(terms, result, error)
        except Exception as problem:
            unpriced = problem
        if error is None:
            ended = results.succeeded(call, result, failures, secrets, dict(self.supplied.values))
        else:
            ended = results.failed(call, error, failures, secrets)
        if call.fingerprint:
            call.fingerprint.note_own_changes()
        try:
            self.end(branch, call, cost, ended)
        except ValueRefused as refusal:  # too large
            self.end(branch, call, cost, results.refused(call, refusal, result, secrets))
        if unpriced:
            why = f"the cost of {terms.name} could not be worked out ({unpriced!r}), so its reserve stands as its cost"
            raise branch.scope.halt(BadInput(f"{why}. The result is kept: mend cost= and resume.")) from unpriced
        is_intact = call.seen and call.seen.is_intact
        if argument := not terms.mutates and changed_argument(terms, call.args, call.kwargs, call.clear, is_intact):
            why = f"{terms.name} changed its argument {argument} in place, which a resume or a replay would not repeat"
            advice = "Return the new value, or if the phase has no need of it, give effect(mutates=True)"
            raise branch.scope.halt(BadInput(f"{why}. {advice}."))

    def _start(self, call: Call) -> None:
        if not call.is_reserved:
            check_fits(call.arguments, f"the arguments of {call.effect.name}")
            return
        amount, closing = call.reserve.amount, kept(self.view)
        accounts = self.admission.accounts if (closing if call.child else amount) else {}
        started = new_call_started(
            **self._about(call),
            nanos=amount.nanos,
            tokens=amount.tokens,
            metered=call.reserve.is_unknown,
            accounts=accounts,
            kept=[closing.nanos, closing.tokens] if accounts and closing else [],
            at_most_once=bool(call.effect.at_most_once),
            child=self._children.new_id(call) if call.child else None,
        )
        self.live.record(call.scope, started)

    def end(self, branch: Branch, call: Call, reported: Spend | None, ended: Ended, *, unknown: bool = False) -> None:
        """Record the end of an attempt that is in flight. With no cost reported, it costs its reserve."""
        if self.admission.in_flight.get(call.key) is not call:
            return
        scope, _, ticket = branch
        cost, fingerprint = call.reserve.amount if reported is None else reported, call.fingerprint
        with self.live.lock:
            finished = new_call_finished(
                **self._about(call),
                nanos=cost.nanos,
                tokens=cost.tokens,
                metered=call.reserve.is_unknown,
                accounts=self.admission.accounts if (cost or call.reserve.amount) and not call.child else {},
                cost_unknown=unknown or (reported is None and call.reserve.is_unknown),
                supplied=list(ended.supplied),
                outcome=ended.outcome,
                result=ended.result,
                error=ended.error,
                returned=ended.returned,
                returns=None if call.effect.name in self.live.described else self._describe(call.effect),
                cache_key=fingerprint.digest if fingerprint and ended.outcome == "ok" else None,
                took=round((time.monotonic() - call.launched) * 1e6),
                waited=round((scope.order.now() - ticket.asked) * 1e6) if ticket and scope.order else 0,
            )
            try:
                self.live.record(scope, finished)
            except ValueRefused:
                raise
            except BaseException:
                self.admission.leave(call)
                raise
            self.admission.leave(call)

    def _describe(self, effect: Effect[..., Any]) -> Tree:
        """So that a result which is to replace one of the function's can be checked without its code."""
        self.live.described.add(effect.name)
        return None if effect.result_type is Any else codec_for(effect.result_type).schema

    def _about(self, call: Call) -> dict[str, Any]:
        """Only a call's first event has its arguments."""
        about = {
            "name": call.effect.name,
            "key": call.key,
            "within": call.scope.within,
            "secret": call.hidden is not None,
        }
        if call.key in self.view.open_step.calls:
            return about
        base, arguments = self.view.arguments.pack(call.effect.name, call.arguments)
        return about | {"base": base, "arguments": arguments, "place": None if call.place == call.key else call.place}

    # Waits

    async def doubt(self, branch: Branch, key: str, note: str = "") -> None:
        await self._ask_about(branch, key, lambda: questions.about_doubt(self.live.store, self.view, key, note))

    def _about_drift(self, call: Call) -> Asked:
        return questions.about_drift(self.view, call, self.live.matcher.recorded(call.effect, call.forerunner))

    async def _ask_about(self, branch: Branch, key: str, question: Callable[[], Asked]) -> None:
        waits = self.view.open_step.waits
        if not (wait := next((each for each in list(waits.values()) if each.call == key), None)):
            await self.live.commit(branch.scope, branch.io)  # the question is made from the call's events
            asked = await branch.io.offload(question)
            self.live.record(branch.scope, asked)
            wait = waits[asked.question]
        await self._until_resolved(branch, wait.id)

    async def resolve(self, branch: Branch, wait: Waitable, refused: str | None) -> Resolution:
        step = self.view.open_step
        if self.view.ending:
            raise branch.scope.halt(BadInput("a closing phase cannot wait for an answer, a time or a message."))
        with self.live.lock:
            branch.scope.check()
            if refused or not (wait.id in step.waits or wait.id in step.resolved):
                expires = step.resolved[wait.id].expires if refused else wait.deadline()
                self.live.record(branch.scope, wait.opening(expires, refused and self.live.secrets.mask_text(refused)))
        await self._until_resolved(branch, wait.id)
        branch.scope.check()
        return step.resolved[wait.id]

    async def _until_resolved(self, branch: Branch, wait_id: str) -> None:
        scope, io, _ = branch
        if wait := self.view.open_step.waits.get(wait_id):
            await self._collect(scope, io, lambda: self.live.collect(wait.seq))
        while not self._is_resolved(wait_id):
            await branch.park([wait_id])
        await self.live.commit(scope, io)

    async def _collect(self, scope: Scope, io: Driver, collect: Callable[[], None]) -> None:
        try:
            await io.offload(collect)
        except LedgerError as error:
            raise scope.halt(error) from None

    def _is_resolved(self, wait: str) -> bool:
        if wait.startswith(CHILD):
            key = wait.removeprefix(CHILD)
            return key in self._movable or key not in self.view.spending.reserves
        return wait not in self.view.open_step.waits

    def _start_watching(self, scope: Scope) -> None:
        """A branch that is parked while others work goes on as soon as its wait is resolved."""
        if scope not in self._watched:
            self._watched.add(scope)
            scope.work.add(task := asyncio.create_task(self._keep_watch(scope)))
            task.add_done_callback(scope.work.discard)

    async def _keep_watch(self, scope: Scope) -> None:
        io = Awaiting(self.live.store.threads)
        with suppress(Halt, LedgerError):  # the scope has stopped, or has been told why it must
            while scope.parked:
                await scope.pause(io, Future(), _POLL)
                await self.live.check_may_go_on(scope, io)
                await self._collect(scope, io, lambda: self._look_for_arrivals(scope))
                if not scope.wake_resolved() and scope.order:
                    scope.order.stir(anew=False)
        self._watched.discard(scope)

    def _look_for_arrivals(self, scope: Scope) -> None:
        self.live.collect()
        waits = {wait for parked in list(scope.parked.values()) for wait in parked.waits if wait.startswith(CHILD)}
        keys = {wait.removeprefix(CHILD) for wait in waits} - self.admission.in_flight.keys()
        self._movable.update(filter(self._children.can_move, keys))
