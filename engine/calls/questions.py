"""The questions that the engine itself asks about a call: whether it happened, and whether its result still stands."""

from ...events.models import Asked, CallFinished, CallStarted
from ...events.values.delta import difference
from ...events.values.tree import Tree, decode
from ...projections import LoopState
from ...projections.spend import dollars
from ..store import RunStore
from .call import Call, idempotency_key_of
from .decisions import cost_with_inner
from .identity import digest_of, parameter_names


def about_doubt(store: RunStore, view: LoopState, key: str, note: str = "") -> Asked:
    """For an `at_most_once` call whose end is not on record."""
    record = view.open_step.calls[key]
    fate = "was cut off"
    if record.error and not record.vouched:
        fate = f"left no result ({record.error.type}: {record.error.message:.300})"
    text = (
        f"The call to {record.name} {fate} and may not run twice. Did it happen? "
        'Answer {"happened": true, "result": ...}, or {"happened": false} to have it made again. '
        f"Its idempotency key is {_idempotency_key(store, view, key)}.{note}"
    )
    schema = _object({"happened": {"type": "boolean"}, "result": {}})
    return Asked(question="q" + digest_of(key, view.seq)[:8], text=text, answer_schema=schema, call=key)


def about_drift(view: LoopState, call: Call, recorded: Tree) -> Asked:
    """For a call that differs from the one on record, though the code does not. `recorded` are that one's arguments."""
    key, step = call.forerunner, view.open_step
    record = step.calls[key]
    once = ", and may not run twice" if record.at_most_once else ""
    text = (
        f"The call to {record.name} differs from the one on record, though the code is the same: "
        f"{what_differs(call, recorded)}. The recorded call cost {dollars(cost_with_inner(step, key))}{once}. "
        'Answer {"reuse": true} to take its result, or {"reuse": false} to make the call and pay again. '
        "If an argument holds the time or a random id, use ctx.now() or ctx.random, or give effect(key=)."
    )
    schema = _object({"reuse": {"type": "boolean"}})
    return Asked(question="q" + digest_of(key, view.seq)[:8], text=text, answer_schema=schema, call=key, drifted=True)


def what_differs(call: Call, recorded: Tree) -> str:
    names = parameter_names(call.effect.fn, len(call.args), "")
    old, new = (
        {(names[at : at + 1] or [""])[0] or f"args[{at}]": arg for at, arg in enumerate(each["args"])}
        | each.get("kwargs", {})
        | each.get("bound", {})
        for each in (decode(recorded), decode(call.arguments))
    )
    path, was, now = difference(old, new, "") or ("key", "one", "another")
    return f"its {path.lstrip('.')} was {was!r:.200} and is now {now!r:.200}"


def _object(properties: dict[str, Tree]) -> Tree:
    return {"type": "object", "properties": properties, "required": [*properties][:1], "additionalProperties": False}


def _idempotency_key(store: RunStore, view: LoopState, key: str) -> str:
    """As the run that last started this call had it. For a fork, that may be another."""
    uids = {parent.run_id: parent.uid for parent in view.ancestors}
    for seq in range(view.open_step.calls[key].seq, 0, -1) if uids or view.rerun_at else ():
        event = store.event(view.id, seq)
        if isinstance(event, CallStarted) and event.key == key:
            return idempotency_key_of(uids.get(event.run_id, view.uid), view.steps, key)
        if isinstance(event, CallFinished) and event.key == key and event.served and event.served.idempotency_key:
            return event.served.idempotency_key
    return idempotency_key_of(view.uid, view.steps, key)
