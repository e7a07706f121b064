"""Check a loop's settings, and name the first that is wrong."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ..engine import BadInput

M = TypeVar("M", bound=BaseModel)
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Tokens = Annotated[int, Field(ge=0, le=10**15)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def checked(model: type[M], settings: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "value_error":
            raise BadInput(first["msg"].removeprefix("Value error, ")) from None
        where = " ".join(part for part in first["loc"] if isinstance(part, str))
        if first["type"] == "missing":
            raise BadInput(f"{where}: this setting is required.") from None
        if first["type"] == "extra_forbidden":
            raise BadInput(f"{where}: there is no such setting.") from None
        cause = "it is empty" if first["type"] == "string_too_short" else first["msg"].lower()
        raise BadInput(f"{first['input']!r:.200} will not do for {where}: {cause}.") from None


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            raise BadInput(f"{name} must be a whole number of at least 1, not {count!r}.")
