"""A phase's calls, readings and questions, as far as the record can answer them.

`CallRecorder` answers from the step's record. What happens when the record has no answer is up to a subclass:
`LiveRecorder` does the work and writes it down, and a replay reports a difference.
"""

import itertools
import json
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ...events.errors import BadInput, ValueRefused
from ...events.lifecycle import KIND_OF
from ...events.models import Asked, CallFinished, CallStarted, Event, Paused
from ...events.values.masking import Secrets
from ...events.values.tree import Tree, decode, encode
from ...projections import LoopState
from ..store import RunStore
from .call import Call, current_key
from .effect import Effect, anonymous_code, codec_for
from .failure import CallFailed
from .identity import digest_of
from .matching import CallMatcher
from .supplied import SuppliedSecrets
from .threads import Awaiter

_STEM = 12  # characters of the run's uid with which each of its idempotency keys begins


class Halt(BaseException):
    """Takes control out of a phase, with the event that is to be written in place of its step.

    It is no `Exception`, and swallowing it changes nothing.
    """

    def __init__(self, event: Event) -> None:
        super().__init__(KIND_OF[type(event)])
        self.event = event


class Wait(NamedTuple):
    """Not yet: ask again when `changed` is done, or after `seconds`."""

    changed: Future[None]
    seconds: float


