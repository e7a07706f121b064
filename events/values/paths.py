"""The paths by which a message names a place inside a value."""

from typing import Any


def step_into(key: object) -> str:
    """One level of a path such as `drafts[2].text`."""
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{shown(key)}]"


def shown(value: object) -> str:
    try:
        return repr(value)
    except ValueError:  # Python refuses to print an integer of over 4,300 digits
        return "a huge number"


def keyed(container: Any) -> dict[Any, Any]:
    """A mapping as it is, and a sequence by index."""
    pairs: Any = (
        container.items() if hasattr(container, "items") else zip(range(len(container)), container, strict=True)
    )
    return dict(pairs)
