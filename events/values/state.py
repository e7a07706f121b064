"""A run's state to trees and back: field by field where its model allows that, and else whole."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from ..errors import ValueRefused
from .codec import Codec, Source
from .schemas import nodes
from .tree import Tree, UnknownType, encode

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
            or (checks and any(nodes(model.__pydantic_core_schema__, "with-info")))
        )
        # Where one field's alias is another's name, only a reading by name alone is safe.
        clash = any(field.validation_alias in list(self.fields.keys() - {name}) for name, field in self.fields.items())
        self.by_name: Source = "log" if clash else "code"
        unchecked = not any(key.startswith(("str_", "allow_inf")) for key in config)
        # The types that have no constraints, so that a container's items can be checked apart from the others.
        self.bare: dict[str, Any] = {
            name: field.annotation for name, field in self.fields.items() if not field.metadata
        }
        self.plain: dict[str, Any] = {
            name: kind for name, kind in self.bare.items() if unchecked and kind in (str, int, float, bool)
        }
        self._codecs: dict[str, Codec] = {}

    @cached_property
    def _whole(self) -> Codec:
        return Codec(self.model, depth=-1)  # a field may nest as deeply here as when it is written alone

    def field(self, name: str) -> Codec:
        if name not in self._codecs:
            field = self.fields[name]
            declared: Any = Annotated[field.annotation, *field.metadata, Field(discriminator=field.discriminator)]  # pyright: ignore
            declared = declared if field.metadata or field.discriminator else field.annotation
            self._codecs[name] = Codec(declared, ConfigDict(**self.model.model_config))
        return self._codecs[name]

    def write(self, state: S | Mapping[str, Any], source: Source) -> tuple[Trees, S]:
        """A whole state's trees, and the state as the log will give it back."""
        try:
            back: Any = self.exact(state) if isinstance(state, BaseModel) else dict(state)
            if source != "code" or not self.by_field:
                tree, back = self._whole.write(back, source)
                if not self.by_field:
                    return dict.fromkeys(self.fields) | (tree["$as"]["fields"] if "$as" in tree else tree), back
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
        """Of a field in a state that is written whole."""
        try:
            tree = self.field(name).tree(state.__dict__.get(name))
        except UnknownType:  # only the model's own serializer can write it
            tree = self._whole.tree(state).get(name)
        return tree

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
