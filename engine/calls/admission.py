"""Lets a call begin once its reserve fits the budget and the accounts. Those that do not fit wait in line."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from itertools import pairwise
from typing import Literal, NamedTuple

from ...events.call_keys import outer_key
from ...events.errors import BadInput, LedgerError
from ...events.models import Rule
from ...events.storage.accounts import Balance, locked_balances
from ...events.storage.sql import Execute
from ...projections.endings import Ending, kept, over, unaffordable
from ...projections.spend import NOTHING, Spend
from ..threads import wake
from . import decisions
from .call import Call
from .live_runtime import LiveRuntime
from .scope import Branch, Halt, Scope
from .terms import check_bounded, child_reserve
from .waits import now

CHILD = "child "  # with a call's key, what a branch waits for while that child cannot move
_POLL = 0.05  # seconds between looks at an account that other runs have reserved
_INNER_PATIENCE = 30.0  # the calls that hold those reserves may be waiting for the one that this call is inside


class _OverAccount(NamedTuple):
    rule: Rule
    balance: Balance


_Start = Callable[[Call], None]  # adds the event that reserves a call
_Verdict = Literal["go"] | Future[None] | Ending | frozenset[str] | _OverAccount


class Admission:
    def __init__(self, runtime: LiveRuntime) -> None:
        self._runtime, self._view = runtime, runtime.view
        self.accounts = {str(rule.name): rule.per or "" for rule in self._view.rules if rule.kind == "account"}
        self.in_flight: dict[str, Call] = {}
        self.landed: Future[None] | None = None  # for whoever waits until none is in flight
        self._by_result: dict[tuple[str, str], Call] = {}  # those in flight whose result will be cached
        self._lines: tuple[OrderedDict[Call, Future[None]], ...] = OrderedDict(), OrderedDict()  # inner calls first
        self._held_up: Counter[str] = Counter()  # the calls that have one inside them in line

    async def admit(self, branch: Branch, call: Call, start: _Start) -> bool:
        """True if the call is now in flight. Otherwise it has waited, and things may have changed."""
        scope, io, _ = branch
        try:
            check_bounded(call.effect.name, call.reserve, self._view.rules)
        except BadInput as refusal:
            raise scope.halt(refusal) from None
        if self.accounts and call.reserve.amount and not call.child:
            verdict = await io.offload(self._try_with_accounts, call, start)
        else:
            verdict = self._try(call, start, {})
        if isinstance(verdict, Ending):
            raise scope.halt(Halt(verdict.event(call.reserve.amount)))
        if isinstance(verdict, frozenset):
            self.leave_line(call)
            await branch.park(verdict)
        elif verdict != "go":
            if call.blocks_loop and self.in_flight:
                raise BadInput(f"{call.effect.name} has to wait, which would block the event loop. Use ctx.acall.")
            await (scope.pause(io, verdict) if isinstance(verdict, Future) else scope.pause(io, Future(), _POLL))
        return verdict == "go"

    def _try(self, call: Call, start: _Start, balances: Mapping[str, Balance]) -> _Verdict:
        view = self._view
        with self._runtime.lock:
            call.scope.check()
            if call.fingerprint:
                if twin := self._by_result.get((call.digest, call.fingerprint.digest)):
                    twin.twins += (landed := Future[None](),)
                    return landed
                if call.fingerprint.digest in view.open_step.cache.get(call.digest, ()):
                    wake(landed := Future[None]())
                    return landed
            if (verdict := self._by_budget(call)) != "go":
                return verdict
            for rule in view.rules if balances else ():
                if rule.kind == "account" and self._over(rule, balances[str(rule.name)], call, NOTHING):
                    return _OverAccount(rule, balances[str(rule.name)])
            start(call)
            self.enter(call)
            return "go"

    def _by_budget(self, call: Call) -> _Verdict:
        view, takes_the_rest = self._view, False
        if not (call.child or self._first_in_line() or unaffordable(view, call.reserve.amount)):
            return "go"
        if (left := decisions.budget_left(view)) is None and not call.child:
            return "go"
        if call.child:
            earlier = view.open_step.children.get(call.key)
            charged = Spend.exactly(earlier.nanos, earlier.tokens) if earlier else NOTHING
            call.reserve, takes_the_rest = child_reserve(
                call.child, decisions.budget_left(view, assumed=False), charged
            )
        if left is None or not (call.reserve.amount or call.reserve.is_unknown or takes_the_rest):
            return "go"
        woken = self._join_line(call)
        if self._first_in_line() is not call:
            return woken
        others = any(not self._held_up[key] for key in self.in_flight)
        verdict = decisions.admission(view, call.reserve.amount, others_in_flight=others)
        if verdict == "wait" or (takes_the_rest and others):
            return woken
        waiting = view.spending.children
        if waiting and (takes_the_rest or verdict != "go"):  # children that hold a reserve while they wait
            return frozenset(CHILD + key for key in waiting)
        return verdict

    def _over(self, rule: Rule, balance: Balance, call: Call, freed: Spend) -> Ending | None:
        held_back = Spend.exactly(*balance.kept) + kept(self._view)
        return over(rule, Spend.exactly(*balance.spent) - freed, held_back, call.reserve.amount)

    def _try_with_accounts(self, call: Call, start: _Start, *, again: bool = False) -> _Verdict:
        """The look and the reserve are one transaction, so that no other process comes between."""
        verdicts: list[_Verdict] = []

        def decide(execute: Execute) -> None:
            verdicts.append(
                self._try(call, start, locked_balances(execute, self._view.id, self.accounts, now(), again))
            )

        try:
            self._runtime.journal.commit_after(decide)
            verdict = verdicts[-1]
            if not isinstance(verdict, _OverAccount):
                return verdict
            return self._wait_or_end(call, verdict) if again else self._try_with_accounts(call, start, again=True)
        except BadInput:
            raise
        except LedgerError as error:
            raise call.scope.halt(error) from None

    def _wait_or_end(self, call: Call, refusal: _OverAccount) -> _Verdict:
        """Wait if the call is blocked only by reserves whose calls may yet cost less. A dead holder's stay spent."""
        (rule, balance), log, view = refusal, self._runtime.store.log, self._view
        outer = set(_outer_keys(call.scope))
        around = {(view.id, key) for key in outer} | set(self._calls_around_the_run())
        others = [each for each in balance.reserves if (each.run_id, each.key) not in around]
        alive = {run_id: log.holds.held(run_id) for run_id in {each.run_id for each in others}}
        still_there = set(log.accounts.reserves(str(rule.name)))
        live = [each for each in others if alive[each.run_id] or each not in still_there]
        freed = sum((Spend.exactly(each.nanos, each.tokens) for each in live), NOTHING)
        call.waiting_since = call.waiting_since or time.monotonic()
        may_deadlock = outer or any(each.run_id in view.caller for each in live)
        if self._over(rule, balance, call, freed) or (
            may_deadlock and time.monotonic() > call.waiting_since + _INNER_PATIENCE
        ):
            return self._over(rule, balance, call, NOTHING) or refusal
        return refusal

    def _calls_around_the_run(self) -> Iterator[tuple[str, str]]:
        """Those of its callers that a child runs inside. They cannot report back before it ends."""
        for caller, child in pairwise([*self._view.caller, self._view.id]):
            step = self._runtime.store.load(caller).open_step
            key = next((key for key, each in step.children.items() if each.id == child), "")
            while key in step.calls and (key := outer_key(step.calls[key].within)):
                yield caller, key

    def enter(self, call: Call) -> None:
        with self._runtime.lock:
            self.in_flight[call.key], call.launched = call, time.monotonic()
            if call.fingerprint:
                self._by_result[call.digest, call.fingerprint.digest] = call
            self.leave_line(call)

    def leave(self, call: Call) -> None:
        with self._runtime.lock:
            if self.in_flight.pop(call.key, None) is None:
                return
            if call.fingerprint:
                del self._by_result[call.digest, call.fingerprint.digest]
            twins, call.twins = call.twins, ()
            for twin in twins:
                wake(twin)
            self._wake_first()
            if self.landed and not self.in_flight:
                wake(self.landed)

    def _join_line(self, call: Call) -> Future[None]:
        line = self._lines[not call.scope.outer]
        is_new, line[call] = call not in line, Future()
        if is_new and call.scope.outer:
            self._held_up.update(_outer_keys(call.scope))
            if self._first_in_line() is not call:
                self._wake_first()  # it may now have nothing left to wait for
        return line[call]

    def leave_line(self, call: Call) -> None:
        with self._runtime.lock:
            if self._lines[not call.scope.outer].pop(call, None):
                self._held_up -= Counter(_outer_keys(call.scope))
                self._wake_first()

    def _first_in_line(self) -> Call | None:
        return next(iter(self._lines[0] or self._lines[1]), None)

    def _wake_first(self) -> None:
        for woken in (self._lines[0] or self._lines[1]).values():
            wake(woken)
            return


def _outer_keys(scope: Scope) -> list[str]:
    return [outer_key(scope.within), *_outer_keys(scope.outer)] if scope.outer else []
