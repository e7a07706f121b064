"""The geometry of the score, spend and Pareto charts. The templates draw it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ...projections import Pareto
from ..wording import figure, prose, round_dollars, shortened
from .scales import Scale, Tick, scale
from .summary import RunSummary, Sample

T = TypeVar("T")

_MARKS = 1500  # points times objectives, for the front and again for the points behind it
_TABLE = 50


class Dot(NamedTuple):
    x: float
    y: float
    kind: str
    label: str
    seq: int = 0


@dataclass
class Chart:
    x: Scale
    y: Scale
    line: str = ""
    area: str = ""
    dots: list[Dot] = field(default_factory=list[Dot])
    limit: Tick | None = None


def _path(points: Iterable[tuple[float, float]]) -> str:
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in points)


def _stairs(points: Sequence[tuple[float, float]]) -> str:
    return _path(points[:1]) + "".join(f"H{x:g}V{y:g}" for x, y in points[1:])


def _within_sight(limit: float | None, values: Sequence[float]) -> list[float]:
    """A limit is drawn unless it is so far off that it would flatten the curve."""
    finite = [value for value in values if math.isfinite(value)]
    if limit is None or not finite:
        return []
    reach = 3 * (max(finite) - min(finite)) or math.inf
    return [limit] if min(finite) - reach <= limit <= max(finite) + reach else []


def score_chart(summary: RunSummary) -> Chart | None:
    view, scores, lead = summary.view, summary.scores.samples(), summary.best.samples()
    if not scores:
        return None
    values = [sample.value for sample in scores + lead]
    target = _within_sight(next((rule.limit for rule in view.rules if rule.kind == "target"), None), values)
    last = max(view.iterations, scores[-1].iteration)
    x, y = scale([1 if last > 1 else 0, last], whole=True), scale(values + target, flipped=True)

    def dot(sample: Sample, kind: str) -> Dot:
        label = f"Iteration {sample.iteration:,}: {figure(sample.value)}" + " (not eligible)" * (not sample.eligible)
        return Dot(x(sample.iteration), y(sample.value), kind, label, sample.seq)

    chart = Chart(x, y, dots=[dot(sample, "score" if sample.eligible else "rejected") for sample in scores])
    if lead:
        points = [(x(sample.iteration), y(sample.value)) for sample in lead]
        chart.line = _stairs(points) + f"H{x(last):g}"
        chart.area = f"{chart.line}V100H{points[0][0]:g}Z"
    if best := view.stall.best:
        chart.dots.append(dot(Sample(best.score, best.iteration, best.seq), "best"))
    if target:
        chart.limit = Tick(y(target[0]), f"target {figure(target[0])}")
    return chart


def spend_chart(summary: RunSummary) -> Chart | None:
    """In dollars, or in tokens for a run that counted nothing else."""
    total = summary.spent
    if not total:
        return None
    samples = [Sample(0, 0, 0), *(summary.nanos if total.nanos else summary.tokens).samples()]
    values = [sample.value for sample in samples]
    budgets = (rule.limit if total.nanos else rule.tokens for rule in summary.view.rules if rule.kind == "budget")
    budget = _within_sight(next(budgets, None), values)

    def amount(value: float) -> str:
        return round_dollars(round(value)) if total.nanos else figure(value)

    x, y = scale([0, samples[-1].iteration], whole=True), scale(values + budget, flipped=True, label=amount)
    points = [(x(sample.iteration), y(sample.value)) for sample in samples]
    chart = Chart(x, y, _path(points), _path(points) + "V100Z")
    for sample in samples[1:] if len(samples) <= 60 else samples[-1:]:
        label = f"{amount(sample.value)} by iteration {sample.iteration:,}"
        chart.dots.append(Dot(x(sample.iteration), y(sample.value), "score", label))
    if budget:
        chart.limit = Tick(y(budget[0]), f"budget {amount(budget[0])}")
    return chart


class FrontPoint(NamedTuple):
    iteration: int
    candidate: str
    values: tuple[float | None, ...]
    leads: bool


class Front:
    """Two objectives make a scatter chart. Any other number get an axis each, with a line across them for a point."""

    def __init__(self, pareto: Pareto) -> None:
        self.objectives = [(shortened(name, 40), direction) for name, direction in pareto.directions.items()]
        leading, latest = set(pareto.leading), set(pareto.named.values())
        behind = [
            index
            for index, entry in enumerate(pareto.entries)
            if index not in leading and (entry.candidate is None or index in latest)
        ]
        self.size, self.total = len(leading), len(leading) + len(behind)

        def contender(index: int) -> FrontPoint:
            entry = pareto.entries[index]
            candidate = "" if entry.candidate is None else prose(entry.candidate, 120)
            return FrontPoint(entry.iteration, candidate, entry.values, index in leading)

        sign = 1 if self.objectives[0][1] == "min" else -1
        ordered = sorted(leading, key=lambda index: sign * self._drawn(pareto.entries[index].values, 0))
        most = max(2, _MARKS // max(3, len(self.objectives)))
        self.table = [contender(index) for index in _spread(ordered, min(most, _TABLE))]
        self.points = [contender(index) for index in _spread(behind, most) + _spread(ordered, most)]
        plane = len(self.objectives) == 2
        self.axes = [
            scale(
                (self._drawn(point.values, place) for point in self.points),
                flipped=place == 1 if plane else direction == "min",
            )
            for place, (_, direction) in enumerate(self.objectives)
        ]
        self.chart = self._scatter() if plane else None
        self.level = [len({point.values[place] for point in self.points}) == 1 for place in range(len(self.axes))]

    def at(self, point: FrontPoint, place: int) -> float:
        """Where all the points are level on an axis, none is better or worse, and they stand in its middle."""
        return 50 if self.level[place] else self.axes[place](self._drawn(point.values, place))

    def _drawn(self, values: tuple[float | None, ...], place: int) -> float:
        """An unknown value stands at its axis's worse end."""
        worst = float("inf" if self.objectives[place][1] == "min" else "-inf")
        return worst if (value := values[place]) is None else value

    def label(self, point: FrontPoint) -> str:
        values = ", ".join(f"{name} {figure(v)}" for (name, _), v in zip(self.objectives, point.values, strict=True))
        return shortened(f"Iteration {point.iteration:,}: {values}", 160)

    def _scatter(self) -> Chart:
        x, y = self.axes
        dots = [
            Dot(
                x(self._drawn(p.values, 0)),
                y(self._drawn(p.values, 1)),
                "front" if p.leads else "behind",
                self.label(p),
            )
            for p in self.points
        ]
        return Chart(x, y, _stairs([(dot.x, dot.y) for dot in dots if dot.kind == "front"]), dots=dots)


def _spread(items: list[T], most: int) -> list[T]:
    """At most so many, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]
