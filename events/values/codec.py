"""Typed values to trees and back. A value comes back equal and of its declared type, or is refused with its path."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import count
from numbers import Number
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin

import orjson
from pydantic import BaseModel, ConfigDict, PydanticSchemaGenerationError, RootModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from ..errors import ValueRefused
from .exact import Classes, differing, is_record, other_attributes, put_back
from .frames import pandas_kind
from .paths import keyed, shown, step_into
from .schemas import nodes
from .shapes import schema_in
from .tree import MAX_DEPTH, Tree, UnknownType, decode, encode, fields_of

# Where a value comes from. The log holds plain data, whatever is declared, and a person may write `"3"` for `3`.
Source = Literal["code", "log", "person"]

_JSON_SCALARS = (str, int, float, bool, type(None))
_ORDERED: Any = (list, tuple, deque)
_UNORDERED: Any = (set, frozenset)

_LARGEST_SCHEMA = 2000  # bytes


class Codec:
    """Writes and reads the values of one declared type."""

    def __init__(self, annotation: Any, config: ConfigDict | None = None, depth: int = 0) -> None:
        self._annotation, self._depth = annotation, depth
        try:
            self._adapter = _adapter(annotation, config)
        except PydanticSchemaGenerationError:
            # numpy's and pandas' values have tags, though pydantic does not know them.
            self._adapter = _adapter(annotation, ConfigDict(arbitrary_types_allowed=True))
            if not any(_has_a_tag(node["cls"]) for node in nodes(self._adapter.core_schema, "is-instance")):
                raise
        self._classes = Classes(self._adapter.core_schema, _validated_as)
        self._lazy = any(nodes(self._adapter.core_schema, "generator"))
        self._lenient, self._is_of_json = _builds_itself(annotation), _is_of_json(annotation)

    @cached_property
    def schema(self) -> Tree:
        """The type's JSON Schema, if it is small and what the type really accepts."""
        with suppress(Exception):  # a type may make its schema with code of its own
            schema = None if self._lenient else schema_in(self._adapter)
            return schema if schema and len(orjson.dumps(schema)) <= _LARGEST_SCHEMA else None

    def write(self, value: Any, source: Source = "code") -> tuple[Tree, Any]:
        """The value's tree, and the value as the log will give it back."""
        plain, value = value, self._classes.built(value) if source != "code" else value
        valid = self._validate(value, by_alias=source != "log", strict=None if source == "code" else False)
        if value is not plain:
            valid = put_back(value, valid)
        _check_nothing_lost(value, valid, parse=source == "person")
        if self._is_of_json and is_json(valid, MAX_DEPTH - self._depth):  # it has nothing to lose on the way
            return (tree := encode(valid, self._depth)), decode(tree)
        try:
            return self._write_plainly(valid)
        except ValueRefused:
            with suppress(ValueRefused, RecursionError):
                return self._write_exactly(valid)
            raise

    def _write_exactly(self, valid: Any) -> tuple[Tree, Any]:
        """With the class of each record that would not come back without it."""
        marks = set(map(id, self._classes.unusual(valid)))
        while True:
            back = self.read(tree := encode(self._classes.marked(valid, marks), self._depth))
            more = {id(record) for record in differing(valid, back, _comes_back)} - marks
            if not more:
                _check_same(valid, back)
                return tree, back
            marks |= more

    def _write_plainly(self, valid: Any) -> tuple[Tree, Any]:
        back = self._round_trip(valid)
        try:
            _check_same(valid, back)
        except ValueRefused:
            # pydantic does not validate defaults, so the trip was their first check. A second must change nothing.
            _check_same(valid, back, but_defaults=True)
            _check_same(back, self._round_trip(back))
        return self.tree(back), back

    def _round_trip(self, value: Any) -> Any:
        tree = self.tree(value)
        try:
            return self.read(tree)
        except ValueRefused as refusal:
            raise ValueRefused(f"it could not be read back: {refusal.why}", refusal.path) from refusal.__cause__

    def tree(self, value: Any) -> Tree:
        try:
            return encode(value, self._depth)
        except UnknownType as unknown:
            try:
                return encode(self._adapter.dump_python((value,), mode="json", round_trip=True, warnings=False)[0])
            except (PydanticSerializationError, ValueError):
                raise unknown from None

    def read(self, tree: Tree) -> Any:
        plain = decode(tree)
        if b'"$as"' in orjson.dumps(tree):
            built = self._classes.built(plain)
            return put_back(built, self._validate(built, by_alias=False, strict=False))
        if self._lenient and type(plain) is dict:
            return self._annotation.model_construct(**plain)
        return self.read_data(plain)

    def read_data(self, plain: Any) -> Any:
        """`read`, for what a tree without named classes decodes to."""
        return self._validate(plain, by_alias=False, strict=False)

    def _validate(self, value: Any, **options: Any) -> Any:
        try:
            (valid,) = self._adapter.validate_python((value,), by_name=True, **options)
        except ValidationError as error:
            raise _refusal(error, skip=1) from None
        except Exception as error:  # pydantic passes on all but ValueError and AssertionError
            raise ValueRefused(f"a validator raised {type(error).__name__}: {error}") from error
        try:
            return _drained(valid) if self._lazy else valid
        except ValidationError as error:
            raise _refusal(error, skip=0) from None
        except RecursionError:
            raise ValueRefused("it is nested too deeply, or contains itself") from None


