"""What has changed in a run's code, limits or state model since its last runner, and whether it can go on."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import BaseModel

from ...events.errors import BadInput, ValueRefused
from ...events.models import Revised, Rule
from ...events.storage.log import Log
from ...events.values.delta import diff
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.tree import decode, identical
from ...projections import LoopState
from ...projections.limits import overridden
from ..loop import Loop, checked_rules
from .definition import checked_definition, codec_of, migrated, needs_migrating
from .origin import own_origin

S = TypeVar("S", bound=BaseModel)


def new_overrides(view: LoopState, stop: Sequence[Rule], own: Sequence[Rule]) -> list[Rule]:
    """A limit set for this run stands until the loop's own limit of that kind changes."""

    def like(one: Rule, rules: Sequence[Rule]) -> list[Rule]:
        return [rule for rule in rules if (rule.kind, rule.name) == (one.kind, one.name)]

    standing = [rule for rule in view.overrides if like(rule, own) == like(rule, view.definition.stop)]
    return overridden(standing, checked_rules(stop))


def revision(
    log: Log, view: LoopState, loop: Loop[S], stop: Sequence[Rule], secrets: Secrets
) -> tuple[Revised | None, S]:
    """The event that records what has changed since the last runner, if anything has, and the state to go on from."""
    old, new = view.definition, checked_definition(loop, secrets, view.definition)
    if new.source is None:
        new = new.model_copy(update={"source": old.source})
    refusal = f"run {view.id!r} cannot go on with this code, and stays as it was"
    if view.phase not in ([new.closing and new.closing.name] if view.ending else new.phases):
        raise BadInput(f"{refusal}: it is at the phase {view.phase!r}, which the loop no longer has. Put that back.")
    if view.finishing and view.finishing not in new.ends:
        raise BadInput(f"{refusal}: it is about to end as {view.finishing!r}, which is no longer in ends=.")
    if view.stall.best and old.minimize != new.minimize:
        raise BadInput(f"{refusal}: it has scores already, so minimize= cannot change.")
    if view.pareto.entries and old.objectives != new.objectives:
        raise BadInput(f"{refusal}: it has measured the objectives {old.objectives}, so they cannot change.")
    try:
        plain = migrated(loop, view.state) if needs_migrating(old, new) else decode(view.state)
        trees, state = codec_of(loop).write(plain, "log")
    except ValueRefused as problem:
        advice = "Give a new field a default, or convert the state with Loop(migrate=)"
        raise BadInput(f"{refusal}: {problem.path}: {problem.why}. {advice}.") from None
    changes = {
        name: diff(view.state.get(name), tree)
        for name, tree in trees.items()
        if name not in view.state or not identical(view.state[name], tree)
    }
    for name in changes:
        refuse_secret(secrets, f"state.{name}", trees[name], view.state)
    dropped = [name for name in view.state if name not in trees]
    overrides = new_overrides(view, stop, new.stop)
    if new == old and not changes and not dropped and overrides == view.overrides:
        return None, state
    revised = Revised(
        definition=None if new == old else new,
        overrides=overrides,
        changes=changes,
        dropped=dropped,
        origin=None if new.config == old.config else own_origin(log, view, new),
    )
    return revised, state
