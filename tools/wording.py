"""Turns recorded values into short, plain text, for the terminal and the pages alike. Nothing here makes markup."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

from ..engine import BadInput, Tombstone
from ..engine.records import Tree, decode, dollars, jsonable, models, tag_of, time_of
from ..projections import LoopState, Spend

# Controls other than tab and newline, the marks that reorder or break a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ROUTINE = ("readings", "order", "snapshot")  # fields of any event, which are for the engine alone


def safe(text: object) -> str:
    r"""The text with each character that would act, and not show, spelt out: `\x1b`. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def one_line(text: object, limit: int | None = None) -> str:
    """`safe`, with newlines spelt out too, and shortened."""
    line = safe(str(text)[: limit and limit + 1]).expandtabs(4).replace("\n", "\\n")
    return line if limit is None else shortened(line, limit)


def brief(value: Any, limit: int | None = 80) -> str:
    """A value as one line of JSON."""
    return one_line(json.dumps(jsonable(value), ensure_ascii=False), limit)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({count(len(text) - limit, 'more character')})"


def shortened(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def preview(tree: Tree, limit: int, between: str = ", ") -> str:
    """The start of a value as JSON. It reads no more of the value than it shows."""
    text = ""
    for piece in _pieces(tree, limit, between):
        text += piece
        if len(text) > limit:
            break
    return shortened(text, limit)


def arguments_text(arguments: Tree, limit: int) -> str:
    """A call's arguments as they would be written, each shortened."""
    given: dict[str, Any] = arguments or {}
    texts = [preview(value, limit) for value in given.get("args", [])]
    return ", ".join(texts + [f"{key}={preview(value, limit)}" for key, value in given.get("kwargs", {}).items()])


def prose(tree: Tree, limit: int) -> str:
    """Like `preview`, but a text is given as it is, with no quotes, and a list of records has a line for each."""
    match tree:
        case str() if tree.strip():
            return clip(tree, limit)
        case [dict(), *_]:
            return preview(tree, limit, ",\n ")
        case _:
            return preview(tree, limit)


def _pieces(tree: Any, limit: int, between: str = ", ") -> Iterator[str]:
    kind = cast(object, type(tree))
    if kind is list:
        yield "["
        for place, item in enumerate(tree):
            yield between * bool(place)
            yield from _pieces(item, limit)
        yield "]"
    elif kind is not dict:
        yield json.dumps(tree[:limit] if kind is str else tree, ensure_ascii=False)
    elif tag_of(tree):
        try:
            yield json.dumps(jsonable(decode(tree)), ensure_ascii=False)
        except BadInput:
            yield json.dumps(tree)
    else:
        yield "{"
        for place, (key, item) in enumerate(tree.items()):
            yield f"{', ' * bool(place)}{json.dumps(key.removeprefix('$'), ensure_ascii=False)}: "
            yield from _pieces(item, limit)
        yield "}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def particulars(event: models.Event) -> str:
    """The payload of an event whose kind has no wording of its own."""
    return ", ".join(f"{name} {brief(value)}" for name, value in event.stored().items() if name not in _ROUTINE)


def about_wait(event: models.Event) -> str | None:
    """In a few words, an event that opens or resolves a sleep or a wait for a message, or that halts for one."""
    match event:
        case models.Slept():
            return _until(event.expires).lstrip()
        case models.Listened():
            refused = f". The last did not fit, and is passed over: {event.refused}" if event.refused else ""
            return f"for a message on {event.topic!r}{_until(event.expires)}{refused}"
        case models.Received():
            return f"on {event.topic!r}: {preview(event.value, 200)}"
        case models.Expired():
            return "its sleep is over" if event.wait.startswith("sleep") else "the time for a wait has run out"
        case models.Waiting():
            parts = [count(len(event.on), "open wait")] * bool(event.on) + [f"its child {id}" for id in event.children]
            return f"on {', '.join(parts)}{_until(event.wake_at)}"
        case models.Closing():
            return f"before it ends as {event.reason}"
        case _:
            return None


def error_text(error: models.Failure) -> str:
    """All of it: the traceback, which ends with the message unless that was cut short there."""
    said, trace = f"{error.type}: {error.message}", error.traceback.rstrip()
    return trace if trace and error.message.strip() in trace else f"{trace}\n{said}".lstrip()


def event_values(event: models.Event, spell: Callable[[Tree], str]) -> Iterator[tuple[str, str]]:
    """The values in an event, each with a label, but for a call's arguments and result, and changes to the state."""
    match event:
        case models.Step() | models.Finished():
            for seen in getattr(event, "observations", None) or ():
                is_long = len(preview(seen.candidate, 200)) >= 120
                yield (
                    "measured",
                    spell(measured(seen.model_copy(update={"candidate": None}) if is_long else seen, None)),
                )
                yield from [("candidate", spell(seen.candidate))] * is_long
            for memory in event.memories or ():
                yield memory.kind, spell(f"{memory.title}\n{memory.text}".strip())
        case models.Started() if event.definition.config:
            yield "settings", spell(event.definition.config)
        case models.Asked():
            yield "question", spell(event.text)
            yield from [("data", spell(event.data))] * (event.data is not None)
        case models.Answered():
            yield from (("answer", spell(event.value)), ("by", spell(event.by)))
            yield from [("why", spell(event.why))] * bool(event.why)
        case models.Received():
            yield "message", spell(event.value)
        case models.Listened() if event.refused:
            yield "refused", spell(event.refused)
        case models.Failed() | models.CallFinished() if event.error:
            yield "error", spell(error_text(event.error))
        case _:
            pass


def origin(served: models.Served) -> str:
    """Where a result came from that a fork did not pay for."""
    source = f"{served.run_id}, event {served.seq:,}"
    return f"REPLACED: given in the place of {source}" if served.replaced else f"served from {source}"


def other_waits(view: LoopState) -> Iterator[str]:
    """What a run waits for, besides answers."""
    for wait in view.open_step.waits.values():
        if wait.kind != "question":
            yield f"{f'for a message on {wait.text!r}' * (wait.kind == 'message')}{_until(wait.expires)}".lstrip()
    yield from (f"for its child {child!r}" for child in view.waiting_for)


def _until(time: int | None) -> str:
    return "" if time is None else f" until {clock(time)}"


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value + 0:,.6g}"