def _adapter(annotation: Any, config: ConfigDict | None) -> TypeAdapter[Any]:
    # Inside a tuple any type takes a config, a model too.
    adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, tuple)[annotation], config=config)
    adapter.rebuild()
    return adapter


@lru_cache(maxsize=256)
def _codec_of(annotation: Any) -> Codec:
    return Codec(annotation, ConfigDict(arbitrary_types_allowed=True))


def _validated_as(value: Any, annotation: Any) -> Any:
    codec = _codec_of(annotation) if isinstance(annotation, type) else _codec_of.__wrapped__(annotation)
    return codec._validate(value, by_alias=False, strict=False)  # pyright: ignore[reportPrivateUsage]


def _has_a_tag(kind: type) -> bool:
    numpy, name = sys.modules.get("numpy"), (kind.__module__.partition(".")[0], kind.__name__)
    is_numpy = numpy and issubclass(kind, numpy.ndarray | numpy.generic)
    return bool(is_numpy) or (name[0] == "pandas" and name[1] in ("DataFrame", "Series", "Timestamp", "Timedelta"))


def untyped(value: Any) -> Tree:
    """The tree of a result with no declared type: JSON values, and those of numpy and pandas, which say their own."""
    tree = encode(value)
    return _codec_of(Any).write(value)[0] if _check_json(value, tagged=True) else tree


def json_only(value: Any) -> Tree:
    """The tree of a value that has no declared type, and so must be made of JSON values alone."""
    tree = encode(value)
    _check_json(value)
    return tree


def _check_json(value: Any, tagged: bool = False) -> bool:
    """Says whether it holds a value of numpy or pandas, which only `tagged` allows."""
    kind, found = value.__class__, False
    if kind is list or (kind is dict and all(type(key) is str for key in value)):
        for key, item in enumerate(value) if kind is list else value.items():
            try:
                found |= _check_json(item, tagged)
            except ValueRefused as refusal:
                raise refusal.under(step_into(key)) from None
    elif tagged and kind not in _JSON_SCALARS and _has_a_tag(kind):
        return True
    elif kind not in _JSON_SCALARS or (kind is float and value - value != 0):
        what = "dict with keys that are not strings" if kind is dict else value if kind is float else kind.__name__
        raise ValueRefused(f"{what} is not a JSON value, and no type is declared for it")
    return found


def _is_of_json(annotation: Any) -> bool:
    """Whether it is made of JSON's own types, with no validator or constraint."""
    if get_origin(annotation) in (list, dict, Union, UnionType):
        return all(map(_is_of_json, get_args(annotation)))
    return annotation is Any or annotation in _JSON_SCALARS


