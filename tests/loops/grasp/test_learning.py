import importlib
import random
from pathlib import Path

import numpy as np
import pytest

from loopledger.engine import Ledger, Loop, stop
from loopledger.engine.chat import chat
from loopledger.loops.grasp import STRATEGIES, Move, Strategy, grasp_loop, metrics
from loopledger.loops.grasp.forecast import Forecast, unpacked
from loopledger.loops.grasp.guesses import guesses
from loopledger.loops.grasp.state import Mistake, Puzzle
from loopledger.loops.grasp.strategy_order import SHIPPED, ordered_groups

from ...chat_server import chat_server, completion

SINGLES = ["naked-single", "hidden-single"]


@pytest.fixture
def ledger():
    with Ledger(":memory:") as opened:
        yield opened


@pytest.fixture(scope="module")
def taught(sudoku):
    """A ledger whose bank `warm` has dreamt of 8 puzzles, and whose bank `undreamt` has only lived through 2."""
    dreaming, sleepless = grasp_loop(), grasp_loop()
    sleepless.dream = None
    with Ledger(":memory:") as ledger:
        for seed in range(8):
            ledger.run(
                dreaming,
                {"grid": sudoku.relabelled([sudoku.medium, sudoku.hard][seed % 2], seed)},
                bank="warm",
                id=f"lesson-{seed}",
            )
            if seed < 2:
                ledger.run(sleepless, {"grid": sudoku.relabelled(sudoku.hard, seed)}, bank="undreamt")
        yield ledger


def forecasts(ledger, bank="default"):
    return ledger.bank(bank).recall("forecasts", 1, kind="lesson")[0]


def test_lessons_save_fruitless_attempts_on_an_unseen_puzzle_and_experiences_alone_do_not(taught, sudoku):
    loop = grasp_loop()
    warm, undreamt, empty = (taught.run(loop, {"grid": sudoku.expert}, bank=b) for b in ("warm", "undreamt", "new"))
    assert warm.state.grid == empty.state.grid == sudoku.solution(sudoku.expert)
    assert 1.5 * metrics(warm).misses < metrics(undreamt).misses == metrics(empty).misses
    assert taught.replay(loop, warm.id).ok and taught.replay(loop, "lesson-5").ok


def test_the_forecasts_are_small_learnt_from_failures_too_and_survive_a_rebuild(taught):
    lesson = forecasts(taught, "warm")
    assert len(lesson.data["forecasts"]) < 4000
    assert "naked-single found a move in" in lesson.data["description"]
    cited = [attempt for m in taught.bank("warm").evidence(lesson) for attempt in m.data.get("attempts", {}).values()]
    assert {found for found, *_ in cited} == {True, False}
    taught.rebuild()
    assert forecasts(taught, "warm") == lesson


def test_a_warm_banks_guesses_hold_more_often(taught, sudoku):
    held = {"": 0, forecasts(taught, "warm").data["forecasts"]: 0}
    for seed in range(100, 130):
        grid, solution = sudoku.generated(seed, givens=30)
        for known in held:
            [guess] = guesses(Puzzle(grid=grid, forecasts=known), 1, 1, 20)
            held[known] += solution[guess.cells[0]] == str(guess.digits[0])
    cold, warm = held.values()
    assert warm > 1.2 * cold


def test_a_forecast_taught_in_small_lots_finds_the_rule():
    chance, forecast = random.Random(0), Forecast.blank(2)
    for _ in range(60):
        rows = np.array([[chance.gauss(0, 1), chance.gauss(0, 1)] for _ in range(10)])
        forecast = forecast.taught(rows, [chance.random() < 1 / (1 + np.exp(1 - 2 * row[0])) for row in rows])
    assert forecast.weights == pytest.approx([-1, 2, 0], abs=0.4)
    assert forecast.examples == 600


def test_a_run_that_began_long_ago_does_not_undo_what_was_learnt_since(ledger, sudoku):
    loop = grasp_loop()
    ledger.run(loop, {"grid": sudoku.easy}, id="slow", steps=1)
    for _ in range(3):
        ledger.run(loop, {"grid": sudoku.easy})
    best = forecasts(ledger).data["forecasts"]
    ledger.resume(loop, "slow")
    assert ledger.run(loop, {"grid": sudoku.easy}, steps=1).state.forecasts == best


def test_the_latest_forecasts_are_found_among_hundreds_and_among_other_loops_lessons(ledger, sudoku):
    nearly = {"grid": "0" + sudoku.solution(sudoku.easy)[1:]}
    loop, other = grasp_loop(), Loop("weather", state=Puzzle, stop=[stop.max_iterations(1)])

    @other.phase
    def note(state, ctx):
        for number in range(150):
            ctx.remember("Forecasts are guesses.", kind="lesson", title=f"day {number}", importance=1)

    for _ in range(110):
        ledger.run(loop, nearly, bank="shared")
    ledger.run(other, nearly, bank="shared")
    assert unpacked(ledger.run(loop, nearly, bank="shared").state.forecasts)["naked-single"].examples == 110


