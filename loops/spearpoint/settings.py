"""The data that defines a search, checked once."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, Self, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticSerializationError

from .attempt import Amount, Grade
from .candidates import Candidate, key, spell
from .components import LONGEST_TEXT, Range, Text, is_number, position_in, value_at
from .held_out import Battlefield
from .routing import POLICIES, ROUTING, Expert, Level, complexity, leveller

Count = Annotated[int, Field(ge=1)]
Cap = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_ANY: TypeAdapter[Any] = TypeAdapter(Any)
_OPTIONS = TypeAdapter(list[JsonValue])


def _component(given: Any) -> list[JsonValue] | Range | Text:
    if isinstance(given, Range | Text):
        return given
    try:
        return _OPTIONS.validate_python(given)
    except ValidationError:
        raise ValueError(f"a component is a list of JSON values, a Range or a Text, not {given!r:.80}") from None


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = "spearpoint"
    components: dict[str, Annotated[list[JsonValue] | Range | Text, PlainValidator(_component)]]
    start: dict[str, JsonValue]
    tasks: list[Any]
    max_iterations: Count = 20
    target_snr: Amount = 0.99
    budget_usd: Amount | None = None
    patience: Count | None = None
    pareto_convergence_window: Annotated[int, Field(ge=2)] | None = None
    enable_campaign: bool = False
    battlefields: list[Battlefield] = []
    trials: Annotated[int, Field(ge=1, le=1000)] = 4
    batch: bool = False
    cost_cap_usd: Cap = 1
    latency_cap_seconds: Cap = 10
    ihsan_threshold: Grade = 0.95
    null_ceiling: Grade = 0.25
    experts: list[Expert] = []
    difficulty: Callable[[Any], Any] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.experts:
            if taken := {ROUTING, "expert"} & self.components.keys():
                raise ValueError(f"with experts, the router sets {min(taken)!r}: give your component another name")
            self.components[ROUTING] = list(POLICIES)
            self.start.setdefault(ROUTING, "off")
        if not self.components:
            raise ValueError("there are no components: give at least one, with its options")
        for name, options in self.components.items():
            if isinstance(options, list) and (not options or len(set(map(key, options))) < len(options)):
                raise ValueError(f"the component {name!r} needs a list of different options")
        if missing := [name for name in self.components if name not in self.start]:
            raise ValueError(f"start has no option for {', '.join(map(repr, missing))}: give one for each component")
        self.start = self.admitted(self.start, "start")
        suites = {"the suite": self.tasks} | {f"the battlefield {f.name!r}": f.tasks for f in self.battlefields}
        if len(suites) <= len(self.battlefields):
            raise ValueError("two battlefields have the same name")
        for name, tasks in suites.items():
            if not tasks:
                raise ValueError(f"{name} is empty: give it at least one task")
            distinct(tasks)
        return self

    def admitted(self, candidate: Candidate, who: str) -> Candidate:
        """The candidate in the components' order, or a ValueError that names what is not among the options."""
        for name, option in candidate.items():
            if name not in self.components:
                raise ValueError(f"{who} sets {name!r}, which is not a component ({', '.join(self.components)})")
            if not self.allows(name, option):
                part = self.components[name]
                among = (
                    f"among its options: {', '.join(map(key, part))}" if isinstance(part, list) else f"in its {part}"
                )
                why = f"a text of at most {LONGEST_TEXT:,} characters" if isinstance(part, Text) else among
                raise ValueError(f"{who} sets {name} to {key(option):.200}, which is not {why}")
        return {name: candidate[name] for name in self.components}

    def allows(self, name: str, option: Any) -> bool:
        part = self.components.get(name, [])
        if isinstance(part, Text):
            return isinstance(option, str) and len(option) <= LONGEST_TEXT
        if isinstance(part, list):
            return key(option) in map(key, part)
        if not (is_number(option) and part.low <= option <= part.high):
            return False
        return not part.step or math.isclose(value_at(part, position_in(part, option)), option, abs_tol=part.step / 1e6)

    @cached_property
    def levels(self) -> Sequence[Level]:
        return self.levels_of(self.suite)

    def levels_of(self, tasks: Sequence[Any]) -> Sequence[Level]:
        return [*map(self._level, tasks)] if self.experts else ()

    @cached_property
    def _level(self) -> Callable[[Any], Level]:
        return leveller(self.suite, self.difficulty or (lambda task: complexity(as_data(task)).score))

    @cached_property
    def suite(self) -> list[Any]:
        return distinct(self.tasks)

    @cached_property
    def leaks(self) -> list[str]:
        """Each held-out task that the search also sees, in words."""
        searched = set(map(_gist, self.tasks))
        return [
            f"{spell(as_data(task))[:80]} in {field.name}"
            for field in self.battlefields
            for task in field.tasks
            if _gist(task) in searched
        ]

    @cached_property
    def digest(self) -> str:
        """A fingerprint of everything that two scores must share to be compared."""
        shared = [as_data(self.suite), self.trials, self.cost_cap_usd, self.latency_cap_seconds, list(self.components)]
        return hashlib.sha256(key([shared, as_data(self.experts)]).encode()).hexdigest()[:16]


def distinct(tasks: list[Any]) -> list[Any]:
    """The tasks without repeats, which would be paid for twice and would narrow the intervals falsely."""
    return list({key(as_data(task)): task for task in tasks}.values())


def as_data(value: Any) -> Any:
    try:
        return _ANY.dump_python(value, mode="json")
    except (PydanticSerializationError, UnicodeError):
        raise ValueError(f"a task must be data (JSON, a model or a dataclass), not {value!r:.80}") from None


def _gist(task: Any) -> str:
    """A task without what a copy may differ in: case, spacing, and an id beside other fields."""
    plain = as_data(task)
    if isinstance(plain, dict):
        fields = cast("dict[str, Any]", plain)
        plain = {name: value for name, value in fields.items() if name != "id"} or fields
    return "".join(key(plain).casefold().split())
