"""The things that a phase can wait for: an answer, a time and a message. Each opens with an event of its own."""

import json
import math
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from numbers import Real
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ...events.call_keys import attempt_at, count_in, digest_in, failures_before, outer_key
from ...events.errors import BadInput, ValueRefused
from ...events.models import Asked, InStep, Listened, Slept
from ...events.times import EPOCH
from ...events.values.codec import json_only
from ...events.values.tree import Tree, decode, encode
from .identity import digest_of, inside
from .scope import Scope


class _NoDefault:
    def __repr__(self) -> str:
        return "no default"


NO_DEFAULT: Any = _NoDefault()
_LONGEST = 100 * 365 * 86_400  # seconds


def now() -> int:
    return time.time_ns() // 1000


@dataclass
class Waitable:
    id: str
    seconds: float | None = None

    def deadline(self) -> int | None:
        """For the first asking."""
        return None if self.seconds is None else now() + round(self.seconds * 1e6)

    def opening(self, expires: int | None, refused: str | None) -> InStep:
        raise NotImplementedError

    def read(self, tree: Tree) -> tuple[Any, str | None]:
        """The value, or why it is refused."""
        return None, None

    def on_expiry(self) -> tuple[Any, Exception | None]:
        return None, None


@dataclass
class Sleep(Waitable):
    def opening(self, expires: int | None, refused: str | None) -> InStep:
        return Slept(wait=self.id, expires=expires or 0)


@dataclass
class _Typed(Waitable):
    text: str = ""
    kind: Any = str
    default: Any = NO_DEFAULT
    strict = False

    def read(self, tree: Tree) -> tuple[Any, str | None]:
        try:
            return _adapter(self.kind)[0].validate_json(json.dumps(decode(tree)), strict=self.strict or None), None
        except ValidationError as error:
            problem = error.errors()[0]
            return None, "".join(f"{part}: " for part in problem["loc"]) + problem["msg"]

    def on_expiry(self) -> tuple[Any, Exception | None]:
        if self.default is not NO_DEFAULT:
            return self.default, None
        return None, TimeoutError(f"nothing came for {self.text!r:.200} within {self.seconds or 0:g} s")


@dataclass
class Question(_Typed):
    data: Tree = None

    def opening(self, expires: int | None, refused: str | None) -> InStep:
        text = f"{self.text} (The last answer was refused: {refused}.)" if refused else self.text
        return Asked(question=self.id, text=text, answer_schema=_adapter(self.kind)[1], data=self.data, expires=expires)


@dataclass
class Message(_Typed):
    strict = True  # it may have been sent before its schema was on record, and is to be judged alike

    def opening(self, expires: int | None, refused: str | None) -> InStep:
        schema = _adapter(self.kind)[1]
        return Listened(wait=self.id, topic=self.text, message_schema=schema, expires=expires, refused=refused)


def sleep(scope: Scope, until: Any) -> Sleep:
    if isinstance(until, datetime):
        if until.tzinfo is None:
            raise BadInput("a time to sleep until needs a zone, as ctx.now() has. Add tzinfo=, or call astimezone().")
        until = max(0.0, (until - EPOCH).total_seconds() - now() / 1e6)
    return Sleep(scope.numbered("sleep"), _seconds(until, "the time to sleep"))


def question(scope: Scope, text: object, kind: Any, timeout: Any, default: Any, data: Any) -> Question:
    secrets, seconds = scope.runtime.secrets, None if timeout is None else _seconds(timeout, "timeout=")
    text = secrets.mask_text(str(text))
    _adapter(kind)
    try:
        data = secrets.mask_credentials(secrets.mask(json_only(data)), "", lambda _name, _value: None)
    except ValueRefused as refusal:
        raise refusal.under("data") from None
    return Question("q" + digest_of(scope.step, scope.numbered("ask:" + text))[:8], seconds, text, kind, default, data)


def message(scope: Scope, topic: Any, kind: Any, timeout: Any, default: Any) -> Message:
    check_name("topic", topic)
    _adapter(kind)
    seconds = None if timeout is None else _seconds(timeout, "timeout=")
    return Message(_receipt(scope, "receive:" + digest_of(topic)[:8]), seconds, topic, kind, default)


def _receipt(scope: Scope, name: str) -> str:
    """A function that is retried gets again the message that an earlier attempt took, and so does one that it calls."""
    own, resolved = scope.numbered(name), scope.runtime.view.open_step.resolved
    earlier = (f"{inside(name, within)}.{count_in(own)}" for within in _attempts(scope) if within != scope.within)
    return next((wait for wait in earlier if wait in resolved and not resolved[wait].expired), own)


def _attempts(scope: Scope) -> list[str]:
    """All so far at this scope's call, with those that earlier attempts at its outer calls made. Oldest first."""
    if not scope.outer:
        return [""]
    own, calls = outer_key(scope.within), scope.runtime.view.open_step.calls
    keys = [f"{inside(digest_in(own), each)}.{count_in(own)}" for each in _attempts(scope.outer)[:-1]]
    failures = {key: calls[key].failures for key in keys if key in calls} | {own: failures_before(scope.within)}
    return [attempt_at(key, number) for key, count in failures.items() for number in range(count + 1)]


def check_name(what: str, name: Any) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise BadInput(f"a {what} must be printable text of 1 to 200 characters, not {name!r:.60}")


def _seconds(given: Any, what: str) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or math.isnan(seconds) or float(seconds) > _LONGEST:
        raise BadInput(f"{what} must be a number of seconds or a timedelta, up to 100 years, not {given!r:.60}")
    return max(0.0, float(seconds))


def _adapter(kind: Any) -> tuple[TypeAdapter[Any], Tree]:
    return (_described if isinstance(kind, type) else _described.__wrapped__)(kind)


@lru_cache(maxsize=256)
def _described(kind: Any) -> tuple[TypeAdapter[Any], Tree]:
    try:
        adapter = TypeAdapter[Any](kind)
        schema = adapter.json_schema()
    except PydanticUserError:
        raise BadInput(f"nobody could answer with a {kind!r}: ask for a type that JSON can express") from None
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:  # a model drops a key that it does not know, which would hide a misspelt one
            part.setdefault("additionalProperties", False)
    return adapter, encode(schema)
