import re
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from loopledger.engine import CallFailed, Ledger, Loop, stop
from loopledger.tools import report
from loopledger.tools.pages.summary import Curve, Sample

from .sample_runs import writing


class Notes(BaseModel):
    count: int = 0
    pages: dict[str, str] = {}


def test_a_long_run_keeps_its_ends_its_best_and_its_trouble_and_names_each_gap():
    loop = Loop("long", state=Notes, stop=[stop.max_iterations(3000)])

    def flaky():
        raise TimeoutError("a lone failure")

    @loop.phase
    def tick(state, ctx):
        if ctx.iteration == 900:
            with suppress(CallFailed):
                ctx.call(flaky)
        ctx.observe(score={1234: 50, 1777: -50}.get(ctx.iteration, ctx.random.random()))
        return {"count": ctx.iteration}

    with Ledger(":memory:") as ledger:
        run = ledger.run(loop)
        html = report(ledger, run.id)
    shown = [int(number.replace(",", "")) for number in re.findall(r"<b>Iteration ([\d,]+)</b>", html)]
    assert shown == [*range(1, 501), 900, 1234, *range(2500, 3001)]
    assert re.findall(r"Iterations ([\d,]+) to ([\d,]+) are left out", html) == [
        ("501", "899"),
        ("901", "1,233"),
        ("1,235", "2,499"),
    ]
    assert "a lone failure" in html and "Iteration 1,777: -50" in html and "Of 3,000 scores" in html
    assert f"loopledger log {run.id} --full --iteration 1235" in html
    curve = html.partition('id="score"')[2].partition("</section>")[0]
    links = re.findall(r'<a href="#(\w+)"[^>]*><circle', curve)
    assert len(links) == curve.count("<circle") > 700 and all(f'id="{link}"' in html for link in {*links})


def test_the_file_holds_each_of_hundreds_of_failures():
    failing = [*range(510, 1400, 3)]
    with Ledger(":memory:") as ledger:
        html = report(ledger, ledger.run(writing, {"fails_in": failing}, stop=[stop.max_iterations(1950)]).id)
    assert [n for n in failing if f"no draft for turn {n}<" not in html.partition('id="timeline"')[2]] == []


def test_bulky_text_that_swells_when_escaped_still_fits_in_five_megabytes():
    loop = Loop("bulky", state=Notes, stop=[stop.max_iterations(10)])

    def echo(text):
        return text

    @loop.phase
    def write(state, ctx):
        for number in range(22):
            ctx.call(echo, f"{number}" + "'" * 2000)
        return {"pages": {str(page): ("'" * 290 + f"{ctx.iteration}\n") * 30 for page in range(12)}}

    with Ledger(":memory:") as ledger:
        html = report(ledger, ledger.run(loop).id)
    assert len(html.encode()) < 5_000_000
    assert "characters left out" in html and "more changes are left out" in html and "--event" in html


@settings(max_examples=25)
@given(st.integers(1, 4000), st.randoms(use_true_random=True))
def test_a_curve_stays_short_and_keeps_its_extremes_and_its_end(length, chance):
    samples, curve = [Sample(chance.random(), seq, seq) for seq in range(length)], Curve()
    for sample in samples:
        curve.add(sample)
    kept = curve.samples()
    assert len(kept) <= 801 and {min(samples), max(samples), samples[-1]} <= set(kept)
    assert curve.thinned or kept == samples
