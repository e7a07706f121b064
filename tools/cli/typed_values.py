"""Values as they are typed after an option: tags, and for `--set` and `--result` JSON, bare text or `@FILE`."""

import codecs
import json
import os
import sys
from base64 import b64decode
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...engine import BadInput
from ...engine.records import Unquoted
from ...loops.inputs import read_at_most
from ..paths import ABSENT, parts_of, value_at

_MEGABYTES = 60


def tags_of(pairs: Sequence[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair[1:]:
            raise BadInput(f"--tag takes KEY=VALUE, such as customer=acme, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs or ())


def assignment(pair: str, state: Mapping[str, Any]) -> tuple[str, Any]:
    path, equals, typed = pair.partition("=")
    if not equals:
        raise BadInput(f"--set takes FIELD=JSON or FIELD=@FILE, such as temperature=0.2, not {pair!r}.")
    old = value_at(state, parts_of(path, state))  # a path that leads nowhere is for the fork to judge
    return path, value_of(typed, None if old is ABSENT else old, f"--set {path}")


def value_of(typed: str, old: Any, option: str) -> Any:
    """JSON as `show --json` prints it. Where `old` is text, that needs no quotes, even if it looks like a number."""
    if typed.startswith("@"):
        return _from_file(typed[1:], old, option)
    value: Any = typed
    with suppress(ValueError, RecursionError):
        value = json.loads(typed)
    if isinstance(old, str):
        return value if isinstance(value, str | None) else typed
    if isinstance(old, bytes) and value is not None:
        try:
            return b64decode(value if isinstance(value, str) else typed, validate=True)
        except ValueError:
            raise BadInput(f"{option} takes its bytes as Base64, not {typed!r:.60}.") from None
    if old is None and not isinstance(value, str | None):
        return Unquoted(typed, value)
    return float(value) if isinstance(old, int | float) and value in ("inf", "-inf") else value


def _from_file(name: str, old: Any, option: str) -> Any:
    try:
        content = read_at_most(sys.stdin.buffer if name == "-" else Path(os.path.expanduser(name)), _MEGABYTES, option)
    except OSError as error:
        advice = "For a text that begins with @, put it in JSON's quotes"
        raise BadInput(f"{option}: cannot read {name!r}: {error.strerror}. {advice}.") from None
    if isinstance(old, bytes):
        return content
    try:
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        raise BadInput(f"{option}: {name} is not in UTF-8. Save it as that.") from None
    suffix = Path(name).suffix.lower()
    if suffix != ".json" and (isinstance(old, str) or (old is None and suffix in (".txt", ".md"))):
        return text
    if not text.strip():
        raise BadInput(f"{option}: {name} is empty.")
    if suffix in (".jsonl", ".ndjson"):
        lines = enumerate(text.replace("\r", "\n").split("\n"))
        return [_parsed(line, f"{option}: {name}", number) for number, line in lines if line.strip()]
    return _parsed(text, f"{option}: {name}", 0)


def _parsed(text: str, what: str, lines_before: int) -> Any:
    try:
        return json.loads(text, object_pairs_hook=keys_once)
    except json.JSONDecodeError as error:
        has_many = error.msg == "Extra data" and error.lineno > 1
        hint = " A file with a value on each line needs the ending .jsonl." * has_many
        raise BadInput(f"{what} is not JSON: {error.msg}, at line {lines_before + error.lineno}.{hint}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{what} cannot be read: {error}.") from None


def keys_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Of two equal keys, one would be lost."""
    for key, times in Counter(key for key, _ in pairs).most_common(1):
        if times > 1:
            raise ValueError(f"an object has the key {key!r} {times} times")
    return dict(pairs)
