"""A finished run's verdict stands only for the settings and limits that it had."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from ...events.errors import BadInput
from ...events.models import Definition, Forked, Rule, Started
from ...events.values.delta import difference
from ...events.values.tree import decode
from ...projections import LoopState
from ...projections.limits import in_force, overridden, rule_text
from ..loop import checked_rules
from ..store import RunStore
from .revision import new_overrides


class AlreadyFinished(BadInput):
    """A finished run was asked for with other terms."""


def check_same_terms(store: RunStore, view: LoopState, today: Definition, stop: Sequence[Rule]) -> None:
    """The terms may be those that it ended with, or those that it began with: that line was used before too."""
    stop = checked_rules(stop)
    differences = list(_differences(view, today, stop))
    if not differences:
        return
    first = cast(Started | Forked, store.event(view.id, view.ancestors[-1].seq + 1 if view.ancestors else 1))
    if any(_differences(store.load(view.id, first.seq), today, stop)):
        raise AlreadyFinished(
            f"run {view.id!r} has finished ({view.reason}), and its result is not for what is asked now: "
            f"{'; '.join(differences)}. Choose another id for a new run, or fork this one to go on from its end."
        )


def _differences(view: LoopState, today: Definition, stop: Sequence[Rule]) -> Iterator[str]:
    recorded = view.definition
    same_version = recorded.version == today.version  # another version has other defaults, which nobody passed
    if same_version:
        wanted = in_force(today.stop, new_overrides(view, stop, today.stop))
    else:
        wanted = overridden(view.rules, stop)
    for kind in dict.fromkeys(rule.kind for rule in [*view.rules, *wanted]):
        had, has = ([rule for rule in rules if rule.kind == kind] for rules in (view.rules, wanted))
        old, new = (", ".join(map(rule_text, rules)) or f"no {kind.replace('_', ' ')}" for rules in (had, has))
        if old != new:
            yield f"it had {old}, not {new}"
    old_config: dict[str, Any] = decode(recorded.config) or {}
    for name, value in cast(dict[str, Any], decode(today.config) or {}).items():
        if (
            name in old_config
            and value is not None
            and (same_version or name == "commands")
            and old_config[name] != value
        ):
            path, old, new = difference(old_config[name], value, name) or (name, old_config[name], value)
            yield f"its {path} was {old!r:.100}, not {new!r:.100}"
