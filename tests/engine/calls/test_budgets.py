"""A budget that the user set is passed only if a reserve that the user declared was false."""

import asyncio
import time

import pytest
from pydantic import BaseModel

from loopledger.engine import BadInput, CallFailed, Loop, Spend, effect, stop
from loopledger.tools import report
from loopledger.tools.cli import main


class Out(BaseModel):
    n: int = 0


def gathering(terms, *rules):
    loop = Loop("gathering", state=Out, stop=[*rules, stop.max_iterations(1)])

    @loop.phase
    async def buy(state, ctx):
        await asyncio.gather(*(ctx.acall(terms, n) for n in range(20)), return_exceptions=True)

    return loop


@pytest.mark.parametrize(
    ("terms", "budget", "unit"),
    [
        ({"cost": lambda _: 3}, {"usd": 1}, "dollars"),
        ({"failed_cost": lambda _: 3}, {"usd": 1}, "dollars"),
        ({"reserve": lambda _: None}, {"usd": 1}, "dollars"),
        ({"reserve": Spend(tokens=5)}, {"usd": 1}, "dollars"),
        ({"cost": Spend(tokens=5)}, {"usd": 1, "tokens": 100}, "dollars"),
        ({"reserve": 0.01, "cost": lambda _: Spend(0.01, 500)}, {"tokens": 100}, "tokens"),
    ],
)
def test_a_call_whose_most_is_unknown_in_the_budgets_unit_is_refused_before_it_is_paid(ledger, terms, budget, unit):
    made = []
    with pytest.raises(BadInput, match=rf"most that list.append can cost in {unit} is not known.*reserve="):
        ledger.run(gathering(effect(made.append, **terms), stop.budget(**budget)))
    assert made == []
    assert ledger.run(gathering(effect(made.append, **terms))).reason == "max_iterations"


@pytest.mark.parametrize(
    "terms",
    [{}, {"reserve": 0}, {"cost": 0.01}, {"reserve": Spend(usd=0, tokens=1), "cost": lambda _: Spend(tokens=1)}],
)
def test_a_free_or_bounded_call_needs_nothing_more(ledger, terms):
    made = []
    ledger.run(gathering(effect(made.append, **terms), stop.budget(usd=1, tokens=100)))
    assert len(made) == 20


def test_a_cost_that_is_unknown_is_shown_as_unknown(ledger, tmp_path, capsys):
    def bill(n):
        if n < 3:
            raise ConnectionError
        return n

    run = ledger.run(gathering(effect(bill, cost=lambda _: 1)), id="a")
    assert (run.spent.usd, run.unknown_costs) == (17, 3)
    main(["show", "a", "--db", str(tmp_path / "runs.db")])
    assert "at least $17.00 (3 attempts of unknown cost)" in capsys.readouterr().out
    assert "3 attempts of unknown cost" in report(ledger, "a")


def test_a_wait_past_the_limit_is_not_slept_through(ledger):
    class Busy(Exception):
        retry_after = 365 * 86400

    def busy():
        raise Busy

    loop = Loop("busy", state=Out)

    @loop.phase
    def call(state, ctx):
        ctx.call(effect(busy, retries=3))

    with pytest.raises(CallFailed, match="the limit is 3600 s"):
        ledger.run(loop)


def cycling(*rules, back=()):
    loop = Loop("cycling", state=Out, stop=rules)

    @loop.phase
    def begin(state, ctx):
        pass

    @loop.phase(next=["poll", *back])
    def poll(state, ctx):
        time.sleep(0.005)

    return loop


def test_a_timeout_stops_a_phase_that_cycles(ledger):
    run = ledger.run(cycling(stop.timeout(0.05), stop.max_iterations(1), back=["begin"]))
    assert (run.reason, run.iterations) == ("timeout", 0)
    assert ledger.verify(run.id).ok


def test_stop_rules_that_can_never_be_reached_are_refused(ledger):
    with pytest.raises(BadInput, match=r"never reach its stop rule max_iterations.*from 'poll'"):
        ledger.run(cycling(stop.max_iterations(3)))
    assert ledger.list() == []
