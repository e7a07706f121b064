"""A new run's first event, and the check that a known id is given the same start again."""

import secrets as randomness
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from ...events.errors import BadInput, ValueRefused
from ...events.models import Rerun, Rule, Started
from ...events.storage.log import DEFAULT_BANK, Log
from ...events.values.credentials import looks_generated
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.state import Trees
from ...events.values.tree import canonical
from ...projections import LoopState
from ..loop import Loop, check_can_stop, checked_rules
from ..store import RunStore
from .definition import check_loop, checked_definition, codec_of, definition_of, migrated, needs_migrating
from .origin import origin

S = TypeVar("S", bound=BaseModel)


@dataclass(frozen=True)
class Start:
    """What the caller gave for a run. Only `stop` can differ once it has begun."""

    initial: Any = None
    seed: int | None = None
    stop: Sequence[Rule] = ()
    tags: Mapping[str, str] | None = None
    bank: str | None = None
    caller: list[str] = field(default_factory=list[str])  # for a child: the runs that it is beneath, from the top
    queued: bool = False  # if it is only recorded, it is ready and not paused
    rerun: Rerun | None = None  # for a fork's child


def new_uid() -> str:
    return randomness.token_hex(16)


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


def first_event(log: Log, run_id: str, loop: Loop[S], start: Start, secrets: Secrets) -> tuple[Started, S]:
    definition = checked_definition(loop, secrets)
    check_can_stop(loop, [*definition.stop, *checked_rules(start.stop)])
    trees, state, defaulted = _initial(loop, start.initial)
    for name, tree in trees.items():
        secrets.mask_credentials(tree, name, lambda kind, value: looks_generated(value) and secrets.add(value, kind))
        refuse_secret(secrets, f"state.{name}", tree)
    tags = checked_tags(start.tags)
    bank: Any = DEFAULT_BANK if start.bank is None else start.bank
    if not isinstance(bank, str) or not bank or "\0" in bank:
        raise BadInput(f"bank= must be a name, not {bank!r}")
    refuse_secret(secrets, "the run's id, tags or bank", [run_id, tags, bank])
    uid = new_uid()
    # The same id gives the same run anywhere, and different ids explore differently.
    seed = int.from_bytes(sha256(run_id.encode()).digest()[:6]) if start.seed is None else checked_seed(start.seed)
    started = Started(
        phase=next(iter(definition.phases)),
        uid=uid,
        definition=definition,
        overrides=checked_rules(start.stop),
        state=trees,
        defaulted=defaulted,
        seed=seed,
        tags=tags,
        bank=bank,
        shared_bank=start.bank is not None,
        caller=start.caller,
        rerun=start.rerun,
        origin=origin(log, uid, definition),
    )
    return started, state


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
        for name, info in codec.fields.items()
        if name not in named
        and info.validation_alias not in list(named)
        and (info.default_factory not in (list, dict, set) or not getattr(state, name))
    ]
    return trees, state, defaulted


def check_same_start(store: RunStore, view: LoopState, loop: Loop[Any], start: Start) -> None:
    """A known id must not silently stand for another job."""
    check_loop(view, loop)
    advice = "Choose another id for a new run, or use resume to go on with this one."
    for name, given, recorded in (("seed", start.seed, view.seed), ("bank", start.bank, view.bank)):
        if given is not None and given != recorded:
            raise BadInput(f"run {view.id!r} began with the {name} {recorded!r}, not {given!r}. {advice}")
    if start.initial is None:
        return
    first = cast(Started, store.event(view.id, 1))
    trees, _, defaulted = _initial(loop, start.initial)
    recorded = first.state
    if needs_migrating(first.definition, definition_of(loop)):
        with suppress(ValueRefused):
            recorded = codec_of(loop).write(migrated(loop, first.state), "log")[0]
    for name in first.state.keys() & trees.keys() & recorded.keys():
        if canonical(trees[name]) != canonical(recorded[name]) and not (name in defaulted and name in first.defaulted):
            raise BadInput(f"run {view.id!r} began with another initial state: its {name!r} differs. {advice}")
