"""The calls that earlier versions of a loop made in a run, for a new method to learn from."""

from collections.abc import Iterable
from typing import Any

from ...events.models import CallEvent, CallFinished, Event, Revised, Started
from ...events.values.tree import Tree, decode
from ...projections.arguments import Arguments
from .failure import CallFailed


def calls_of_earlier_versions(events: Iterable[Event], name: str, version: int) -> list[tuple[list[Any], Any]]:
    found: list[tuple[list[Any], Any]] = []
    recent, arguments, made_by = Arguments(), dict[str, Tree](), version
    for event in events:
        if isinstance(event, Started | Revised) and event.definition:
            made_by = event.definition.version
        if not (isinstance(event, CallEvent) and event.name == name):
            continue
        if event.arguments is not None:
            arguments[event.key] = recent.whole(event)
        if isinstance(event, CallFinished) and event.outcome in ("ok", "failed") and made_by < version:
            result = CallFailed(name, event.error.type, event.error.message) if event.error else decode(event.result)
            found.append((decode(arguments.get(event.key, {})).get("args", []), result))
    return found
