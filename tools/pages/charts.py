"""The geometry of the score, spend and Pareto charts. The templates draw it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ...engine.records import decode, difference
from ...projections import LoopState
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
    iteration: int


@dataclass
class Chart:
    x: Scale
    y: Scale
    line: str = ""
    area: str = ""
    dots: list[Dot] = field(default_factory=list[Dot])
    limit: Tick | None = None
    other_line: str = ""
    parting: Tick | None = None  # along x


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
        return Dot(x(sample.iteration), y(sample.value), kind, label, sample.iteration)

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


def scores_together(curves: Sequence[list[Sample]], parting: int | None) -> Chart | None:
    """Two runs' scores on the same axes, with the iteration in which they part."""
    if not (samples := [sample for curve in curves for sample in curve]):
        return None
    last = max(parting or 0, *(sample.iteration for sample in samples))
    x, y = scale([1 if last > 1 else 0, last], whole=True), scale((each.value for each in samples), flipped=True)
    lines = [_path((x(each.iteration), y(each.value)) for each in curve) if curve else "" for curve in curves]
    chart = Chart(x, y, lines[0], other_line=lines[1], parting=Tick(x(parting), "they differ") if parting else None)
    for kind, curve in zip("ab", curves, strict=True):
        for value, iteration, *_ in curve:
            chart.dots.append(Dot(x(iteration), y(value), kind, f"Iteration {iteration:,}: {figure(value)}", iteration))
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
        chart.dots.append(Dot(x(sample.iteration), y(sample.value), "score", label, sample.iteration))
    if budget:
        chart.limit = Tick(y(budget[0]), f"budget {amount(budget[0])}")
    return chart


class FrontPoint(NamedTuple):
    iteration: int
    candidate: str
    values: tuple[float | None, ...]
    leads: bool
    is_best: bool

    @property
    def kind(self) -> str:
        return ("front" if self.leads else "behind") + " chosen" * self.is_best


class Front:
    """Two objectives make a scatter chart. Any other number get an axis each, with a line across them for a point."""

    def __init__(self, view: LoopState, winner: object = None) -> None:
        """`winner` is the candidate that the loop chose, if that need not be the one with the best score."""
        pareto = view.pareto
        aims = [(shortened(name, 40), direction) for name, direction in pareto.directions.items()]
        measured = [at for at in range(len(aims)) if any(entry.values[at] is not None for entry in pareto.entries)]
        columns = measured or [*range(len(aims))]
        self.objectives = [aims[at] for at in columns]
        self.unmeasured = [name for at, (name, _) in enumerate(aims) if at not in columns]
        leading, latest = set(pareto.leading), set(pareto.named.values())
        behind = [
            index
            for index, entry in enumerate(pareto.entries)
            if index not in leading and (entry.candidate is None or index in latest)
        ]
        self.size, self.total = len(leading), len(leading) + len(behind)

        best = _best_entry(view, winner)

        def contender(index: int) -> FrontPoint:
            entry = pareto.entries[index]
            candidate = "" if entry.candidate is None else prose(entry.candidate, 200)
            values = tuple(entry.values[at] for at in columns)
            return FrontPoint(entry.iteration, candidate, values, index in leading, index == best)

        sign = 1 if self.objectives[0][1] == "min" else -1
        ordered = sorted(
            leading, key=lambda index: math.inf if (v := pareto.entries[index].values[columns[0]]) is None else sign * v
        )
        most = max(2, _MARKS // max(3, len(self.objectives)))
        first = [] if best is None else [best]
        self.table = [contender(index) for index in dict.fromkeys(first + _spread(ordered, min(most, _TABLE)))]
        drawn = [index for index in _spread(behind, most) + _spread(ordered, most) if index != best]
        self.points = [contender(index) for index in drawn + first]
        self.unknown = sum(None in point.values for point in self.points)
        plane = len(self.objectives) == 2
        self.axes = [
            scale(
                (value for point in self.points if (value := point.values[place]) is not None),
                flipped=place == 1 if plane else direction == "min",
            )
            for place, (_, direction) in enumerate(self.objectives)
        ]
        self.chart = self._scatter() if plane else None
        known = ({point.values[place] for point in self.points} - {None} for place in range(len(self.axes)))
        self.level = [[*values] if len(values) < 2 else None for values in known]  # the one value, if there is any

    def at(self, point: FrontPoint, place: int) -> float | None:
        """None for an unknown value. Where all are level on an axis, none is better, and they stand in its middle."""
        if (value := point.values[place]) is None:
            return None
        return self.axes[place](value) if self.level[place] is None else 50

    def path(self, point: FrontPoint, pitch: int) -> str:
        """Across the axes. It breaks off at one where the value is unknown."""
        places = [self.at(point, place) for place in range(len(self.axes))]
        steps = enumerate(zip([None, *places], places, strict=False))
        return "".join(f"{'LM'[last is None]}{x},{row * pitch + 32}" for row, (last, x) in steps if x is not None)

    def label(self, point: FrontPoint) -> str:
        pairs = zip(self.objectives, point.values, strict=True)
        values = ", ".join(f"{name} {'unknown' if value is None else figure(value)}" for (name, _), value in pairs)
        return shortened(f"Iteration {point.iteration:,}: {values}", 160)

    def _scatter(self) -> Chart:
        x, y = self.axes
        dots = [
            Dot(x(across), y(up), point.kind, self.label(point), point.iteration)
            for point in self.points
            for across, up in [point.values]
            if across is not None and up is not None
        ]
        leading = sorted((dot.x, dot.y) for dot in dots if "front" in dot.kind)
        line = _stairs(leading if self.objectives[0][1] == "min" else leading[::-1]) if leading else ""
        return Chart(x, y, line, dots=dots)


def _best_entry(view: LoopState, winner: object) -> int | None:
    """The latest point of the winner, or else the only one of the iteration that has the best score."""
    best, entries = view.stall.best, view.pareto.entries
    candidate = best and best.candidate
    if winner is not None:
        candidate = next((entry.candidate for entry in entries if not difference(decode(entry.candidate), winner)), ...)
    if candidate is not None:
        return next((at for at in reversed(range(len(entries))) if entries[at].candidate == candidate), None)
    found = [at for at, entry in enumerate(entries) if best and entry.iteration == best.iteration]
    return found[0] if len(found) == 1 else None


def _spread(items: list[T], most: int) -> list[T]:
    """At most so many, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]
