"""Finds a call on record whose key has changed, though the call has not.

A key is made from the arguments, so it changes when a model among them gains a field. While that field holds its
default, the call is still the recorded one, and keeps its result, its idempotency key and its place in the cache.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from ...events.models import CallEvent
from ...events.reader import EventReader
from ...events.values.defaults import Defaults, Shape, defaults_of, models_in, shapes_in, without_added
from ...events.values.tree import Tree
from ...projections import LoopState
from ...projections.arguments import Arguments
from .identity import digest_of

_MOST_SPELLINGS = 256  # tried for one call. Each model that has changed doubles their number


class CallMatcher:
    def __init__(self, view: LoopState, reader: EventReader) -> None:
        self._view, self._reader = view, reader
        self._unclaimed: dict[str, set[str]] = {}  # digests of the open step's earlier calls, by function
        self._claimed: dict[str, str] = {}  # those asked for since, by the digest that each has today
        self._cached = False  # whether the cache holds an earlier call
        self._earlier_upto = self._read_upto = 0
        self._arguments = Arguments()
        self._shapes: defaultdict[str, set[Shape]] = defaultdict(set)  # in each function's recorded arguments
        self._defaults: dict[type, Defaults] = {}
        self._step = view.steps
        self.note_earlier_calls()

    def note_earlier_calls(self) -> None:
        """All that is on record by now may have been written by other code. What this process adds never is."""
        open_step = self._view.open_step
        self._step, self._earlier_upto = self._view.steps, self._view.seq
        self._unclaimed, self._claimed, self._cached = {}, {}, bool(open_step.cache)
        for key, record in open_step.calls.items():
            self._unclaimed.setdefault(record.name, set()).add(key.partition(".")[0])

    def digest(self, name: str, arguments: Tree, values: Any, cache: bool) -> str:
        """The digest under which the call is on record, or else its own. `values` are the arguments themselves."""
        own = found = digest_of(name, arguments)
        if self._step != self._view.steps:
            self._step, self._unclaimed, self._claimed = self._view.steps, {}, {}
        if own in self._claimed:
            return self._claimed[own]
        in_step = self._unclaimed.get(name, set())
        cached: Collection[str] = self._view.open_step.cache if cache and self._cached else ()
        if (in_step or cached) and own not in in_step and own not in cached:
            spellings = itertools.islice(self._older_spellings(name, arguments, values), _MOST_SPELLINGS)
            older = (digest_of(name, spelling) for spelling in spellings)
            found = next((digest for digest in older if digest in in_step or digest in cached), own)
        if found in in_step:
            in_step.remove(found)
            self._claimed[own] = found
        return found

    def _older_spellings(self, name: str, arguments: Tree, values: Any) -> Iterator[Tree]:
        choices: dict[Shape, list[dict[str, bytes]]] = {}  # the fields that each shape may have gained
        for kind, shape in dict.fromkeys(models_in(values)):
            defaults = self._defaults[kind] = self._defaults.get(kind) or defaults_of(kind)
            if defaults.trees:
                older = [old for old in self._recorded_shapes(name) if defaults.may_have_been(old, shape)]
                for old in sorted(older, key=lambda old: (-len(old), sorted(old))):
                    choices.setdefault(shape, []).append({field: defaults.trees[field] for field in shape - old})
        for added in itertools.product(*([*gains, {}] for gains in choices.values())):
            if any(added):
                yield without_added(arguments, dict(zip(choices, added, strict=True)))

    def _recorded_shapes(self, name: str) -> set[Shape]:
        if self._read_upto < self._earlier_upto:
            for event in self._reader.events(self._view.id, self._read_upto, self._earlier_upto):
                if isinstance(event, CallEvent) and event.arguments is not None:
                    self._arguments.apply(event)
                    self._shapes[event.name].update(shapes_in(self._arguments.latest(event.name)))
            self._read_upto = self._earlier_upto
        return self._shapes[name]
