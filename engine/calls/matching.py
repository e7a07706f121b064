"""Finds a call on record whose key has changed, though the call has not.

A key is made from the recorded arguments. It changes when a model among them gains a field, and when something else is
taken for a secret. The call is still the recorded one, and keeps its result, its idempotency key and its place in the
cache.
"""

import itertools
import os
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ...events.call_keys import digest_in
from ...events.models import CallEvent
from ...events.reader import EventReader
from ...events.values.defaults import Defaults, Shape, defaults_of, models_in, shapes_in, without_added
from ...events.values.masking import PLACEHOLDER, Secrets, restored
from ...events.values.tree import Tree, canonical
from ...projections import LoopState
from ...projections.arguments import Arguments
from ...projections.recorded_calls import RecordedCall
from .effect import Effect
from .identity import digest_of, masked_arguments

_MOST_SPELLINGS = 256  # tried for one call. Each model that has changed doubles their number


class CallMatcher:
    def __init__(self, view: LoopState, reader: EventReader, secrets: Secrets) -> None:
        self._view, self._reader, self._secrets = view, reader, secrets
        self._unclaimed: dict[str, set[str]] = {}  # digests of the open step's earlier calls, by function
        self._claimed: dict[str, str] = {}  # those asked for since, by the digest that each has today
        self._cached = False  # whether the cache holds an earlier call
        self._earlier_upto = self._read_upto = 0
        self._arguments = Arguments()
        self._shapes: defaultdict[str, set[Shape]] = defaultdict(set)  # in each function's recorded arguments
        self._recorded: defaultdict[str, dict[str, Tree]] = defaultdict(dict)  # those that may be claimed, by digest
        self._remasked: dict[str, tuple[object, dict[str, str]]] = {}
        self._elsewhere: dict[str, tuple[object, dict[str, str], set[Shape]]] = {}
        self._defaults: dict[type, Defaults] = {}
        self._step = view.steps
        self.note_earlier_calls()

    def note_earlier_calls(self) -> None:
        """All that is on record by now may have been written by other code. What this process adds never is."""
        open_step = self._view.open_step
        self._step, self._earlier_upto = self._view.steps, self._view.seq
        self._unclaimed, self._claimed, self._cached = {}, {}, bool(open_step.cache)
        for key, record in open_step.calls.items():
            self._unclaimed.setdefault(record.name, set()).add(digest_in(key))

    def digest(self, effect: Effect[..., Any], own: str, arguments: Tree, clear: Tree, values: Any) -> str:
        """The digest under which the call is on record, or else its `own`. `values` are the arguments themselves."""
        name, cache, found = effect.name, effect.cache, own
        if self._step != self._view.steps:
            self._step, self._unclaimed, self._claimed = self._view.steps, {}, {}
        if clear is not arguments and (self._unclaimed or self._cached):
            revealing = revealing_digest(name, clear)  # tells apart calls that differ only in a credential
            if revealing in self._unclaimed.get(name, ()) or revealing in self._claimed.values():
                self._unclaimed[name].discard(revealing)
                return self._claimed.setdefault(revealing, revealing)
            if cache and revealing in self._view.open_step.cache:
                return revealing
        if own in self._claimed:
            return self._claimed[own]
        in_step = self._unclaimed.get(name, set())
        cached: Collection[str] = self._view.open_step.cache if cache and self._cached else ()
        if (in_step or cached) and own not in in_step and own not in cached:
            remasked = self._masked_as_today(effect)
            older = map(remasked.get, self._comparable(effect, arguments, values, self._recorded_shapes(name)))
            found = next((digest for digest in older if digest and (digest in in_step or digest in cached)), own)
        if found in in_step:
            in_step.remove(found)
            self._claimed[own] = found
        return found

    def among(self, effect: Effect[..., Any], arguments: Tree, values: Any, calls: list[RecordedCall]) -> str | None:
        """The digest under which the call is in another run's record. `calls` are all of its function there."""
        if self._elsewhere.get(effect.name, (None,))[0] != self._secrets.values:
            table = self._table(effect, ((call.digest, call.arguments) for call in calls))
            shapes = {shape for call in calls for shape in shapes_in(call.arguments)}
            self._elsewhere[effect.name] = self._secrets.values.copy(), table, shapes
        _, table, shapes = self._elsewhere[effect.name]
        return next(filter(None, map(table.get, self._comparable(effect, arguments, values, shapes))), None)

    def _comparable(self, effect: Effect[..., Any], arguments: Tree, values: Any, shapes: set[Shape]) -> Iterator[str]:
        """What the call may be found by in a `_table`. `shapes` are those in the recorded arguments."""
        spellings = itertools.islice(self._older_spellings(shapes, arguments, values), _MOST_SPELLINGS)
        today = itertools.chain([arguments, self._masked_anew(effect, arguments)], spellings)
        return (digest_of(_unnamed(spelling)) for spelling in today)

    def _table(self, effect: Effect[..., Any], calls: Iterable[tuple[str, Tree]]) -> dict[str, str]:
        table: dict[str, str] = {}
        for digest, recorded in calls:
            for arguments in (recorded, self._masked_anew(effect, recorded)):
                table.setdefault(digest_of(_unnamed(arguments)), digest)
        return table

    def recorded(self, effect: Effect[..., Any], key: str) -> Tree:
        """The arguments of a call that was on record when this process took the step up."""
        self._recorded_shapes(effect.name)
        return self._masked_anew(effect, self._recorded[effect.name].get(digest_in(key), {"args": []}))

    def _masked_as_today(self, effect: Effect[..., Any]) -> dict[str, str]:
        """The digest of each recorded call, by what its arguments would be if they were masked today."""
        self._recorded_shapes(effect.name)
        known = self._earlier_upto, self._secrets.values.copy()
        if self._remasked.get(effect.name, (None,))[0] != known:
            self._remasked[effect.name] = known, self._table(effect, self._recorded[effect.name].items())
        return self._remasked[effect.name][1]

    def _masked_anew(self, effect: Effect[..., Any], arguments: Tree) -> Tree:
        clear = restored(arguments, ChainMap(self._secrets.values, os.environ))
        return masked_arguments(effect, clear, self._secrets, lambda _name, _value: None)

    def _older_spellings(self, shapes: set[Shape], arguments: Tree, values: Any) -> Iterator[Tree]:
        choices: dict[Shape, list[dict[str, bytes]]] = {}  # the fields that each shape may have gained
        for kind, shape in dict.fromkeys(models_in(values)):
            defaults = self._defaults[kind] = self._defaults.get(kind) or defaults_of(kind)
            if defaults.trees:
                older = [old for old in shapes if defaults.may_have_been(old, shape)]
                for old in sorted(older, key=lambda old: (-len(old), sorted(old))):
                    choices.setdefault(shape, []).append({field: defaults.trees[field] for field in shape - old})
        for added in itertools.product(*([*gains, {}] for gains in choices.values())):
            if any(added):
                yield without_added(arguments, dict(zip(choices, added, strict=True)))

    def _recorded_shapes(self, name: str) -> set[Shape]:
        if self._read_upto < self._earlier_upto and not self._all_are_recent(name):
            open_step = self._view.open_step
            wanted = {digest_in(key) for key in open_step.calls}.union(open_step.cache)
            for recorded in self._recorded.values():
                for digest in recorded.keys() - wanted:
                    del recorded[digest]
            for event in self._reader.events(self._view.id, self._read_upto, self._earlier_upto):
                if isinstance(event, CallEvent) and event.arguments is not None:
                    self._arguments.apply(event)
                    self._shapes[event.name].update(shapes_in(self._arguments.latest(event.name)))
                    if (digest := digest_in(event.key)) in wanted:
                        self._recorded[event.name][digest] = self._arguments.latest(event.name)
            self._read_upto = self._earlier_upto
        return self._shapes[name]

    def _all_are_recent(self, name: str) -> bool:
        """Then the fold has the arguments of the function's earlier calls, and the log need not be read."""
        recent = dict(self._view.arguments.recent.get(name, ()))
        calls = list(self._view.open_step.calls.items())
        earlier = {key: call.first for key, call in calls if call.name == name and call.first <= self._earlier_upto}
        if self._cached or not all(seq in recent for seq in earlier.values()):
            return False
        for key, seq in earlier.items():
            self._recorded[name][digest_in(key)] = recent[seq]
            self._shapes[name].update(shapes_in(recent[seq]))
        return True


def revealing_digest(name: str, clear: Tree) -> str:
    """Of a record that masks only the environment's secrets, and so says which were passed. Empty for a `SecretStr`."""
    return "" if b"<secret:" in canonical(clear) else digest_of(name, Secrets().mask(clear))


def _unnamed(arguments: Tree) -> str:
    """A secret's name depends on where it was first met, which another process may see otherwise."""
    return PLACEHOLDER.sub("<secret>", canonical(arguments).decode())
