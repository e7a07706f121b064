"""Runs a step's children. Each is a call whose reserve is its budget, and stands for as long as the child waits."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ...events.errors import BadInput, RunHeld, StorageFailed
from ...events.lifecycle import WAITS
from ...events.models import Event, Paused, Rule
from ...projections import LoopState
from ...projections.spend import Spend
from ..calls import results
from ..calls.admission import CHILD
from ..calls.call import Call
from ..calls.decisions import budget_left
from ..calls.identity import digest_of
from ..calls.live_recorder import LiveRecorder
from ..calls.results import Ended
from ..calls.scope import Branch, Halt
from ..calls.terms import ChildTerms, Reserve, child_limits
from ..loop import Loop
from ..store import RunStore
from .control import uncharged
from .readiness import can_move
from .start import Start

DEEPEST = 8
_POLL = 0.1  # seconds between tries for a child that someone else is running
RunChild = Callable[[Loop[Any], str, Start, Branch], Awaitable[object]]


class Children:
    def __init__(self, store: RunStore, view: LoopState, run: RunChild, requested: Callable[[], Event | None]) -> None:
        self._store, self._view, self._run, self._requested = store, view, run, requested

    def new_id(self, call: Call) -> str:
        view = self._view
        if known := view.open_step.children.get(call.key):
            return known.id
        name = f"{_terms(call).loop.name:.40}-{len(view.children) + 1}"
        return f"{view.id}/{name}" if len(view.id) < 140 else f"{view.id:.100}~{digest_of(view.id)[:12]}/{name}"

    def can_move(self, key: str) -> bool:
        child = self._load(key)
        return child is None or can_move(self._store, child)

    def _load(self, key: str) -> LoopState | None:
        child = self._view.open_step.children[key].id
        return self._store.load(child) if self._store.exists(child) else None

    async def run(self, recorder: LiveRecorder, branch: Branch, call: Call) -> None:
        view, admission = self._view, recorder.admission
        if len(view.caller) >= DEEPEST:
            raise BadInput(f"children may be nested {DEEPEST} deep, and {call.effect.name} would be deeper.")
        if call.key in view.spending.children:
            call.reserve = Reserve(view.spending.reserves[call.key])
            admission.enter(call)
            if view.open_step.calls[call.key].outdated:  # the limits may have changed
                return await self._settle(recorder, branch, call, Ended("suspended"))
        elif not await recorder.admit(branch, call):
            return None
        try:
            await self._see_through(recorder, branch, call)
        except asyncio.CancelledError:
            if branch.ticket and branch.ticket.state == "dropped" and call.key in view.spending.children:
                admission.enter(call)
                await self._settle(recorder, branch, call, Ended("cut"))
            raise
        finally:
            admission.leave(call)

    async def _see_through(self, recorder: LiveRecorder, branch: Branch, call: Call) -> None:
        scope, io, _ = branch
        await recorder.live.commit(scope, io)
        child_id = self._view.open_step.children[call.key].id
        start = self._start(call)
        if recorder.serving and not await io.offload(self._store.exists, child_id):
            start = replace(start, rerun=await io.offload(recorder.serving.rerun_for_child, call, recorder.asked))
        try:
            await self._run(_terms(call).loop, child_id, start, branch)
        except RunHeld:
            return await scope.pause(io, Future(), _POLL)
        except StorageFailed as error:
            raise scope.halt(error) from error.__cause__
        except Exception as error:
            return await self._settle(recorder, branch, call, results.failed(call, error, 0, recorder.live.secrets))
        child = await io.offload(self._store.load, child_id)
        if child.status == "finished":
            return await self._settle(recorder, branch, call, Ended("ok", {"id": child_id, "head": child.head.hex()}))
        recorder.admission.leave(call)
        if child.status in WAITS:
            if self._view.ending:
                raise scope.halt(BadInput(f"a closing phase cannot wait, as its child {child_id!r} has to."))
            return await branch.park([CHILD + call.key])
        recorder.phase.stop(Halt(await io.offload(self._requested) or Paused()))
        raise scope.suspend(())

    async def _settle(self, recorder: LiveRecorder, branch: Branch, call: Call, ended: Ended) -> None:
        child = await branch.io.offload(self._load, call.key)
        unknown = bool(child and child.spending.unknown and ended.outcome == "ok")
        recorder.end(branch, call, uncharged(self._view, call.key, child), ended, unknown=unknown)

    def _start(self, call: Call) -> Start:
        view, charged = self._view, self._view.open_step.children[call.key]
        total = call.reserve.amount + Spend.exactly(charged.nanos, charged.tokens)
        units, _ = child_limits(_terms(call), budget_left(view, assumed=False))
        stop = [rule for rule in view.rules if rule.kind == "account"]
        if units:
            usd, tokens = total.nanos if "usd" in units else None, total.tokens if "tokens" in units else None
            stop.append(Rule(kind="budget", limit=usd, tokens=tokens))
        seed = int(digest_of(view.seed, view.steps, call.key)[:12], 16)
        return Start(
            call.args[0], seed, stop, view.tags, view.bank if view.shared_bank else None, [*view.caller, view.id]
        )


def _terms(call: Call) -> ChildTerms:
    assert call.child
    return call.child
