"""The dotted paths by which a user names a part of a run's state, such as `settings.model` or `drafts.-1`."""

from collections import deque
from collections.abc import Container
from typing import Any, cast

ABSENT: Any = object()


def parts_of(path: str, fields: Container[str]) -> list[str]:
    """The first is the field. A path may begin with `state.`, as those that `diff` prints do."""
    return [path] if path in fields else path.removeprefix("state.").split(".")


def value_at(value: Any, parts: list[str]) -> Any:
    """`ABSENT` where they lead nowhere."""
    while parts:
        items = {str(key): item for key, item in (items_of(value) or {}).items()}
        if value.__class__ in (list, tuple, deque):
            items |= {str(place - len(value)): item for place, item in enumerate(value)}
        used = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in items), 1)  # a key may have dots
        value, parts = items.get(".".join(parts[:used]), ABSENT), parts[used:]
    return value


def items_of(value: Any) -> dict[Any, Any] | None:
    """A value's items, if it has any. Those of a set are their own keys, and those of a data frame are its rows."""
    kind = value.__class__
    if kind.__name__ in ("DataFrame", "Series") and value.index.is_unique:
        return value.to_dict() if kind.__name__ == "Series" else value.to_dict("index")
    if kind.__name__ == "ndarray":
        return items_of(value.tolist())
    if kind in (set, frozenset):
        return {item: item for item in sorted(value, key=repr)}
    return dict(enumerate(cast(list[Any], value))) if kind in (list, tuple, deque) else value if kind is dict else None
