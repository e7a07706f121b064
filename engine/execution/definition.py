"""What is recorded of a loop, and how its states are read: all that the engine works out from a `Loop`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from ...events.errors import BadInput, ValueRefused
from ...events.models import Definition
from ...events.values.codec import json_only
from ...events.values.masking import Secrets
from ...events.values.shapes import schema_of
from ...events.values.state import StateCodec, Trees
from ...events.values.tree import decode
from ...projections import LoopState, dream
from ..calls.fingerprint import code_of
from ..loop import Loop, check_objectives, checked_rules, internals, phase_table
from .source import reference_to

S = TypeVar("S", bound=BaseModel)
_known: WeakValueDictionary[tuple[str, str], Loop[Any]] = WeakValueDictionary()


def definition_of(loop: Loop[Any]) -> Definition:
    table, known = phase_table(loop), internals(loop)
    check_objectives(loop, loop.stop)
    if known.code is None:
        known.code, known.schema = (
            code_of([*loop.phases.values(), *filter(None, [known.closing_function])]),
            schema_of(loop.state),
        )
        loop.source = loop.source or reference_to(loop, known.scopes)
    _known[loop.name, known.code] = loop
    return Definition(
        name=loop.name,
        version=loop.version,
        phases=table,
        closing=known.closing,
        dreams=None if loop.dream is None else "standard" if loop.dream is dream else "own",
        embeds=loop.embed is not None,
        ends=loop.ends,
        stop=checked_rules(loop.stop),
        objectives=loop.objectives,
        minimize=loop.minimize,
        state_schema=known.schema,
        code=known.code,
        source=loop.source,
        config=json_only(loop.config),
    )


def known_loop(definition: Definition) -> Loop[Any] | None:
    """The loop with that name and code, if this process has used it."""
    return _known.get((definition.name, definition.code))


def codec_of(loop: Loop[S]) -> StateCodec[S]:
    known = internals(loop)
    if known.codec is None:
        known.codec = StateCodec(loop.state)
    return known.codec


def checked_definition(loop: Loop[Any], secrets: Secrets, recorded: Definition | None = None) -> Definition:
    definition = definition_of(loop)
    if set(secrets.found_in(definition.config)).difference(secrets.found_in(recorded and recorded.config)):
        raise ValueRefused("they hold a secret. Name its environment variable instead", "the loop's settings")
    return definition


def check_loop(view: LoopState, loop: Loop[Any]) -> None:
    if view.definition.name != loop.name:
        raise BadInput(
            f"run {view.id!r} is of the loop {view.definition.name!r}, not {loop.name!r}. Choose another id."
        )


def needs_migrating(recorded: Definition, today: Definition) -> bool:
    return recorded.state_schema != today.state_schema or recorded.version != today.version


def migrated(loop: Loop[Any], trees: Trees) -> Mapping[str, Any]:
    plain = decode(trees)
    changed: Any = loop.migrate(plain) if loop.migrate else plain
    if not hasattr(changed, "keys"):
        raise BadInput(f"migrate= must return the new state as a dict, not a {type(changed).__name__}")
    return changed


def typed_reader(loop: Loop[S], view: LoopState) -> Callable[[Trees], S]:
    """Reads any of a run's states, even one stored under an earlier model."""
    codec = codec_of(loop)

    def read(trees: Trees) -> S:
        if loop.migrate is None:
            return codec.read(trees)
        if trees.keys() == codec.fields.keys() and view.definition.version == loop.version:
            with suppress(ValueRefused):
                return codec.read(trees)
        return codec.write(migrated(loop, trees), "log")[1]

    return read
