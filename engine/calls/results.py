"""Turns the end of an attempt into what is recorded of it."""

import random
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ...events.errors import ValueRefused
from ...events.models import Failure
from ...events.values.codec import untyped
from ...events.values.masking import Secrets
from ...events.values.tree import Tree
from .call import Call
from .decisions import LONGEST_RETRY_AFTER, after_failure
from .effect import codec_for, typing_advice
from .failure import failure_of

_jitter = random.SystemRandom()  # of its own, so that the user's seeded `random` is left alone


class Ended(NamedTuple):
    outcome: Literal["ok", "failed", "retry", "cut", "suspended"]
    result: Tree = None
    error: Failure | None = None
    supplied: Sequence[str] = ()
    returned: bool = False


def succeeded(call: Call, result: Any, failures: int, secrets: Secrets, supplied: Mapping[str, str]) -> Ended:
    terms = call.effect
    try:
        for read in terms.readers:
            result = read(result)
        problem = terms.error_in and terms.error_in(result)
    except Exception as error:
        ended = failed(call, error, failures, secrets)
        return ended._replace(outcome="cut") if terms.at_most_once else ended
    try:
        tree = untyped(result) if terms.result_type is Any else codec_for(terms.result_type).write(result)[0]
    except ValueRefused as refusal:
        return refused(call, refusal, result, secrets)
    except Exception as error:  # a validator that is itself broken
        return refused(call, ValueRefused(repr(error)), result, secrets)
    masked, names = secrets.mask_result(tree, supplied)
    if problem:
        message = secrets.mask_text(str(problem))[:4000].encode(errors="backslashreplace").decode()
        return Ended("failed", masked, Failure(type="FailedResult", message=message), names, returned=True)
    return Ended("ok", masked, None, names)


def refused(call: Call, refusal: ValueRefused, result: Any, secrets: Secrets) -> Ended:
    advice = f". {typing_advice(call.effect)}" if call.effect.result_type is Any else ""
    call.error = ValueRefused(refusal.why + advice, f"result{refusal.path}" if refusal.path[:1] in ".[" else "result")
    try:
        text = repr(result)
    except Exception:
        text = f"<{type(result).__name__}>"
    text = secrets.mask_text(text)[: 2**20].encode(errors="backslashreplace").decode()
    outcome = "cut" if call.effect.at_most_once else "failed"  # it did happen, so it must not be tried afresh
    return Ended(outcome, text, failure_of(call.error, secrets))


def failed(call: Call, error: BaseException, failures: int, secrets: Secrets) -> Ended:
    call.error, failure = error, failure_of(error, secrets)
    outcome, seconds, is_backoff = after_failure(call.effect, error, failures)
    if outcome == "retry":
        call.not_before = time.monotonic() + seconds * (_jitter.uniform(1, 1.25) if is_backoff else 1)
    elif seconds:
        why = f" (It asks for a wait of {seconds:g} s, and the limit is {LONGEST_RETRY_AFTER} s.)"
        failure = failure.model_copy(update={"message": failure.message + why})
    return Ended(outcome, error=failure)
