"""Answers one step's calls and readings in a fork from the record that it runs again.

A served call becomes an event of the fork, with the calls inside it, so a resume and a replay need nothing more. It
needs no commit of its own, since its result is on record already.
"""

from collections.abc import Callable
from typing import Any

from ...events.call_keys import attempt_at, outer_key
from ...events.errors import BadInput, ValueRefused
from ...events.models import CallFinished, Rerun, Served
from ...events.values.codec import untyped
from ...events.values.tree import Tree, decode
from ...projections.recorded_calls import RecordedCall
from . import reruns
from .call import Call, idempotency_key_of
from .effect import codec_for
from .live_runtime import LiveRuntime
from .questions import what_differs
from .reruns import Offer
from .scope import Scope, inside

_READINGS = ("now.", "recall:", "rates.")  # what is not about the fork's own limits
_LIMITS = ("budget", "remaining", "stop")
_MARGIN = 1.0  # seconds more that a call is held back than the phase waited for it the first time


class Serving:
    def __init__(self, live: LiveRuntime, offer: Offer) -> None:
        self._live, self._view, self._offer = live, live.view, offer
        self._found: dict[str, RecordedCall | None] = {}  # by the key of the call that each stands for
        self._origins: dict[tuple[str, int], float] = {}  # the order's clock when the recorded one stood at 0
        self._checked: set[str] = set()  # the functions that have been looked at for drift
        self.served: dict[str, RecordedCall] = {}

    def _find(self, call: Call) -> RecordedCall | None:
        with self._live.lock:
            if call.key not in self._found:
                offer, digest = self._offer, call.digest
                if not (offer.knows(digest) or call.effect.key) and (alike := offer.by_name.get(call.effect.name)):
                    digest = (
                        self._live.matcher.among(call.effect, call.arguments, (call.args, call.kwargs), alike) or ""
                    )
                if call.scope.outer:
                    found = offer.for_inner(self._outer(call.scope), digest)
                else:
                    found = offer.for_phase(call.scope.step, f"{digest}.{call.key.partition('.')[2]}")
                if not found and call.effect.at_most_once:
                    found = offer.made_once(call.scope.step, digest)
                self._found[call.key] = found
                if found:
                    found.taken = True
            return self._found[call.key]

    def _outer(self, scope: Scope) -> RecordedCall | None:
        return self._found.get(outer_key(scope.within))

    def resume(self, call: Call) -> None:
        """For a call that the fork has begun before, so that those inside it are still found."""
        self._found.setdefault(call.key, self._offer.in_place.get((call.scope.step, call.key)))

    def delay(self, call: Call) -> float | None:
        """If the phase gave this call up, such as for a timeout, the seconds in which it may do so again for free."""
        found = self._find(call)
        if found and found.fate == "served" and found.given_up is not None:
            return found.given_up / 1e6 + _MARGIN
        return None

    def serve(self, call: Call, about: Callable[[Call], dict[str, Any]], asked: set[str]) -> None:
        """Record the call's end, if the record has one to give. `about` gives the fields that name a call."""
        found = self._find(call)
        if found is None and call.scope.step == self._offer.unchanged_step and call.effect.name not in self._checked:
            self._checked.add(call.effect.name)
            self._refuse_drift(call, asked)
        if not (found and _can_serve(found)) or (call.effect.always_redo and found.fate != "replaced"):
            return
        ended = self._replaced(call, found) if found.fate == "replaced" else _ended(found)
        if call.fingerprint and ended["outcome"] == "ok":
            ended["cache_key"] = call.fingerprint.digest
        with self._live.lock:
            call.scope.check()
            self._live.record(call.scope, CallFinished(**about(call), **ended))
            if found.fate == "served" and found.record.answered:
                self._copy_inner(call.scope, found, call.key)
            if ended["outcome"] != "cut":
                self.served[call.key] = found

    def _refuse_drift(self, call: Call, asked: set[str]) -> None:
        """Nothing has changed yet, so a prompt that holds a random id would have the whole record bought again."""
        view, step = self._view, self._view.open_step
        served = [self.served.get(key) for key, each in list(step.calls.items()) if not each.within]
        has_news = step.resolved or not all(each and each.fate == "served" for each in served)
        looked_at_limits = any(key.startswith(_LIMITS) for key in [*step.readings, *self._live.readings])
        if has_news or looked_at_limits or call.scope.outer or view.code_changed_at > view.rerun_at:
            self._offer.unchanged_step = None
            return
        for old in self._offer.by_name.get(call.effect.name, ()):
            is_left = old.step == call.scope.step and not (old.outer or old.taken or old.last.key in asked)
            if is_left and old.fate == "served" and any(each.record.paid for each in old.and_inner()):
                name = call.effect.name
                raise call.scope.halt(
                    BadInput(
                        f"the call to {name} differs from the one on record, though the fork has changed nothing yet: "
                        f"{what_differs(call, old.arguments)}. It was not made. To pay for these calls again, fork "
                        f"with {name!r} among those to redo. If an argument holds the time or a random id, use "
                        "ctx.now() or ctx.random, or give effect(key=)."
                    )
                )

    def _replaced(self, call: Call, found: RecordedCall) -> dict[str, Any]:
        declared, value = call.effect.result_type, decode(found.replacement)
        try:
            tree = untyped(value) if declared is Any else codec_for(declared).write(value, "person")[0]
        except ValueRefused as refusal:
            place = f" at {refusal.path.lstrip('.')}" if refusal.path else ""
            why = f"the result given for {call.effect.name} (event {found.last.seq}) does not fit its type{place}"
            raise call.scope.halt(BadInput(f"{why}: {refusal.why}. Fork again with one that does.")) from None
        served = _origin(found).model_copy(update={"replaced": True})
        return {"served": served, "outcome": "ok", "result": tree, "waited": found.record.waited}

    def _copy_inner(self, scope: Scope, outer: RecordedCall, key_of_outer: str) -> None:
        within, counts = attempt_at(key_of_outer, 0), dict[str, int]()
        for inner in outer.inner:
            counts[inner.digest] = counts.get(inner.digest, 0) + 1
            if inner.record.answered:
                key, name = f"{inside(inner.digest, within)}.{counts[inner.digest]}", inner.record.name
                base, arguments = self._view.arguments.pack(name, inner.arguments)
                about: Any = {"name": name, "key": key, "within": within, "base": base, "arguments": arguments}
                cached = {"cache_key": getattr(inner.last, "cache_key", None), "secret": inner.last.secret}
                self._live.record(scope, CallFinished(**about | cached | _ended(inner)))
                inner.taken = True
                self._copy_inner(scope, inner, key)

    def took(self, call: Call, asked: float) -> float:
        """When an awaited result is due, from when it was `asked` for, so that results come in their recorded order.

        That may be longer than it took the first time, but then it still comes before any timer that it beat.
        """
        found = self.served[call.key]
        if not found.due:  # the record has no order for it
            return found.record.waited / 1e6
        origin = self._origins.setdefault((call.scope.within, found.step), asked - found.asked / 1e6)
        due, as_before = origin + found.due / 1e6, asked + found.record.waited / 1e6
        timer = call.scope.sequencer().first_timer_between(as_before, due) if due > as_before else None
        return (due if timer is None else max(as_before, timer - 1e-6)) - asked

    def reading(self, scope: Scope, key: str) -> Tree:
        """As the phase had it in this step. A function that is made again for its own sake reads afresh."""
        outer = self._outer(scope)
        if not key.startswith(_READINGS) or (scope.outer and not (outer and outer.fate == "reopened")):
            return None
        return self._offer.readings.get((scope.step, self._view.phase), {}).get(key)

    def rerun_for_child(self, call: Call, asked: set[str]) -> Rerun | None:
        """What a new child is served from. This reads the ledger."""
        with self._live.lock:
            found = self._found.get(call.key) or self._offer.counterpart(call.scope.step, call.effect.name, asked)
            if found:
                found.taken = True
        if not (found and found.child and self._live.store.exists(found.child)):
            return None
        return reruns.of_child(self._live.store, found.child, self._offer.rerun.redo).rerun