class CallRecorder:
    def __init__(self, view: LoopState, store: RunStore, secrets: Secrets, awaiter: Awaiter) -> None:
        self.view, self.store, self.secrets, self.awaiter = view, store, secrets, awaiter
        self.lock = threading.RLock()
        self.matcher = CallMatcher(view, store, secrets)
        self.supplied = SuppliedSecrets(secrets, view)
        self.halting: BaseException | None = None
        self.calls: list[Call] = []
        self.readings: dict[str, Tree] = {}  # not yet on record
        self.used: Counter[str] = Counter()  # how often the phase has made each call, reading and question
        self._clock = itertools.count()
        self._failures: dict[CallFailed, tuple[Call, int]] = {}
        self._cached_code: dict[str, Any] = {}

    @cached_property
    def writer(self) -> ThreadPoolExecutor:
        """Does the bookkeeping of awaited calls. Its one thread ends when the recorder is dropped."""
        return ThreadPoolExecutor(1, "loopledger-writer")

    def close(self) -> int:
        """End the phase's turn, and say how many calls it made."""
        made = len(self.calls)
        self.calls, self.used = [], Counter()
        return made

    def reset(self) -> None:
        self.readings, self._failures = {}, {}
        self.supplied = SuppliedSecrets(self.secrets, self.view)

    def halt(self, why: BaseException) -> BaseException:
        """The first reason to halt stands, whatever the phase does with the exception."""
        self.halting = self.halting or why
        return self.halting

    def tick(self) -> int:
        return next(self._clock)

    def _numbered(self, name: str) -> str:
        with self.lock:
            self.used[name] += 1
            return f"{name}.{self.used[name]}"

    def begin(self, effect: Effect[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A call is known by its step, its function's name, its arguments and its count among equal calls."""
        step, uid = self.view.steps, self.view.uid
        if (current_key.get() or "").startswith(uid[:_STEM]):
            raise BadInput("a called function cannot itself use ctx.call. Make both calls from the phase.")
        _ = effect.result_type  # refused now, before any money is spent
        with self.lock:
            arguments, secret = self.supplied.arguments(effect, args, kwargs)
            digest = self.matcher.digest(effect, arguments, (args, kwargs))
        if effect.cache and (code := anonymous_code(effect)) and self._cached_code.setdefault(digest, code) != code:
            raise BadInput("two different lambdas with cache=True would share their results. Give each a name=.")
        key = self._numbered(digest)
        call = Call(effect, args, kwargs, arguments, digest, key, _idempotency_key(uid, step, key), step, self.tick())
        call.secret = secret
        self.calls.append(call)
        return call

    def answered(self, call: Call) -> bool:
        record = self.view.open_step.calls.get(call.key)
        if record and record.status in ("ok", "failed"):
            return True
        return call.effect.cache and call.digest in self.view.open_step.cache

    def admit(self, call: Call) -> Wait | bool:
        """True if an attempt must be made now, and False once `outcome` has the answer."""
        raise NotImplementedError

    def finish_attempt(self, call: Call, result: Any, error: Exception | None) -> None:
        """Take the end of an attempt that `admit` asked for."""

    def cut(self, call: Call, began: bool = True) -> None:
        """The call was cancelled or interrupted. It costs its reserve, unless it is certain that it never began."""

    def outcome(self, call: Call) -> Any:
        """The call's result as the log gives it back, or its failure."""
        with self.lock:
            if call.step != self.view.steps:
                raise Halt(Paused())
            record = self.view.open_step.calls.get(call.key)
            cached = self.view.open_step.cache.get(call.digest)
        if record and record.status == "failed" and record.error:
            failure = CallFailed(call.effect.name, record.error.type, record.error.message)
            self._failures[failure] = (call, self.tick())
            raise failure from call.error
        if record and record.status == "ok":
            source = record
        else:
            source = cast(CallFinished, self.store.event(self.view.id, cached or 0))
        tree = self.supplied.restore(source.result, source.supplied) if source.supplied else source.result
        declared = call.effect.result_type
        try:
            return decode(tree) if declared is Any else codec_for(declared).read(tree)
        except ValueRefused as refusal:
            if record and record.vouched:
                raise self.halt(
                    self.doubt(call.key, f" The last answer's result did not fit: {refusal.why}.")
                ) from None
            why = f"{refusal.why}. It was recorded for another return type: restore that, or rename the call"
            raise ValueRefused(why, f"the result of {call.effect.name}{refusal.path}") from None

    def escaped(self, error: BaseException) -> list[str]:
        """The failed calls that this error carried out of the phase, and those that were in flight beside them."""
        began: list[int] = []
        errors, seen = [error], set[int]()
        while errors:
            each: Any = errors.pop()
            if each is not None and id(each) not in seen:
                seen.add(id(each))
                errors += [each.__cause__, each.__context__, *getattr(each, "exceptions", ())]
                if isinstance(each, CallFailed) and each in self._failures:
                    began.append(self._failures[each][0].began)
        return [call.key for call, ended in self._failures.values() if began and ended > min(began)]

    def read(self, name: str, look: Callable[[], Tree]) -> Tree:
        """A reading of something that changes by itself. Once on record, it is the same for every attempt."""
        key = self._numbered(name)
        recorded = self.view.open_step.readings
        return recorded[key] if key in recorded else self.first_reading(key, look)

    def first_reading(self, key: str, look: Callable[[], Tree]) -> Tree:
        raise NotImplementedError

    def ask(self, text: str, kind: Any) -> Any:
        text = self.secrets.mask_text(text)
        question = "q" + digest_of(self.view.steps, self._numbered("ask:" + text))[:8]
        try:
            adapter = TypeAdapter[Any](kind)
            schema = _closed(adapter.json_schema())
        except PydanticUserError:
            raise BadInput(f"nobody could answer with a {kind!r}: ask for a type that JSON can express") from None
        if question in self.view.open_step.answers:
            try:
                return adapter.validate_json(json.dumps(decode(self.view.open_step.answers[question])))
            except ValidationError as error:  # a check that the schema could not state
                text += f" (The last answer was refused: {error.errors()[0]['msg']}.)"
        raise self.halt(Halt(Asked(question=question, text=text, answer_schema=encode(schema))))

    def _maker(self, key: str) -> str:
        """The uid of the run that last started this call, which for a fork may be an ancestor."""
        uids = {parent.run_id: parent.uid for parent in self.view.ancestors}
        for seq in range(self.view.seq, 0, -1) if uids else ():
            if isinstance(event := self.store.event(self.view.id, seq), CallStarted) and event.key == key:
                return uids.get(event.run_id, self.view.uid)
        return self.view.uid

    def doubt(self, key: str, note: str = "") -> Halt:
        """The question that settles an `at_most_once` call whose end is not on record."""
        record = self.view.open_step.calls[key]
        fate = "was cut off"
        if record.error and not record.vouched:
            fate = f"left no result ({record.error.type}: {record.error.message:.300})"
        text = (
            f"The call to {record.name} {fate} and may not run twice. Did it happen? "
            'Answer {"happened": true, "result": ...}, or {"happened": false} to have it made again. '
            f"Its idempotency key is {_idempotency_key(self._maker(key), self.view.steps, key)}.{note}"
        )
        properties = {"happened": {"type": "boolean"}, "result": {}}
        schema = {"type": "object", "properties": properties, "required": ["happened"], "additionalProperties": False}
        return Halt(Asked(question="q" + digest_of(key, self.view.seq)[:8], text=text, answer_schema=schema, call=key))


def _idempotency_key(uid: str, step: int, key: str) -> str:
    return uid[:_STEM] + digest_of(step, key)


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """A model drops a key that it does not know, so a misspelt one would silently leave a field at its default."""
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema
