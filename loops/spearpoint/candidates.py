"""A candidate, how two are compared, and how they are put in words."""

import json
from collections import Counter
from typing import Any

Candidate = dict[str, Any]
"""One option for each component. Options are JSON values."""


def key(value: Any) -> str:
    """A JSON value's identity: the order of keys does not count, and true is not 1."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def spell(option: Any, limit: int | None = None) -> str:
    """With a `limit`, on one line. A longer text keeps its end too, where a rewrite often differs."""
    text = option if isinstance(option, str) else key(option)
    if limit is None:
        return text
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) :]}"


def changes(old: Candidate, new: Candidate) -> dict[str, tuple[Any, Any]]:
    """Each component that differs, with its old and its new option."""
    return {name: (old[name], new[name]) for name in new if key(old[name]) != key(new[name])}


def spell_change(old: Any, new: Any) -> str:
    """Of two long texts, only the words that differ."""
    if not (isinstance(old, str) and isinstance(new, str)) or max(len(old), len(new)) <= 60:
        return f"{spell(old, 60)} -> {spell(new, 60)}"
    before, after = Counter(old.split()), Counter(new.split())
    parts = {"gains": " ".join(after - before), "loses": " ".join(before - after)}
    return " and ".join(f'{verb} "{spell(words, 60)}"' for verb, words in parts.items() if words) or "is rearranged"


def spell_changes(changed: dict[str, tuple[Any, Any]]) -> str:
    return ", ".join(f"{name}: {spell_change(old, new)}" for name, (old, new) in changed.items())


def spell_candidate(candidate: Candidate) -> str:
    return ", ".join(f"{name} = {spell(option, 200)}" for name, option in candidate.items())