def money(spend: Spend) -> str:
    return dollars(spend.nanos) + (f", {count(spend.tokens, 'token')}" if spend.tokens else "")


def round_dollars(nanos: int) -> str:
    """Dollars to four significant digits, and never coarser than a cent."""
    return dollars(round(nanos, max(-7, min(0, 4 - len(str(nanos))))))


def spent_text(spent: Spend, unknown: int) -> str:
    """`unknown` counts the attempts whose cost is not known."""
    if not unknown:
        return money(spent)
    return f"{f'at least {money(spent)}' if spent else 'unknown'} ({count(unknown, 'attempt')} of unknown cost)"


def erasure(tombstone: Tombstone) -> str:
    why = f" ({tombstone.why})" * bool(tombstone.why)
    return f"erased on {tombstone.at:%Y-%m-%d at %H:%M} UTC by {tombstone.by}{why}"


def loop_text(name: str, version: int) -> str:
    """A loop's name, with its version unless that is the first."""
    return name if version == 1 else f"{name}, version {version}"


def measured(seen: models.Observation, limit: int | None = 400) -> str:
    parts = [] if seen.score is None else [f"score {figure(seen.score)}"]
    parts += [f"{name} {figure(value)}" for name, value in (seen.objectives or {}).items()]
    if seen.candidate is not None:
        parts.append(f"candidate {preview(seen.candidate, 120)}")
    text = ", ".join(parts + ["baseline"] * seen.baseline + ["not eligible"] * (not seen.eligible))
    return text if limit is None else shortened(text, limit)


def duration(microseconds: float) -> str:
    seconds = microseconds / 1e6
    if seconds < 0.9995:
        return f"{seconds * 1e3:.{0 if seconds >= 0.01 else 1}f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {seconds} s".removesuffix(" 0 s")
    return f"{minutes // 60:,} h {minutes % 60} min".removesuffix(" 0 min")


def clock(microseconds: int) -> str:
    try:
        return f"{time_of(microseconds):%Y-%m-%d %H:%M:%S} UTC"
    except OverflowError:
        return "an impossible time"
