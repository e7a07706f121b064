"""A quick share of the simulation. `python benchmarks/crashes.py` runs the whole."""

import re
from pathlib import Path

import pytest

from loopledger.engine import Loop, effect, idempotency_key
from loopledger.events.errors import StorageFailed
from loopledger.projections.open_step import CallRecord, OpenStep

from .scenarios import MOVES, SHIPPED, Walk, generated, long_grasp
from .simulation import crash_at_every_write, kill_at_random, raise_at_every_write


@pytest.mark.parametrize(("name", "stride"), [("grasp", 3), ("refine", 3), ("spearpoint", 5), ("improve", 7)])
def test_a_shipped_loop_crashed_at_a_write_ends_as_if_it_had_not(tmp_path, name, stride):
    assert crash_at_every_write(SHIPPED[name], 1, tmp_path, stride) >= 3


def test_grasp_crashed_in_the_middle_of_a_harder_puzzle_ends_as_if_it_had_not(tmp_path):
    assert crash_at_every_write(long_grasp, 1, tmp_path, stride=13) >= 4


@pytest.mark.parametrize("seed", range(len(MOVES)), ids=sorted(MOVES))
def test_a_generated_loop_crashed_at_a_write_ends_as_if_it_had_not(tmp_path, seed):
    assert crash_at_every_write(generated, seed, tmp_path, stride=7) >= 3


@pytest.mark.parametrize("make", [generated, SHIPPED["grasp"], SHIPPED["refine"]])
def test_a_run_killed_again_and_again_ends_as_if_it_had_not(tmp_path, make):
    assert kill_at_random(make, 0, tmp_path, most=6) >= 1


@pytest.mark.parametrize("error", [StorageFailed, KeyboardInterrupt])
def test_a_run_goes_on_in_the_same_process_after_an_error_at_a_write(tmp_path, error):
    assert raise_at_every_write(generated, sorted(MOVES).index("once"), tmp_path / "world", error, stride=3) >= 4


def test_a_fork_of_a_crashed_run_asks_about_the_key_under_which_the_call_was_really_made(ledger):
    loop, keys = Loop("send", state=Walk), []

    def send():
        keys.append(idempotency_key())
        raise SystemExit

    @loop.phase
    def notify(state, ctx):
        ctx.call(effect(send, at_most_once=True))

    with pytest.raises(SystemExit):
        ledger.run(loop, id="parent")
    ledger.fork("parent", "fork")
    assert keys[0] in ledger.resume(loop, "fork").question.text
    ledger.answer("fork", {"happened": False})
    with pytest.raises(SystemExit):
        ledger.resume(loop, "fork")
    assert keys[1] != keys[0] and keys[1] in ledger.resume(loop, "fork").question.text


def test_each_test_that_the_guarantees_cite_exists():
    docs = Path(__file__).parents[2] / "docs"
    cited = re.findall(r"\[([a-z0-9][^]`]*)\]\((\.\./tests/[^)]+)\)", (docs / "guarantees.md").read_text())
    assert len(cited) > 50
    missing = [
        words
        for words, file in cited
        if "_".join(words.replace("'", "").split()) not in (docs / file).read_text().lower()
    ]
    assert missing == []


def forgetting_calls(self, event, apply=OpenStep.apply):
    apply(self, event)
    if event.kind == "resumed":
        self.calls.clear()


@pytest.mark.parametrize(
    ("move", "fault", "caught"),
    [
        ("paid", (OpenStep, "apply", forgetting_calls), "a finished call was made again"),
        ("once", (CallRecord, "in_doubt", False), "at_most_once call was made twice"),
    ],
)
def test_the_simulation_catches_an_engine_that_repeats_calls(tmp_path, monkeypatch, move, fault, caught):
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match=caught):
        crash_at_every_write(generated, sorted(MOVES).index(move), tmp_path)
