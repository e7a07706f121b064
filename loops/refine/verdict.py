"""Read a validator's result, whatever its shape."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, cast

from pydantic import BaseModel

_SHAPES = "a number, or an object or dict with `confidence`, `details.fused_confidence` or `passed`"
_OVERSHOOT = 0.1  # beyond 0 or 1, that is clamped


class Verdict(BaseModel):
    """What one validator said. `raw` is its number before clamping."""

    raw: float
    passed: bool | None = None
    text: str = ""

    @property
    def confidence(self) -> float:
        return min(1.0, max(0.0, self.raw))


def read_verdict(result: object, scale: float = 1) -> Verdict:
    """`scale` is the score that means full confidence."""
    result = _plain(result)
    passed = _field(result, "passed")
    fused = _field(_field(result, "details"), "fused_confidence")
    value = next((each for each in (_field(result, "confidence"), fused, passed) if each is not None), result)
    is_bool = isinstance(value, bool)
    if not isinstance(value, Real | Decimal):
        raise ValueError(f"the validator gave {repr(value)[:200]}, but it must give {_SHAPES}")
    if math.isnan(raw := float(value)):
        raise ValueError("the validator gave NaN")
    if value is not passed and not is_bool:
        raw /= scale
    if not -_OVERSHOOT <= round(raw, 12) <= 1 + _OVERSHOOT:
        advice = "If it scores on another scale, say so, as with Validator(fn, scale=10) or --scale 10"
        raise ValueError(f"the validator gave {float(value):g}, which is not from 0 to {scale:g}. {advice}")
    if isinstance(result, bool):
        passed = bool(raw)
    elif passed is not None and passed not in (True, False):
        raise ValueError(f"the validator gave {repr(passed)[:200]} for `passed`, which must be true or false")
    return Verdict(raw=raw, passed=None if passed is None else bool(passed), text=_advice(result))


def read_dimension(result: object, scale: float = 1) -> Verdict | None:
    """Among several validators, None says "does not apply to this draft"."""
    return None if result is None else read_verdict(result, scale)


def _field(result: object, name: str) -> object:
    if isinstance(result, Mapping):
        return _plain(cast(Mapping[str, object], result).get(name))
    return _plain(getattr(result, name, None))


def _plain(value: Any) -> object:
    """A scalar of numpy or a tensor library as Python's own."""
    return value.item() if getattr(value, "shape", None) == () else value


def _advice(result: object) -> str:
    said = _field(result, "feedback") or _field(result, "message") or ""
    return "\n".join(map(str, cast(Iterable[object], said))) if isinstance(said, list | tuple) else str(said).strip()
