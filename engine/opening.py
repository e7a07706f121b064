"""How a runner takes up a run: its first event if it is new, and what has changed if it is not."""

import secrets as randomness
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from ..events import BadInput, Secrets, Started, ValueRefused
from ..events.delta import diff
from ..events.log import Log
from ..events.models import Definition, Rule
from ..events.tree import canonical, decode, identical
from ..projections import LoopState
from ..projections.limits import overridden
from .loop import Loop, checked_rules, codec_of, definition_of
from .reading import Reader
from .state import Trees, refuse_secret

S = TypeVar("S", bound=BaseModel)


@dataclass(frozen=True)
class Start:
    """What the caller gave for a run. Only `stop` can differ once it has begun."""

    initial: Any = None
    seed: int | None = None
    stop: Sequence[Rule] = ()
    tags: Mapping[str, str] | None = None
    bank: str | None = None


def new_uid() -> str:
    return randomness.token_hex(16)


def origin(log: Log, uid: str, definition: Definition) -> str:
    """Covers the settings too, so that it cannot be copied from an export onto other commands."""
    return sha256(canonical([log.identity(), uid, definition.config])).hexdigest()[:32]


def _own_origin(log: Log, view: LoopState, definition: Definition) -> str:
    return origin(log, view.ancestors[0].uid if view.ancestors else view.uid, definition)


def began_here(log: Log, view: LoopState) -> bool:
    """False for a run that was imported or came in a copied file, and for its forks."""
    return view.origin == _own_origin(log, view, view.definition)


def checked_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not -(2**63) <= seed < 2**64:
        raise BadInput(f"a seed must be a whole number that fits 64 bits, not {seed!r}")
    return int(seed)


def check_count(name: str, count: Any) -> None:
    if count is not None and (not hasattr(count, "__index__") or count < 0):
        raise BadInput(f"{name}= must be a whole number of 0 or more, not {count!r}")


def checked_tags(given: Any) -> dict[str, str]:
    tags: Any = {} if given is None else given
    if not hasattr(tags, "items") or not all(isinstance(part, str) for tag in tags.items() for part in tag):
        raise BadInput(f'tags= must map text to text, such as {{"customer": "acme"}}, not {tags!r}')
    return dict(tags)


def first_event(log: Log, run_id: str, loop: Loop[S], start: Start, secrets: Secrets) -> tuple[dict[str, Any], S]:
    definition = _checked(loop, secrets)
    trees, state, defaulted = _initial(loop, start.initial)
    for name, tree in trees.items():
        refuse_secret(secrets, f"state.{name}", tree)
    tags = checked_tags(start.tags)
    bank: Any = "default" if start.bank is None else start.bank
    if not isinstance(bank, str) or not bank or "\0" in bank:
        raise BadInput(f"bank= must be a name, not {bank!r}")
    refuse_secret(secrets, "the run's id, tags or bank", [run_id, tags, bank])
    uid = new_uid()
    # The same id gives the same run anywhere, and different ids explore differently.
    seed = int.from_bytes(sha256(run_id.encode()).digest()[:6]) if start.seed is None else checked_seed(start.seed)
    return {
        "phase": next(iter(definition.phases)),
        "uid": uid,
        "definition": definition.stored(),
        "overrides": [rule.stored() for rule in checked_rules(start.stop)],
        "state": trees,
        "defaulted": defaulted,
        "seed": seed,
        "tags": tags,
        "bank": bank,
        "origin": origin(log, uid, definition),
    }, state


def _checked(loop: Loop[Any], secrets: Secrets) -> Definition:
    definition = definition_of(loop)
    if secrets.mask(definition.config) is not definition.config:
        raise ValueRefused("they hold a secret. Name its environment variable instead", "the loop's settings")
    return definition


def _initial(loop: Loop[S], initial: Any) -> tuple[Trees, S, list[str]]:
    """The initial state, and those of its fields that are only defaults."""
    codec = codec_of(loop)
    if initial is not None and not isinstance(initial, loop.state | Mapping):
        raise BadInput(
            f"loop {loop.name!r} starts from a {loop.state.__name__} or a dict, not a {type(initial).__name__}"
        )
    given = cast(Any, {} if initial is None else initial)
    trees, state = codec.write(given, "code" if isinstance(given, BaseModel) else "person")
    named: Any = given.model_fields_set if isinstance(given, BaseModel) else given
    defaulted = [
        name
        for name, field in codec.fields.items()
        if name not in named
        and field.validation_alias not in list(named)
        and (field.default_factory not in (list, dict, set) or not getattr(state, name))
    ]
    return trees, state, defaulted


def check_loop(view: LoopState, loop: Loop[Any]) -> None:
    if view.definition.name != loop.name:
        raise BadInput(
            f"run {view.id!r} is of the loop {view.definition.name!r}, not {loop.name!r}. Choose another id."
        )


