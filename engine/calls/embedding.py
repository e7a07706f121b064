"""`Loop(embed=)`: the call that turns texts into vectors, what is stored of them, and which model made them."""

import inspect
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, cast

from ...events.errors import BadInput
from ...events.models import Embedded, Memory
from ...projections.spend import NOTHING, Spend, units_of
from ..threads import background_loop, on_loop, result_of
from .effect import Effect, as_spend, effect
from .fingerprint import code_of, names_in
from .identity import digest_of

Embed = Callable[..., Any]

_BATCH = 100  # texts in one call, which the common services all take
_LONGEST = 8000  # characters of a text, for the same reason
_KNOWN = 100
_MODEL_KEY = re.compile(r"(\w+_)?model(_name|_id)?", re.IGNORECASE)
# Kept from the first sight of each function, since it may go on to change what it holds, such as a count of its calls.
_identities: dict[tuple[int, int], tuple[Embed, str]] = {}


class Embedder:
    def __init__(self, embed: Embed) -> None:
        if not callable(embed):
            raise BadInput(f"embed= must be a function from a list of texts to vectors, not {embed!r:.50}")
        self._effect = terms = effect(embed)
        self._identity = terms.name if terms.named else _identity(terms.fn)
        self.has_price = bool(terms.reserve or terms.cost or terms.failed_cost)
        # A function with no price may still be somebody's service, so it is not called off the record unasked.
        self.is_local = getattr(terms.fn, "is_local", None) is True and not self.has_price

    def identity(self) -> str:
        """With the number of dimensions, this names the model. A function may have to load it to state its own."""
        stated = None if self._effect.named else getattr(self._effect.fn, "identity", None)
        return (stated if isinstance(stated, str) else self._identity)[:200]

    def calls(self, texts: Sequence[str]) -> list[tuple[Effect[..., Embedded], list[str]]]:
        """Each with its argument."""
        name = self._effect.name if self._effect.named else "embed"
        batches = [[text[:_LONGEST] for text in texts[at : at + _BATCH]] for at in range(0, len(texts), _BATCH)]
        return [(effect(self._effect.then(partial(self._read, len(each))), name=name), each) for each in batches]

    def fits(self, batches: Sequence[list[str]], left: Spend | None) -> bool:
        """Whether what is left of a run's money covers the reserves of those calls."""
        if left is None:
            return True
        terms = self._effect
        fixed = None if callable(terms.cost) else terms.cost
        amounts = [terms.reserve(batch) if callable(terms.reserve) else terms.reserve for batch in batches]
        needed = sum((as_spend((fixed or 0) if each is None else each) for each in amounts), NOTHING)
        return all(getattr(needed, unit) <= getattr(left, unit) > 0 for unit in units_of(left))

    def directly(self, texts: Sequence[str]) -> Embedded:
        """Outside a step, where no call can be recorded."""
        if self.has_price:
            raise BadInput(
                f"the embedding function {self._effect.name!r} has a price, and outside a run nothing would record or "
                "limit what it costs. Recall in a phase, or search by words. To pay off the record, give "
                "ledger.bank() the function as an effect of the same name with no price."
            )
        results: list[Embedded] = []
        for call, batch in self.calls(texts):
            result = call.fn(batch)
            if inspect.isawaitable(result):
                result = result_of(on_loop(background_loop(), result))
            for read in call.readers:
                result = read(result)
            results.append(result)
        return joined(results)

    def _read(self, count: int, vectors: Any) -> Embedded:
        import numpy

        try:
            table: Any = numpy.array([numpy.asarray(vector, numpy.float64) for vector in vectors])
        except (TypeError, ValueError):
            table = numpy.empty(0)
        if table.ndim != 2 or len(table) != count or not table.size or not numpy.isfinite(table).all():
            raise ValueError(
                f"embed= must give a list of finite numbers for each text, all of one length. "
                f"For {count} of them it gave {vectors!r:.100}"
            )
        return Embedded(model=f"{self.identity()}/{table.shape[1]}", vectors=packed(table))


def packed(table: Any) -> list[str]:
    """Only a vector's direction counts, so each is scaled to fill a byte."""
    import numpy

    largest = abs(table).max(axis=1, keepdims=True)
    rows = numpy.rint(127 * table / numpy.where(largest > 0, largest, 1)).astype(numpy.int8)
    return [b64encode(row.tobytes()).decode() for row in rows]


def joined(batches: Sequence[Embedded]) -> Embedded:
    """The model can differ if it was changed while a step was halted. The latest then stands."""
    model = batches[-1].model
    return Embedded(model=model, vectors=[v if each.model == model else "" for each in batches for v in each.vectors])


def text_of(memory: Memory) -> str:
    return "\n".join(filter(None, [memory.title, memory.text])) or memory.strategy or memory.kind


def _identity(function: Embed) -> str:
    key = id(getattr(function, "__self__", None)), id(getattr(function, "__func__", function))
    known = _identities.pop(key, None)
    known = known or (function, f"{effect(function).name:.100}:{digest_of(*_choices(function, set()))[:16]}")
    _identities[key] = known
    for unused in list(_identities)[:-_KNOWN]:
        _identities.pop(unused, None)
    return known[1]


def _choices(value: Any, seen: set[int], *, own: bool = True) -> Iterator[str]:
    """What may choose a function's model: its code, and the plain values that it holds or names.

    Lists are left out, as they are mostly caches and logs. So is all of a dict or a client but the model that it names.
    """
    if isinstance(value, str | bytes | int | float | tuple | frozenset):
        yield code_of([value])
    elif hasattr(value, "tobytes") and hasattr(value, "shape"):
        yield code_of([value.tobytes()])
    elif id(value) not in seen and not isinstance(value, ModuleType | type):
        seen.add(id(value))
        held: list[Any] = []
        if isinstance(value, FunctionType):
            yield code_of([value], closures=False)
            held += [*(value.__kwdefaults__ or {}).values(), *(value.__defaults__ or ())]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # not filled yet
                    held.append(cell.cell_contents)
            named = [value.__globals__.get(name) for name in names_in(value.__code__)]
            held += [each for each in named if not isinstance(each, int | float | FunctionType)]
            held += [each for each in named if isinstance(each, FunctionType) and each.__module__ == value.__module__]
        elif isinstance(value, partial):
            bound = cast(Any, value)
            yield from _choices(bound.func, seen)
            held += [*bound.args, *(part for pair in sorted(bound.keywords.items()) for part in pair)]
        elif inspect.ismethod(value):
            yield value.__name__
            yield from _choices(value.__self__, seen)
            held.append(value.__func__)
        elif isinstance(value, dict):
            items = cast(dict[Any, Any], value).copy().items()
            held += [each for key, each in items if isinstance(each, str) and _MODEL_KEY.fullmatch(str(key))]
        elif hasattr(value, "__dict__"):
            yield type(value).__qualname__
            if own and isinstance(call := inspect.getattr_static(value, "__call__", None), FunctionType):
                held.append(call)
            attributes: dict[str, Any] = value.__dict__.copy()
            held += [each for name, each in attributes.items() if own or "model" in name or "name" in name]
        for each in held:
            yield from _choices(each, seen, own=False)
