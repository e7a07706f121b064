"""What a search tells the engine's score, patience and Pareto front. Only a confirmed score can be the run's best."""

from .candidates import Candidate, key
from .confirmation import IMPROVEMENT
from .experiment import Experiment
from .scoring import Axes
from .state import Decision


def observe(experiment: Experiment, decision: Decision) -> None:
    search, ctx = experiment.search, experiment.ctx
    for candidate, axes in _points(experiment).values():
        ctx.observe(objectives=dict(axes), candidate=candidate)
    standing = search.evaluation(search.standing)
    assert standing
    if decision.tested and search.scores:  # the test has measured it again
        ctx.observe(search.scores.snr, candidate=search.candidate, baseline=True)
    if decision.kept or not search.estimate or key(search.guess) == key(standing.candidate):
        ctx.observe(standing.scores.snr, candidate=standing.candidate)
        search.lead = 0 if decision.kept else search.lead
        return
    snr = decision.snr if decision.tested and decision.snr is not None else search.estimate.guess.snr
    if snr - standing.scores.snr > search.lead + IMPROVEMENT:
        search.lead = snr - standing.scores.snr
        ctx.observe(snr, candidate=search.guess)  # progress, for patience; the next line keeps it from being the best
    ctx.observe(snr, candidate=search.guess, eligible=False)


def _points(experiment: Experiment) -> dict[str, tuple[Candidate, Axes]]:
    """The estimated front, and every candidate that was measured in full."""
    search = experiment.search
    estimated = [search.estimate.guess, *search.estimate.front] if search.estimate else []
    numbers = [number for point in estimated if (number := search.number_of(point.candidate)) is not None]
    search.on_front = list(dict.fromkeys([*search.on_front, *numbers]))
    measured = [(search.candidates[number], scores) for number, scores in search.proposed.items()]
    measured += [(each.candidate, each.scores) for each in search.evaluations]
    points = {key(point.candidate): (point.candidate, point.axes) for point in estimated}
    points |= {key(candidate): (candidate, scores.axes) for candidate, scores in measured}
    broken = {key(candidate) for candidate, scores in measured if scores.errors == scores.attempts}
    return {name: point for name, point in points.items() if name not in broken}


def pareto_rank(experiment: Experiment, candidate: Candidate) -> int | None:
    """1 plus the number of points that dominate it. What is unknown ranks below any number."""
    signs = {"cost": -1, "latency": -1, "efficacy": 1, "assurance": 1, "reliability": 1}
    merits = {
        name: [float("-inf") if value is None else signs[axis] * value for axis, value in axes]
        for name, (_, axes) in _points(experiment).items()
    }
    if (own := merits.get(key(candidate))) is None:
        return None
    return 1 + sum(other != own and all(a >= b for a, b in zip(other, own, strict=True)) for other in merits.values())
