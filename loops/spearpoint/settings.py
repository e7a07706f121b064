"""The data that defines a search, checked once."""

import hashlib
from functools import cached_property
from typing import Annotated, Any, Self, cast

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, model_validator
from pydantic_core import PydanticSerializationError

from .attempt import Amount, Candidate, Grade, key, spell
from .held_out import Battlefield
from .routing import POLICIES, ROUTING, Expert

Count = Annotated[int, Field(ge=1)]
Cap = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = "spearpoint"
    components: dict[str, list[JsonValue]]
    start: dict[str, JsonValue]
    tasks: list[Any]
    max_iterations: Count = 20
    target_snr: Amount = 0.99
    budget_usd: Amount | None = None
    patience: Count = 5
    pareto_convergence_window: Annotated[int, Field(ge=2)] = 3
    enable_campaign: bool = False
    battlefields: list[Battlefield] = []
    trials: Annotated[int, Field(ge=1, le=1000)] = 4
    batch: bool = False
    cost_cap_usd: Cap = 1
    latency_cap_seconds: Cap = 10
    ihsan_threshold: Grade = 0.95
    null_ceiling: Grade = 0.25
    experts: list[Expert] = []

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
            if not options or len(set(map(key, options))) < len(options):
                raise ValueError(f"the component {name!r} needs a list of different options, the first meaning off")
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
            if key(option) not in map(key, self.components[name]):
                options = ", ".join(map(key, self.components[name]))
                raise ValueError(f"{who} sets {name} to {key(option)}, which is not among its options: {options}")
        return {name: candidate[name] for name in self.components}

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