def check_same_start(reader: Reader, view: LoopState, loop: Loop[Any], start: Start) -> None:
    """A known id must not silently stand for another job."""
    check_loop(view, loop)
    advice = "Choose another id for a new run, or use resume to go on with this one."
    for name, given, recorded in (("seed", start.seed, view.seed), ("bank", start.bank, view.bank)):
        if given is not None and given != recorded:
            raise BadInput(f"run {view.id!r} began with the {name} {recorded!r}, not {given!r}. {advice}")
    if start.initial is None:
        return
    first = cast(Started, reader.event(view.id, 1))
    trees, _, defaulted = _initial(loop, start.initial)
    recorded = first.state
    if first.definition.state_schema != definition_of(loop).state_schema:
        with suppress(ValueRefused):
            recorded = codec_of(loop).write(_migrated(loop, first.state), "log")[0]
    for name in first.state.keys() & trees.keys() & recorded.keys():
        if canonical(trees[name]) != canonical(recorded[name]) and not (name in defaulted and name in first.defaulted):
            raise BadInput(f"run {view.id!r} began with another initial state: its {name!r} differs. {advice}")


def _migrated(loop: Loop[Any], trees: Trees) -> Mapping[str, Any]:
    plain = decode(trees)
    changed: Any = loop.migrate(plain) if loop.migrate else plain
    if not hasattr(changed, "keys"):
        raise BadInput(f"migrate= must return the new state as a dict, not a {type(changed).__name__}")
    return changed


def typed_reader(loop: Loop[S]) -> Callable[[Trees], S]:
    """Reads any of a run's states, even one stored under an earlier model."""
    codec = codec_of(loop)

    def read(trees: Trees) -> S:
        if loop.migrate is None:
            return codec.read(trees)
        if trees.keys() == codec.fields.keys():
            with suppress(ValueRefused):
                return codec.read(trees)
        return codec.write(_migrated(loop, trees), "log")[1]

    return read


def new_overrides(view: LoopState, stop: Sequence[Rule], own: Sequence[Rule]) -> list[Rule]:
    """A limit set for this run stands until the loop's own limit of that kind changes."""

    def of_kind(rules: Sequence[Rule], kind: str) -> list[Rule]:
        return [rule for rule in rules if rule.kind == kind]

    standing = [rule for rule in view.overrides if of_kind(own, rule.kind) == of_kind(view.definition.stop, rule.kind)]
    return overridden(standing, checked_rules(stop))


def revision(
    log: Log, view: LoopState, loop: Loop[S], stop: Sequence[Rule], secrets: Secrets
) -> tuple[dict[str, Any] | None, S]:
    """The event that records what has changed since the last runner, if anything has, and the state to go on from."""
    old, new = view.definition, _checked(loop, secrets)
    if new.source is None:
        new = new.model_copy(update={"source": old.source})
    refusal = f"run {view.id!r} cannot go on with this code, and stays as it was"
    if view.phase not in new.phases:
        raise BadInput(f"{refusal}: it is at the phase {view.phase!r}, which the loop no longer has. Put that back.")
    if view.finishing and view.finishing not in new.ends:
        raise BadInput(f"{refusal}: it is about to end as {view.finishing!r}, which is no longer in ends=.")
    if view.stall.best and old.minimize != new.minimize:
        raise BadInput(f"{refusal}: it has scores already, so minimize= cannot change.")
    if view.pareto.entries and old.objectives != new.objectives:
        raise BadInput(f"{refusal}: it has measured the objectives {old.objectives}, so they cannot change.")
    try:
        plain = decode(view.state) if old.state_schema == new.state_schema else _migrated(loop, view.state)
        trees, state = codec_of(loop).write(plain, "log")
    except ValueRefused as problem:
        advice = "Give a new field a default, or convert the state with Loop(migrate=)"
        raise BadInput(f"{refusal}: {problem.path}: {problem.why}. {advice}.") from None
    fields: dict[str, Any] = {
        "definition": new != old and new.stored(),
        "changes": {
            name: diff(view.state.get(name), tree)
            for name, tree in trees.items()
            if name not in view.state or not identical(view.state[name], tree)
        },
        "origin": new.config != old.config and _own_origin(log, view, new),
        "dropped": [name for name in view.state if name not in trees],
    }
    for name in fields["changes"]:
        refuse_secret(secrets, f"state.{name}", trees[name])
    overrides = new_overrides(view, stop, new.stop)
    if not any(fields.values()) and overrides == view.overrides:
        return None, state
    fields["overrides"] = [rule.stored() for rule in overrides]
    return {name: value for name, value in fields.items() if value}, state
