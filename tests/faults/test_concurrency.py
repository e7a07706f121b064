"""A quick share of the simulation of concurrent phases. `python benchmarks/concurrency.py` runs the whole."""

import pytest

from loopledger.engine.calls import timers
from loopledger.engine.calls.runtime import Runtime

from .concurrency import cut_at_every_write, in_real_time
from .programs import FORMS


@pytest.mark.parametrize("form", range(len(FORMS)), ids=FORMS)
def test_a_concurrent_program_cut_at_every_write_ends_as_it_would_have(form):
    assert sum(cut_at_every_write(seed) for seed in range(form, 3 * len(FORMS), len(FORMS))) >= 3


@pytest.mark.parametrize("seed", range(6))
def test_children_and_calls_inside_calls_go_on_from_where_they_were_cut(seed):
    assert cut_at_every_write(seed, resumable=True, stride=2)


@pytest.mark.parametrize("seed", range(4))
def test_a_program_cut_on_the_real_clock_repeats_no_call_and_replays(seed):
    assert in_real_time(seed, stride=2)


@pytest.mark.parametrize(
    "fault", [(Runtime, "recorded_marks", lambda *_: []), (timers, "intercept", bool)], ids=["order", "timers"]
)
def test_the_simulation_catches_an_engine_that_forgets(monkeypatch, fault):
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError):
        for seed in range(40):
            cut_at_every_write(seed)
