"""The calls that write drafts, one or several at once."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...engine import BadInput, Context, effect
from ..costs import NOTHING, declared

Function = Callable[..., Any]


def writers(generate: Function | None, refine: Function) -> tuple[Any, Function | None, Function]:
    """The type of a draft, which either function's annotation may declare, and the two as calls that give one."""
    if not callable(refine) or not (generate is None or callable(generate)):
        raise BadInput("generate and refine must be functions or effects")
    kinds = [kind for each in (generate, refine) if each and (kind := effect(each).result_type) is not Any]
    kind: Any = kinds[0] | kinds[1] if len(set(kinds)) > 1 else next(iter(kinds), Any)

    def writer(role: str, fn: Function) -> Function:
        def some(draft: Any) -> Any:
            if draft is None:
                raise ValueError(f"{role} returned None: it must return the draft")
            return draft

        return effect(effect(fn).then(some), returns=kind, mutates=True)

    return kind, generate and writer("generate", generate), writer("refine", refine)


def written(ctx: Context[Any], writer: Function, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """The distinct drafts from these calls' arguments, or from as many of them as can be paid for."""
    if len(calls) == 1:
        return [ctx.call(writer, *calls[0])]
    calls = calls[: _affordable(ctx, writer, calls)]
    pool = ThreadPoolExecutor(len(calls), "refine")
    try:
        drafts = ctx.map(writer, calls, pool, star=True)
    finally:
        pool.shutdown(wait=False)
    return [draft for place, draft in enumerate(drafts) if not any(_same(draft, other) for other in drafts[:place])]


def _same(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # arrays
        return False


def _affordable(ctx: Context[Any], writer: Function, calls: Sequence[tuple[Any, ...]]) -> int:
    """A call that does not fit ends the run, and the drafts that were paid for beside it would never be validated."""
    terms, left = effect(writer), ctx.remaining
    if left is None:
        return len(calls)
    limits = [rule for rule in ctx.stop if rule.kind in ("budget", "account")]
    in_usd, in_tokens = any(rule.limit is not None for rule in limits), any(rule.tokens is not None for rule in limits)
    nanos, tokens = left.nanos, left.tokens
    for count, arguments in enumerate(calls):
        most = declared(terms, arguments) or NOTHING
        nanos, tokens = nanos - most[0], tokens - most[1]
        if (in_usd and nanos < 0) or (in_tokens and tokens < 0):
            return max(count, 1)
    return len(calls)