def test_an_unlikely_strategy_waits_but_not_for_an_unproven_one_of_a_higher_tier():
    hunch = Strategy("hunch", len, tier=5)
    strategies = [*(SHIPPED[name] for name in [*SINGLES, "x-wing", "swordfish", "xy-wing"]), hunch]
    groups = ordered_groups(strategies, {"naked-single": 0.01, "x-wing": 0.2, "swordfish": 0.9})
    assert [[strategy.name for strategy in group] for group in groups] == [
        ["hidden-single"],
        ["swordfish", "xy-wing"],
        ["x-wing"],
        ["naked-single"],
        ["hunch"],
    ]


def test_a_users_strategy_replaces_the_shipped_one_of_its_name_and_has_a_record_of_its_own(ledger, sudoku):
    own = Strategy("hidden-pairs", lambda board, ctx: [], tier=2, sound=True)
    run = ledger.run(grasp_loop(strategies=[*STRATEGIES, own]), {"grid": sudoku.medium})
    tally = metrics(run).strategies["hidden-pairs"]
    assert (run.reason, tally.moves, tally.misses) == ("solved", 0, tally.attempts)
    assert {"your hidden-pairs"} == {
        name for name in unpacked(forecasts(ledger).data["forecasts"]) if "n-pairs" in name
    }


def test_a_dead_end_draws_the_next_guess_to_where_it_was_met():
    state = Puzzle(grid="0" * 81)
    mistake = Mistake(
        strategy="guess", cause="r9c9=1 leads to a dead end (box 9 has no place left for 2)", dead_end=True
    )
    assert guesses(state, 1, 1, 20)[0].cells == [0]
    assert guesses(state.model_copy(update={"mistakes": [mistake]}), 1, 1, 20)[0].cells == [80]


def test_reflexion_shortens_the_proof_that_there_is_no_solution(ledger, sudoku, monkeypatch):
    loop = grasp_loop(strategies=[*SINGLES, "guess"], max_iterations=60)
    run = ledger.run(loop, {"grid": sudoku.impossible}, bank="one")
    monkeypatch.setattr("loopledger.loops.grasp.guesses.blame", lambda mistakes: [0] * 81)
    assert run.reason == "unsolvable"
    assert ledger.run(loop, {"grid": sudoku.impossible}, bank="other").iterations > 1.5 * run.iterations


@pytest.mark.parametrize(("threshold", "replies"), [(10, 3), (3, 2), (2, 1)])
def test_a_strategy_whose_replies_stay_illegal_is_barred_in_time_for_the_others(ledger, sudoku, threshold, replies):
    told = []

    def wrong(board, ctx):
        told.append(board.feedback)
        return [Move.place(1, len(told), "Surely.")]

    loop = grasp_loop(strategies=[Strategy("wrong", wrong, tier=0), *SINGLES], stuck_threshold=threshold)
    run = ledger.run(loop, {"grid": sudoku.easy}, steps=5 * (replies + 1))
    assert (len(told), run.status) == (replies, "paused") and metrics(run).filled > 0
    assert [text.count("was rejected: r1c2 already holds 3.") for text in told] == list(range(replies))


def test_the_example_tells_a_model_why_its_move_failed_and_what_earlier_puzzles_taught(ledger, sudoku, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    solution = sudoku.solution(sudoku.medium)

    def model(request):
        prompt = request["messages"][-1]["content"]
        if "r1c5=2 was rejected: r1c5 already holds 1." not in prompt:
            return completion("It looks free, so R1C5 = 2.")
        cell = "".join(line[4:] for line in prompt.splitlines()[1:10]).replace(" ", "").index("0")
        return completion(f"Not r1c5=2 then, but r{cell // 9 + 1}c{cell % 9 + 1}={solution[cell]}")

    with chat_server(answer=model) as server:
        loop = importlib.import_module("grasp_with_model").advised_loop(
            chat("m", base_url=server.url, price=(1, 1), max_tokens=50)
        )
        first = ledger.run(loop, {"grid": sudoku.medium})
        asked = len(server.requests)
        ledger.run(loop, {"grid": sudoku.medium})
    tally = metrics(first).strategies["model"]
    assert (first.state.grid, tally.rejected, tally.moves, metrics(first).tokens) == (
        solution,
        1,
        asked - 1,
        120 * asked,
    )
    assert "guess" not in metrics(first).strategies
    assert "Lessons from other puzzles:" not in str(server.requests[0])
    assert "- model failed." in server.requests[asked]["messages"][-1]["content"]
    assert ledger.replay(loop, first.id).ok
