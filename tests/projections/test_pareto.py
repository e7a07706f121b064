import csv

from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.projections import Pareto


class Empty(BaseModel):
    pass


def measured(ledger, objectives, points, *rules):
    loop = Loop("points", state=Empty, objectives=objectives, stop=[*rules, stop.max_iterations(len(points))])

    @loop.phase
    def measure(state, ctx):
        candidate, values = points[ctx.iteration - 1]
        ctx.observe(objectives=dict(zip(objectives, values, strict=True)), candidate=candidate)

    return ledger.run(loop)


def test_it_finds_the_undominated_rows_of_a_public_leaderboard(ledger, public_data):
    with (public_data / "results" / "aider-polyglot.csv").open() as file:
        rows = list(csv.DictReader(file))
    rate, cost = (next(name for name in rows[0] if word in name) for word in ("pass_rate", "cost"))
    points = [(index, (float(row[rate]), float(row[cost]))) for index, row in enumerate(rows)]
    pareto = measured(ledger, {"rate": "max", "cost": "min"}, points).pareto
    assert (len(pareto.points), len(pareto.front), pareto.ranks().count(1)) == (51, 8, 8)


def dominates(one, other):
    gains = (one[0] - other[0], other[1] - one[1], one[2] - other[2])
    return min(gains) >= 0 and max(gains) > 0


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.tuples(*[st.integers(0, 2)] * 3)), min_size=1))
def test_fronts_ranks_and_stability_agree_with_the_definition(points):
    with Ledger(":memory:") as ledger:
        run = measured(ledger, {"x": "max", "y": "min", "z": "max"}, points)
        alone = ledger.project(run.id, Pareto())
    live, fronts, members = {}, [], []
    for iteration, (candidate, values) in enumerate(points, 1):
        live.pop(candidate, None)
        live[candidate or iteration] = (iteration, candidate, values)
        front = [point for point in live.values() if not any(dominates(other[2], point[2]) for other in live.values())]
        fronts.append([point[0] for point in front])
        members.append({point[1] or point[2] for point in front})
    assert [[point.iteration for point in front] for front in run.pareto.fronts()] == fronts
    assert [point.iteration for point in run.pareto.front] == fronts[-1]
    assert run.pareto.ranks() == [1 + sum(dominates(o[2], p[2]) for o in live.values()) for p in live.values()]
    assert run.pareto.stable == next((n for n, each in enumerate(members[::-1]) if each != members[-1]), len(members))
    assert alone == run.pareto


def test_a_run_ends_when_its_front_has_stood_for_the_window(ledger):
    points = [("a", (1, 1)), ("b", (2, 2)), ("c", (0, 5)), ("b", (3, 2)), ("d", (9, 0))]
    run = measured(ledger, {"x": "max", "y": "min"}, points, stop.pareto_stable(3))
    assert (run.reason, run.iterations) == ("pareto_stable", 4)
