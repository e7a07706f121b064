"""The flags that set stop rules. A command takes them all with a parameter `limits: Limits`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from ...engine import BadInput, stop
from ...engine.stop import Rule
from .options import option


@dataclass(frozen=True)
class Limits:
    max_iterations: Annotated[int | None, option("N", "End after this many iterations.")] = None
    budget: Annotated[float | None, option("USD", "Spend no more than this many dollars.")] = None
    tokens: Annotated[int | None, option("N", "Use no more than this many tokens.")] = None
    target: Annotated[float | None, option("SCORE", "End when the best score reaches this.")] = None
    patience: Annotated[int | None, option("N", "End after N scored iterations in a row without progress.")] = None
    min_delta: Annotated[float | None, option("GAIN", "The least gain that patience counts as progress.")] = None
    pareto_stable: Annotated[int | None, option("N", "End when the Pareto front is the same N times in a row.")] = None
    timeout: Annotated[float | None, option("SECONDS", "End after the step that passes this much work.")] = None

    def rules(self, standing: Sequence[Rule], objectives: object = True) -> list[Rule]:
        """The rules to pass as `stop=`, for a run that has the `standing` ones and those objectives."""
        if self.min_delta is not None and self.patience is None and all(rule.kind != "patience" for rule in standing):
            raise BadInput("--min-delta needs --patience, since this loop has no patience of its own.")
        if self.pareto_stable is not None and not objectives:
            raise BadInput("--pareto-stable needs a loop that declares objectives, and this one has none.")
        # Each rule sets only what its flag gave, and the engine fills in the rest from the rule that it replaces.
        makers: dict[str, Callable[[Any], Rule]] = {
            "target": stop.target,
            "budget": stop.budget,
            "tokens": lambda tokens: stop.budget(tokens=tokens),
            "patience": stop.patience,
            "min_delta": lambda gain: stop.patience(1, gain).model_copy(update={"limit": None}),
            "pareto_stable": stop.pareto_stable,
            "max_iterations": stop.max_iterations,
            "timeout": stop.timeout,
        }
        rules: dict[str, Rule] = {}  # by kind, since two flags may set one rule
        for name, make in makers.items():
            if (value := getattr(self, name)) is not None:
                try:
                    rule = make(value)
                except BadInput as error:
                    raise BadInput(f"{_flag(name)} {str(error).partition(' ')[2]}.") from None
                rules[rule.kind] = rules.get(rule.kind, rule).model_copy(update=rule.model_dump(exclude_none=True))
        return list(rules.values())

    def flags(self) -> list[str]:
        """As they would be typed."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return [word for name, value in given.items() for word in (_flag(name), str(value).removesuffix(".0"))]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
