import re
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from loopledger.engine import CallFailed, Ledger, Loop, stop
from loopledger.tools import report
from loopledger.tools.pages.render import run_page
from loopledger.tools.pages.summary import Curve, Sample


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
        later, _ = run_page(ledger, run.id, start=1500, live="")
    shown = [int(number.replace(",", "")) for number in re.findall(r"<b>Iteration ([\d,]+)</b>", html)]
    assert shown == [*range(1, 500), 900, 1234, *range(2502, 3001)]
    assert re.findall(r"Events ([\d,]+) to ([\d,]+) are left out", html) == [
        ("501", "900"),
        ("903", "1,235"),
        ("1,237", "2,503"),
    ]
    assert f"{400 + 333 + 1267:,} of 3,003 events are left out" in html
    assert "a lone failure" in html and "Iteration 1,777: -50" in html and "Of 3,000 scores" in html
    assert 'id="from1500"' in later and "Events 2 to" in later


def test_bulky_text_that_swells_when_escaped_still_fits_in_five_megabytes():
    loop = Loop("bulky", state=Notes, stop=[stop.max_iterations(30)])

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
    assert "2 more calls left out" in html and "more changes are left out" in html and "are left out of the" in html


@settings(max_examples=25)
@given(st.integers(1, 4000), st.randoms(use_true_random=True))
def test_a_curve_stays_short_and_keeps_its_extremes_and_its_end(length, chance):
    samples, curve = [Sample(chance.random(), seq, seq) for seq in range(length)], Curve()
    for sample in samples:
        curve.add(sample)
    kept = curve.samples()
    assert len(kept) <= 801 and {min(samples), max(samples), samples[-1]} <= set(kept)
    assert curve.thinned or kept == samples
