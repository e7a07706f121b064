"""A run's state as its phases see it: always the values that the log would give back."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar, cast, get_origin

from pydantic import BaseModel, ConfigDict, Field

from ..events import BadInput, Secrets, ValueRefused
from ..events.codec import Codec, Source
from ..events.delta import appended, diff
from ..events.tree import Tree, UnknownType, decode, encode, identical, tag_of
from .machine import near
from .watch import SCALARS, Watch

S = TypeVar("S", bound=BaseModel)

Trees = dict[str, Tree]

_set = object.__setattr__


class StateCodec(Generic[S]):
    """Writes a state one field at a time, unless its model has validators, which may look at any field."""

    def __init__(self, model: type[S]) -> None:
        model.model_rebuild(raise_errors=False)  # it may name a class that was defined after it
        self.model = model
        self.fields = model.model_fields
        config, decorators = model.model_config, model.__pydantic_decorators__
        self.open = config.get("extra") == "allow"
        checks = [rule for field in self.fields.values() for rule in field.metadata if hasattr(rule, "func")]
        self.by_field = not (
            decorators.field_validators
            or decorators.model_validators
            or decorators.validators
            or decorators.root_validators
            or decorators.field_serializers
            or model.__pydantic_post_init__
            or self.open
            or (checks and "'with-info'" in repr(model.__pydantic_core_schema__))
        )
        # Where one field's alias is another's name, only a reading by name alone is safe.
        clash = any(field.validation_alias in list(self.fields.keys() - {name}) for name, field in self.fields.items())
        self.by_name: Source = "log" if clash else "code"
        unchecked = not any(key.startswith(("str_", "allow_inf")) for key in config)
        bare: dict[str, Any] = {name: field.annotation for name, field in self.fields.items() if not field.metadata}
        self.plain: dict[str, Any] = {
            name: kind for name, kind in bare.items() if unchecked and kind in (str, int, float, bool)
        }
        # Where the container itself has no constraint, new items can be checked without the old ones.
        self.growing = {name: get_origin(kind) or kind for name, kind in bare.items()}
        self._codecs: dict[str, Codec] = {}

    @cached_property
    def _whole(self) -> Codec:
        return Codec(self.model, depth=-1)  # a field may nest as deeply here as when it is written alone

    def field(self, name: str) -> Codec:
        if name not in self._codecs:
            field = self.fields[name]
            declared: Any = Annotated[field.annotation, *field.metadata, Field(discriminator=field.discriminator)]  # pyright: ignore
            self._codecs[name] = Codec(declared, ConfigDict(**self.model.model_config))
        return self._codecs[name]

    def write(self, state: S | Mapping[str, Any], source: Source) -> tuple[Trees, S]:
        """A whole state's trees, and the state as the log will give it back."""
        try:
            back: Any = self.exact(state) if isinstance(state, BaseModel) else dict(state)
            if source != "code" or not self.by_field:
                _, back = self._whole.write(back, source)
            if not self.by_field:
                return self._trees(back), back
        except ValueRefused as refusal:
            raise refusal.under("state") from None
        written = {name: self.write_field(name, getattr(back, name)) for name in self.fields}
        values = {name: value for name, (_, value) in written.items()}
        return {name: tree for name, (tree, _) in written.items()}, self.instance(values)

    def exact(self, state: S) -> S:
        for name in type(state).model_fields:
            if name not in self.fields:
                why = f"{type(state).__name__} has the field {name!r}, which the loop's {self.model.__name__} lacks"
                raise ValueRefused(why)
        return state

    def tree_of(self, name: str, state: S) -> Tree:
        try:
            return self.field(name).tree(state.__dict__.get(name))
        except UnknownType:  # only the model's own serializer can write it
            return self._trees(state)[name]

    def _trees(self, state: S) -> Trees:
        return dict.fromkeys(self.fields) | self._whole.tree(state)

    def write_field(self, name: str, value: Any) -> tuple[Tree, Any]:
        try:
            if type(value) is self.plain.get(name):
                return encode(value), value
            return self.field(name).write(value)
        except ValueRefused as refusal:
            raise refusal.under(f"state.{name}") from None

    def read(self, trees: Trees) -> S:
        try:
            return self._whole.read(trees)
        except ValueRefused as refusal:
            raise refusal.under("state") from None

    def instance(self, values: dict[str, Any]) -> S:
        """What `model_construct` does, without looking for defaults and aliases."""
        state = self.model.__new__(self.model)
        _set(state, "__dict__", values.copy())
        _set(state, "__pydantic_fields_set__", set(values))
        _set(state, "__pydantic_extra__", None)
        _set(state, "__pydantic_private__", None)
        return state