def _can_serve(call: RecordedCall) -> bool:
    """A failure that failed the run is tried afresh, as a resume would, unless the call may not run twice."""
    record = call.record
    is_known = record.in_doubt or (record.answered and (record.at_most_once or not call.escaped))
    return call.fate == "replaced" or (call.fate == "served" and is_known)


def _origin(call: RecordedCall) -> Served:
    earlier = getattr(call.last, "served", None)
    key = call.record.in_doubt and (
        earlier.idempotency_key if earlier else idempotency_key_of(call.uid, call.step, call.last.key)
    )
    return Served(
        run_id=call.last.run_id,
        seq=call.last.seq,
        nanos=call.nanos,
        tokens=call.tokens,
        at_most_once=call.record.at_most_once,
        replaced=bool(earlier and earlier.replaced),
        child=call.child,
        idempotency_key=key or None,
    )


def _ended(call: RecordedCall) -> dict[str, Any]:
    record = call.record
    returned = record.status == "ok" and record.error is not None and not record.vouched
    return {
        "served": _origin(call),
        "outcome": "cut" if record.in_doubt else "failed" if returned else record.status,
        "result": record.result,
        "error": None if record.vouched else record.error,
        "returned": returned,
        "supplied": record.supplied,
        "waited": record.waited,
    }
