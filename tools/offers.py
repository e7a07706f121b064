"""The commands that the terminal and the pages offer. Each works as pasted, and none has a placeholder to record."""

import os
import shlex
from typing import Any, NamedTuple

from ..engine import Ledger, Run
from ..engine.records import Records, decode, lifecycle, shown_url, view_of
from .wording import brief, one_line, shortened

_WAITS = 10  # questions, and topics
_TYPES = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}


class Offer(NamedTuple):
    label: str
    words: tuple[str, ...] = ()  # none where no command would work


def command_line(*words: str, db: str | None = None) -> str:
    """A loopledger command for a shell. A URL's password is left out."""
    if db is not None:
        words = (words[0], "--db", db, *words[1:]) if "--" in words else (*words, "--db", db)
    shown = ["loopledger"]
    for word in words:
        if word.startswith("--db="):
            shown.append("--db=" + _without_password(word.removeprefix("--db=")))
        else:
            shown.append(_without_password(word) if shown[-1] == "--db" else word)
    return " ".join(map(_quoted, shown))


def _without_password(db: str) -> str:
    return shown_url(db) or db


def _quoted(word: str) -> str:
    if one_line(word) == word:
        return shlex.quote(word)
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelt)}'"


def words_for(command: str, given: list[str], *flags: str) -> tuple[str, ...]:
    """`given` are the arguments, such as a run's id, which may look like options."""
    return (command, *flags, "--", *given) if any(w.startswith("-") for w in given) else (command, *given, *flags)


def answer_offers(run: Run) -> list[Offer]:
    """One for each of the first questions. The command asks for the answer."""
    return [
        Offer(f"To answer with {shape(each.schema)}", words_for("answer", [run.id], "--question", each.id))
        for each in run.questions[:_WAITS]
    ]


def next_offers(ledger: Ledger, run: Run, loop: str | None = None) -> list[Offer]:
    """Besides answers, how to go on with a run that has halted. `loop` is a reference that the user gave."""
    if run.status not in (*lifecycle.HALTED, "interrupted"):
        return []
    step = view_of(run).open_step
    topics = dict.fromkeys(wait.text for wait in step.waits.values() if wait.kind == "message")
    sends = [
        Offer(f"To send it {shape(decode(step.topics[topic]))}", words_for("send", [run.id, topic]))
        for topic in (list(topics)[:_WAITS] if run.status in lifecycle.WAITS else ())
    ]
    if run.status in lifecycle.WAITS and not run.question:
        return [*sends, _resume(ledger, run, loop, "To wait for it, unless a worker does", "--wait")]
    return [*sends, _resume(ledger, run, loop, "Mend the cause, then" if run.error else "To resume")]


def _resume(ledger: Ledger, run: Run, loop: str | None, label: str, *flags: str) -> Offer:
    """A child is resumed through the run at the top. Code that a foreign record names is never offered."""
    records, callers = Records(ledger), view_of(run).caller
    top = ledger.get(callers[0]) if callers and records.last(callers[0]) else run
    place = (top.source or "").rpartition(":")[0]
    is_found = place.endswith(".py") and not os.path.isabs(place) and not records.imported(top)
    if loop is None and (top.source is None or (place and not is_found)):
        if top.source is None or not records.began_here(top):
            return Offer("Its own program resumes it. The resume command needs to be told its loop, with --loop.")
        loop = top.source
    return Offer(label, words_for("resume", [top.id], *flags, *(("--loop", loop) if loop else ())))


def shape(schema: dict[str, Any]) -> str:
    """What fits a JSON Schema, in words: `a whole number`, or `{"city": text, "days"?: a number}`."""
    return one_line(shortened(_shape(schema, schema.get("$defs", {}), 5), 400))


def _shape(schema: Any, named: dict[str, Any], depth: int) -> str:
    def inner(part: Any) -> str:
        return _shape(part, named, depth - 1) if depth else "…"

    if not isinstance(schema, dict):
        return "any JSON"
    given: dict[str, Any] = {**schema}
    if "$ref" in given:
        return inner(named.get(str(given["$ref"]).rpartition("/")[2]))
    if "const" in given or "enum" in given:
        return " or ".join(map(brief, given.get("enum") or [given.get("const")]))
    if choices := given.get("anyOf") or given.get("oneOf"):
        return " or ".join(map(inner, choices[:10]))
    if fields := given.get("properties"):
        optional = {name: "?" * (name not in given.get("required", fields)) for name in list(fields)[:20]}
        return "{" + ", ".join(f"{brief(name)}{mark}: {inner(fields[name])}" for name, mark in optional.items()) + "}"
    match kind := given.get("type"):
        case "array":
            items = given.get("prefixItems")
            return f"[{', '.join(map(inner, items[:10]))}]" if items else f"[{inner(given.get('items'))}, …]"
        case "object":
            return f"{{text: {inner(given.get('additionalProperties'))}, …}}"
        case str():
            bounds = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most"}
            bounds |= {"exclusiveMaximum": "below", "format": "as", "pattern": "matching"}
            terms = ", ".join(f"{words} {given[name]}" for name, words in bounds.items() if name in given)
            return _TYPES.get(kind, kind) + f" ({terms})" * bool(terms)
        case _:
            return "any JSON"