def is_json(value: Any, levels: int = MAX_DEPTH) -> bool:
    """Whether it is made of exactly JSON's types."""
    kind = value.__class__
    if kind is dict and all(key.__class__ is str for key in value):
        value = value.values()
    elif kind is not list:
        return kind in _JSON_SCALARS
    return levels > 0 and all(item.__class__ in _JSON_SCALARS or is_json(item, levels - 1) for item in value)


def _builds_itself(annotation: Any) -> bool:
    """API clients accept replies that their models' validation rejects, and rebuild them with their own method."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return False
    owner = next(base for base in annotation.__mro__ if "model_construct" in vars(base))
    return owner not in (BaseModel, RootModel)


def _refusal(error: ValidationError, skip: int) -> ValueRefused:
    first = error.errors(include_url=False)[0]
    path = "".join(step_into(part) for part in first["loc"][skip:])
    if first["type"] == "missing":
        return ValueRefused("it is required, and no value was given for it", path)
    return ValueRefused(f"{first['msg']} (got {type(first['input']).__name__})", path)


def _drained(value: Any) -> Any:
    """pydantic validates an `Iterable` into an iterator that can be read once. Make each one a list."""
    kind = value.__class__
    if kind.__name__ == "ValidatorIterator" or kind is list:
        return [_drained(item) for item in value]
    if kind is dict:
        return {key: _drained(item) for key, item in value.items()}
    if kind is tuple:
        return tuple(_drained(item) for item in value)
    if isinstance(value, BaseModel):
        vars(value).update(_drained(vars(value)))
    return value


def _check_nothing_lost(given: Any, valid: Any, parse: bool) -> None:
    """Validation may build a model from a dict or a date from text. It may not drop keys or turn `"3"` into `3`."""
    if given is valid:
        return
    pairs: Iterable[tuple[Any, Any, Any]] = ()
    if isinstance(given, dict) and (isinstance(valid, dict) or is_record(valid)):
        pairs = _matched_keys(cast(dict[Any, Any], given), valid, parse)
    elif isinstance(given, _ORDERED) and isinstance(valid, _ORDERED):
        pairs = zip(count(), cast(Any, given), valid)
    elif isinstance(given, _UNORDERED) and isinstance(valid, _ORDERED):
        raise ValueRefused("a set has no order to give a list. Sort it")
    elif isinstance(given, _ORDERED + _UNORDERED) and isinstance(valid, _UNORDERED):
        _check_members(given, valid, parse)
    elif not parse and _converted(given, valid):
        raise ValueRefused(
            f"{shown(cast(Any, given)):.50} would come back as {shown(valid):.50}, which is not equal to it"
        )
    for key, item, checked in pairs:
        try:
            _check_nothing_lost(item, checked, parse)
        except ValueRefused as refusal:
            raise refusal.under(step_into(key)) from None


def _check_members(given: Any, valid: Any, parse: bool) -> None:
    samples = {item.__class__: item for item in valid}
    for item in () if parse else given:
        if item.__class__ not in samples and all(_converted(item, one) for one in samples.values()):  # noqa: SIM102
            if samples and item not in valid:
                raise ValueRefused(f"its member {shown(item):.50} would come back as something not equal to it")


def _converted(given: Any, valid: Any) -> bool:
    scalars = isinstance(given, str | bytes | Number) and type(valid) in (str, bytes, int, float, bool)
    return scalars and type(given) is not type(valid) and not _equal(given, valid)


def _matched_keys(given: dict[Any, Any], valid: Any, parse: bool) -> Iterable[tuple[Any, Any, Any]]:
    if isinstance(valid, RootModel):
        return ()
    held: dict[Any, Any] = valid if isinstance(valid, dict) else fields_of(valid)  # pyright: ignore[reportUnknownVariableType]
    if isinstance(valid, BaseModel):
        if any(rule.info.mode != "after" for rule in valid.__pydantic_decorators__.model_validators.values()):
            return ()  # the model reshapes its input on purpose
        for name, field in type(valid).model_fields.items():
            for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
                if alias is not None:
                    held.setdefault(alias if isinstance(alias, str) else alias.path[0], held.get(name))
    elif isinstance(valid, dict) and len(held) == len(given) and held.keys() != given.keys():
        for key, checked in zip(given, held, strict=True):
            _check_nothing_lost(key, checked, parse)
        return zip(given, given.values(), held.values(), strict=True)
    for key in given:
        if key not in held:
            if isinstance(valid, dict):
                raise ValueRefused("this key would not come back as it is", step_into(key))
            raise ValueRefused(f"its type has no such field, only {', '.join(map(str, held))}", step_into(key))
    return ((key, item, held[key]) for key, item in given.items())


def _check_same(sent: Any, back: Any, but_defaults: bool = False) -> None:
    if sent is back:
        return
    kind = sent.__class__
    if kind is not type(back):
        # `x: float = 0` holds an int until it is validated.
        if isinstance(sent, int | float) and type(back) is float and sent == back:
            return
        raise ValueRefused(f"a {kind.__name__} would come back as a {type(back).__name__}. Declare its type exactly")
    if is_record(sent):
        if getattr(sent, "__pydantic_private__", None) != getattr(back, "__pydantic_private__", None):
            raise ValueRefused("its private attributes would be lost. Make them fields")
        if not _same(other_attributes(sent), {name: getattr(back, name, None) for name in other_attributes(sent)}):
            raise ValueRefused(f"what it holds besides its fields ({', '.join(other_attributes(sent))}) would be lost")
        if not isinstance(sent, BaseModel) and not getattr(sent, "__dict__", {}).keys() <= set(dir(back)):
            raise ValueRefused("the attributes that it sets for itself would be lost")
        settled = _at_their_defaults(sent) if but_defaults else ()
        sent, back = fields_of(sent), fields_of(back)
        sent |= {name: back[name] for name in settled if name in back}
    elif kind is defaultdict and not _same_factory(sent.default_factory, back.default_factory):
        raise ValueRefused("its default_factory would be lost. Use a plain dict")
    if isinstance(sent, _ORDERED) and len(sent) == len(back):
        sent, back = keyed(sent), keyed(back)
    if isinstance(sent, Mapping):
        _check_same_items(cast(Mapping[Any, Any], sent), back, but_defaults)
    elif not _equal(sent, back):
        raise ValueRefused("it would come back changed, as when a validator changes a value that it has already passed")


def _at_their_defaults(record: Any) -> list[str]:
    kind = record.__class__
    declared: Any = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})
    held = ((name, value, declared[name].default) for name, value in fields_of(record).items() if name in declared)
    return [name for name, value, default in held if _same(value, default)]


def _comes_back(sent: Any, back: Any) -> bool:
    try:
        _check_same(sent, back)
    except ValueRefused:
        return False
    return True


def _same_factory(one: Any, other: Any) -> bool:
    return one is other or _same(one and one(), other and other())


def _same(one: Any, other: Any) -> bool:
    return _comes_back(one, other) and _comes_back(other, one)  # an int may come back as a float, but is not one


def _check_same_items(sent: Mapping[Any, Any], back: Mapping[Any, Any], but_defaults: bool) -> None:
    keys = {key: key for key in back}
    for key in {**sent, **back}:
        try:
            if key not in sent or key not in keys:
                raise ValueRefused("this key would not come back as it is")
            _check_same(key, keys[key])
            _check_same(sent[key], back[key], but_defaults)
        except ValueRefused as refusal:
            raise refusal.under(step_into(key)) from None


def _equal(sent: Any, back: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(sent, numpy.ndarray):
        return encode(sent) == encode(back)
    if pandas_kind(sent) in ("DataFrame", "Series"):
        return bool(sent.equals(back)) and encode(sent) == encode(back)
    if isinstance(sent, _UNORDERED):
        return {(type(item), item) for item in sent} == {(type(item), item) for item in back}  # pyright: ignore[reportUnknownVariableType, reportUnknownArgumentType]
    if type(sent).__eq__ is object.__eq__:  # pyright: ignore[reportUnknownMemberType]
        return getattr(sent, "__dict__", sent) == getattr(back, "__dict__", back)
    try:
        return bool(sent == back or (sent != sent and back != back))
    except ArithmeticError:  # a signalling NaN
        return False