def refuse_secret(secrets: Secrets, path: str, tree: Tree) -> None:
    if secrets.mask(tree) is not tree:
        raise ValueRefused("it holds a secret. Read secrets inside a call, or pass them through deps=", path)


def _not_returned(name: str) -> BadInput:
    return BadInput(f"it changed state.{name} in place but did not return it. Add {name!r} to what it returns.")


class LiveState(Generic[S]):
    def __init__(self, codec: StateCodec[S], state: S, secrets: Secrets) -> None:
        self._codec, self._secrets = codec, secrets
        self._take(state)

    def _take(self, state: S) -> None:
        self.value = state
        self._values: dict[str, Any] = {}
        self._watches: dict[str, Watch] = {}
        for name in self._codec.fields:
            self._hold(name, state.__dict__[name])

    def _hold(self, name: str, value: Any) -> None:
        self._values[name] = value
        if type(value) in SCALARS:
            self._watches.pop(name, None)
        else:
            self._watches[name] = Watch(value)

    def advance(self, returned: Any, stored: Trees) -> Trees:
        """Take what a phase returned, and give the deltas against the stored state."""
        changes: dict[str, Any] = returned if returned.__class__ is dict else self._as_changes(returned)
        values, watches, seen = self._values, self._watches, self.value.__dict__
        for name in changes:
            if name not in values and not self._codec.open:
                hint = near(name, list(values)) or f" Its fields are {', '.join(values)}."
                raise BadInput(f"it returned {name!r}, which is no field of {self._codec.model.__name__}.{hint}")
        for name, value in values.items():
            # A replay can meet a field that was added to the model after the step was recorded.
            if (
                name not in changes
                and (seen.get(name, self) is not value or (name in watches and watches[name].changed(value)))
                and name in stored
            ):
                self._check_unchanged(name, seen.get(name), stored[name])
        if not self._codec.by_field:
            return self._advance_whole(changes, stored)
        deltas: Trees = {}
        plain = self._codec.plain
        for name, value in changes.items():
            old = stored.get(name)
            if type(value) is plain.get(name):  # a scalar, so there is nothing to watch
                tree, values[name] = self._codec.write_field(name, value)
                self._note(name, old, tree, deltas)
            elif name not in watches or not self._grow(name, value, old, deltas):
                tree, back = self._codec.write_field(name, value)
                self._hold(name, back)
                self._note(name, old, tree, deltas)
        self.value = self._codec.instance(values)
        return deltas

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
        if old != new or not identical(old, new):
            if self._secrets.mask(new) is not new:
                refuse_secret(self._secrets, f"state.{name}", new)
            deltas[name] = diff(old, new)

    def _check_unchanged(self, name: str, value: Any, stored: Tree) -> None:
        try:
            if self._codec.by_field:
                tree, back = self._codec.write_field(name, value)
            else:
                tree, back = self._codec.tree_of(name, self.value), value
        except ValueRefused:
            tree = back = self
        if tree is self or not identical(tree, stored):
            raise _not_returned(name)
        self._hold(name, back)

    def _grow(self, name: str, value: Any, stored: Tree, deltas: Trees) -> bool:
        """The quick way for a list or dict that only gained items: the old ones do not make the trip again."""
        watch, kind = self._watches[name], value.__class__
        if kind not in (list, dict) or self._codec.growing.get(name) is not kind or not stored:
            return False
        added = watch.added(value)
        if added is None:
            return False
        if kind is list:
            kept: Any = value[: len(value) - len(added)]
        else:
            keys = added[::2]
            kept = value.copy()
            added = {key: kept.pop(key) for key in keys}
        try:
            tree, back = self._codec.field(name).write(added)
        except ValueRefused:
            return False  # the long way refuses it too, and with the right path
        if kind is dict and (tag_of(stored) or tag_of(tree) or not kept.keys().isdisjoint(back)):
            return False
        if back:
            refuse_secret(self._secrets, f"state.{name}", tree)
            deltas[name] = appended(len(stored), tree) if kind is list else {"$keys": tree}
        watch.extend(back if kind is list else [member for pair in back.items() for member in pair])
        self._values[name] = kept + back if kind is list else kept | back
        return True

    def _advance_whole(self, changes: dict[str, Any], stored: Trees) -> Trees:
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
