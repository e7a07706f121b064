from contextlib import suppress

import pytest

from loopledger.engine import LedgerError
from loopledger.loops.spearpoint import Attempt, spearpoint_loop

RATES = {"poor": 2, "fair": 5, "best": 10}


def searching(is_down, raises=True, crashing=None):
    def attempt(candidate, task, seed):
        if is_down(candidate["model"]) or candidate["model"] == crashing:
            if raises:
                raise ConnectionError("503")
            return Attempt(passed=False, error="503")
        return Attempt(passed=task % 10 < RATES[candidate["model"]], seconds=1)

    settings = {"components": {"model": list(RATES)}, "start": {"model": "poor"}, "tasks": range(40), "trials": 1}
    return spearpoint_loop(attempt=attempt, max_iterations=6, **settings)


@pytest.mark.parametrize("raises", [True, False])
@pytest.mark.parametrize("length", [20, 40, 43])
def test_an_outage_while_the_best_is_measured_does_not_make_it_lose(ledger, raises, length):
    outage = {"begun": False, "left": length}

    def is_down(model):
        outage["begun"] |= model == "best"
        outage["left"] -= outage["begun"]
        return outage["begun"] and outage["left"] >= 0

    for _ in range(length):
        with suppress(LedgerError):
            run = ledger.run(searching(is_down, raises), {}, id="a")
    assert run.best.candidate == {"model": "best"}


def test_a_candidate_that_crashes_by_itself_still_loses(ledger):
    assert ledger.run(searching(lambda model: False, crashing="best"), {}).best.candidate == {"model": "fair"}
