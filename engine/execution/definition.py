"""What is recorded of a loop, and how its states are read: all that the engine works out from a `Loop`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

from ...events.errors import BadInput, ValueRefused
from ...events.models import Definition
from ...events.values.masking import Secrets
from ...events.values.state import Trees
from ...events.values.tree import decode
from ...projections import LoopState
from ..loop import Loop, codec_of, definition_of

S = TypeVar("S", bound=BaseModel)


def checked_definition(loop: Loop[Any], secrets: Secrets) -> Definition:
    definition = definition_of(loop)
    if secrets.mask(definition.config) is not definition.config:
        raise ValueRefused("they hold a secret. Name its environment variable instead", "the loop's settings")
    return definition


def check_loop(view: LoopState, loop: Loop[Any]) -> None:
    if view.definition.name != loop.name:
        raise BadInput(
            f"run {view.id!r} is of the loop {view.definition.name!r}, not {loop.name!r}. Choose another id."
        )


def migrated(loop: Loop[Any], trees: Trees) -> Mapping[str, Any]:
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
        return codec.write(migrated(loop, trees), "log")[1]

    return read
