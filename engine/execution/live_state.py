"""A run's state as its phases see it: always the values that the log would give back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel

from ...events.errors import BadInput, ValueRefused, near
from ...events.values.delta import diff
from ...events.values.exact import only_data
from ...events.values.masking import Secrets, refuse_secret
from ...events.values.mutation import SCALARS
from ...events.values.state import StateCodec, Trees
from ...events.values.tracked import Tracked, tracked
from ...events.values.tree import Tree, decode, encode, identical
from ...projections.fields import Fields, tree_of, trees_of

S = TypeVar("S", bound=BaseModel)
_NUMBERS = (int, float, bool)  # which hold no secret, and have no smaller delta


def _not_returned(name: str) -> BadInput:
    return BadInput(f"it changed state.{name} in place but did not return it. Add {name!r} to what it returns.")


class LiveState(Generic[S]):
    def __init__(self, codec: StateCodec[S], state: S, secrets: Secrets) -> None:
        self._codec, self._secrets = codec, secrets
        self._stored: Fields = {}
        self._take(state)

    def _take(self, state: S) -> None:
        self.value = state
        self._private = encode(only_data(state.__pydantic_private__ or {}))
        self._values: dict[str, Any] = {}
        self._tracked: dict[str, Tracked] = {}
        for name in self._codec.fields:
            self._hold(name, state.__dict__[name])

    def _hold(self, name: str, value: Any) -> None:
        self._values[name] = value
        if type(value) in SCALARS:
            self._tracked.pop(name, None)
        else:
            self._tracked[name] = tracked(value, self._codec.bare.get(name) if self._codec.by_field else None)

    def advance(self, returned: Any, stored: Fields, given_back: Secrets | None = None) -> Trees:
        """Take what a phase returned, and give the deltas against the stored state.

        `given_back` has the secrets that results held for this phase. The state keeps those as the record has them.
        """
        self._stored = stored
        changes: dict[str, Any] = returned if returned.__class__ is dict else self._as_changes(returned)
        values, seen = self._values, self.value.__dict__
        if not (changes.keys() <= values.keys() or self._codec.open):
            name = next(name for name in changes if name not in values)
            hint = near(name, list(values)) or f" Its fields are {', '.join(values)}."
            raise BadInput(f"it returned {name!r}, which is no field of {self._codec.model.__name__}.{hint}")
        if given_back:
            changes = {name: self._masked(name, value, given_back) for name, value in changes.items()}
        for name, value in values.items():
            # A replay can meet a field that was added to the model after the step was recorded.
            if name not in changes and name in stored:
                field = self._tracked.get(name)
                if seen.get(name, self) is not value or (field and field.may_have_changed()):
                    self._check_unchanged(name, seen.get(name), tree_of(stored[name]))
                elif field:
                    values[name] = field.value
        if not self._codec.by_field:
            return self._advance_whole(changes, trees_of(stored))
        deltas: Trees = {}
        plain = self._codec.plain
        for name, value in changes.items():
            if type(value) is plain.get(name):  # a scalar, which cannot change in place
                tree, values[name] = self._codec.write_field(name, value)
                self._note(name, stored.get(name), tree, deltas)
            elif not self._edit(name, value, deltas):
                tree, back = self._codec.write_field(name, value)
                self._hold(name, back)
                self._note(name, stored.get(name), tree, deltas)
        self.value = self._codec.instance(values)
        return deltas

    def _masked(self, name: str, value: Any, secrets: Secrets) -> Any:
        with suppress(ValueRefused, KeyError):
            if secrets.found_in(tree := self._codec.field(name).write(value)[0]):
                return self._codec.field(name).read(secrets.mask(tree))
        return value

    def _as_changes(self, returned: Any) -> dict[str, Any]:
        if returned is None:
            return {}
        if isinstance(returned, self._codec.model):
            try:
                extra = self._codec.exact(returned).__pydantic_extra__ or {}
            except ValueRefused as refusal:
                raise refusal.under("state") from None
            return {name: getattr(returned, name) for name in self._values} | extra
        if isinstance(returned, Mapping):
            return dict(cast(Mapping[str, Any], returned))
        raise BadInput(f"it returned a {type(returned).__name__}. Return a dict of the fields that change, or None.")

    def _note(self, name: str, old: Tree, new: Tree, deltas: Trees) -> None:
        if new.__class__ in _NUMBERS and old != new:
            deltas[name] = new
        elif (old := tree_of(old)) != new or not identical(old, new):
            self._refuse_secret(name, new)
            deltas[name] = diff(old, new)

    def _refuse_secret(self, name: str, tree: Tree) -> None:
        if self._secrets.found_in(tree):
            refuse_secret(self._secrets, f"state.{name}", tree, trees_of(self._stored))

    def _check_unchanged(self, name: str, value: Any, stored: Tree) -> None:
        try:
            if self._codec.by_field:
                tree, back = self._codec.write_field(name, value)
                if not identical(tree, stored):  # whose items, written a few at a time, may be spelt another way
                    stored = self._codec.write_field(name, self._codec.field(name).read(stored))[0]
            else:
                tree, back = self._codec.tree_of(name, self.value), value
                if not identical(tree, stored):  # which may name classes
                    tree = self._codec.write_field(name, value)[0]
        except ValueRefused:
            tree = back = self
        if tree is self or not identical(tree, stored):
            raise _not_returned(name)
        self._hold(name, back)

    def _edit(self, name: str, value: Any, deltas: Trees) -> bool:
        """Write only the items that have changed, if the field allows that."""
        field, stored = self._tracked.get(name), self._stored
        try:
            edit = (
                field and name in stored and field.edit(value, self._codec.field(name), lambda: tree_of(stored[name]))
            )
        except ValueRefused:
            return False  # writing it whole refuses it too, and with the right path
        if not (field and edit):
            return False
        if edit.delta:
            self._refuse_secret(name, edit.written)
            deltas[name] = edit.delta
        self._values[name] = field.value
        return True

    def _advance_whole(self, changes: dict[str, Any], stored: Trees) -> Trees:
        for name, tree in encode(only_data(self.value.__pydantic_private__ or {})).items():
            if not identical(tree, self._private.get(name, tree)):
                raise BadInput(f"it changed state.{name}, which is private and so would be lost. Make it a field.")
        extra, kept = self.value.__pydantic_extra__ or {}, decode(stored_extra := self._extra(stored))
        trees, state = self._codec.write(self._values | kept | extra | changes, self._codec.by_name)
        if self._codec.open:
            now = self._extra(trees)
            for key in now.keys() | stored_extra.keys():
                name, same = key.removeprefix("$"), key in stored_extra and identical(now.get(key), stored_extra[key])
                if name not in changes and not (same and name in extra):
                    raise _not_returned(name)
        deltas: Trees = {}
        for name, tree in trees.items():
            if name not in stored and name not in self._values:
                deltas[name] = None  # a new extra field that is None is a change too
            self._note(name, stored.get(name), tree, deltas)
        self._take(state)
        return deltas

    def _extra(self, trees: Trees) -> Trees:
        """What a model that allows extra fields holds besides its own."""
        return {name: tree for name, tree in trees.items() if name not in self._values and self._codec.open}
