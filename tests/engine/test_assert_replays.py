import os

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, assert_replays, stop
from loopledger.events.errors import BadInput


class Sum(BaseModel):
    total: int = 0


def adder(name="adder", cap=100, calls=None):
    loop = Loop(name, state=Sum, stop=[stop.max_iterations(3)])

    def fetch(number):
        calls.append(number)  # fails in a replay, which is given no list
        return number

    @loop.phase
    def add(state, ctx):
        return {"total": min(cap, state.total + ctx.call(fetch, ctx.iteration))}

    return loop


@pytest.fixture
def recorded(tmp_path):
    path = tmp_path / "recorded.db"
    with Ledger(path) as ledger:
        for run_id, total in (("low", 0), ("high", 50), ("higher", 60)):
            ledger.run(adder(calls=[]), {"total": total}, id=run_id)
        ledger.run(adder("another", cap=1, calls=[]))
    return path


def test_unchanged_code_passes_without_a_call_or_a_write(recorded):
    before = recorded.read_bytes(), sorted(os.listdir(recorded.parent))
    assert_replays(adder(), recorded)
    assert (recorded.read_bytes(), sorted(os.listdir(recorded.parent))) == before


def test_a_change_fails_with_each_run_that_it_breaks(recorded):
    with pytest.raises(AssertionError) as failure:
        assert_replays(adder(cap=52), recorded)
    assert str(failure.value).splitlines() == [
        "Run 'higher': In iteration 1, phase 'add' differs at state.total: recorded 61, replayed 52.",
        "Run 'high': In iteration 2, phase 'add' differs at state.total: recorded 53, replayed 52.",
    ]


def test_it_does_not_pass_for_want_of_anything_to_replay(recorded, tmp_path):
    with pytest.raises(AssertionError, match="no run of the loop 'renamed'"):
        assert_replays(adder("renamed"), recorded)
    with pytest.raises(BadInput, match="no ledger"):
        assert_replays(adder(), tmp_path / "missing.db")
    assert not (tmp_path / "missing.db").exists()
