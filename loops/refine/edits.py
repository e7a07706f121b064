"""A draft as text, and what changed from one draft to the next."""

import json
import re
from difflib import SequenceMatcher
from typing import Any, cast

from pydantic import TypeAdapter

_EDIT = 800  # characters that are kept
_LONG_LINE = 160
_COMPARED = 1000  # lines, between the first that differs and the last
_HUNK = re.compile(r"((?:^- .*\n)*)((?:^\+ .*\n)*)", re.MULTILINE)


def edit_between(old: Any, new: Any) -> str:
    """The lines that went, each after `- `, and those that came, after `+ `. A long line counts as its sentences."""
    before, after = _lines(old), _lines(new)
    same = _shared(before, after)
    before, after = before[same:], after[same:]
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    changed: list[str] = []
    for kind, a, b, c, d in SequenceMatcher(None, before[:_COMPARED], after[:_COMPARED]).get_opcodes():
        if kind != "equal":
            changed += [*(f"- {line}" for line in before[a:b]), *(f"+ {line}" for line in after[c:d])]
    return shortened("\n".join(changed), _EDIT)


def in_words(edit: str) -> str:
    """Just the words that changed: a small model cannot read a diff, and copies any whole line that it is shown."""
    hunks = [[re.sub(r"(?m)^[-+] ", "", lines).strip() for lines in hunk] for hunk in _HUNK.findall(f"{edit}\n")]
    return ", ".join(_change(old, new) for old, new in hunks if old != new) or "change the spacing"


def _change(old: str, new: str) -> str:
    before, after = re.findall(r"\s+|\S+", old), re.findall(r"\s+|\S+", new)
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    gone, came = ("".join(words[start : len(words) - end]).strip() for words in (before, after))
    if gone:
        return f'replace "{gone}" with "{came}"' if came else f'remove "{gone}"'
    if not came:
        return "change the spacing"
    previous = "".join(before[:start]).split()
    place = "" if not old else " at the end" if not end else f' after "{previous[-1]}"' if previous else " at the start"
    return f'add "{came}"{place}'


def _shared(one: list[str], other: list[str]) -> int:
    """How many items they begin with alike."""
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _lines(draft: Any) -> list[str]:
    return [
        part
        for line in as_text(draft).splitlines()
        for part in (re.split(r"(?<=[.!?;])\s+|(?<=[。>])", line) if len(line) > _LONG_LINE else [line])
    ]


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    plain = TypeAdapter[Any](Any).dump_python(value)
    return json.dumps(plain, indent=1, ensure_ascii=False, skipkeys=True, default=_spelt)


def _spelt(value: Any) -> Any:
    """A set's own order differs from one process to the next, which a replay would notice."""
    return sorted(map(str, cast(set[Any], value))) if isinstance(value, set | frozenset) else str(value)


def shortened(text: str, most: int) -> str:
    """From the middle, since an edit's end says what came."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
