import pytest

from loopledger.engine import Ledger, LedgerError, Spend, effect
from loopledger.events.errors import BadInput
from loopledger.loops.grasp import STRATEGIES, Board, Move, Strategy, grasp_loop, metrics, read_puzzles
from loopledger.loops.grasp.board import clash
from loopledger.loops.grasp.build import rebuild

SINGLES = ["naked-single", "hidden-single"]


@pytest.fixture
def ledger():
    with Ledger(":memory:") as opened:
        yield opened


def solve(ledger, grid, id=None, **settings):
    return ledger.run(grasp_loop(**settings), {"grid": grid}, id=id)


def memories(ledger, run, key):
    """The run's moves or insights, as the bank has them."""
    return [memory for memory in ledger.bank().trajectory(run.id) if key in (memory.data or {})]


def test_an_easy_puzzle_is_solved_in_few_iterations_with_valid_moves_and_five_insights(ledger, sudoku):
    for seed in range(3):
        grid, solution = sudoku.generated(seed, givens=40)
        run = solve(ledger, grid)
        figures = metrics(run)
        assert (run.reason, run.state.grid, run.state.givens) == ("solved", solution, grid)
        assert run.iterations < 20
        assert figures.insights == len(memories(ledger, run, "insight")) >= 5
        assert (figures.moves, figures.filled, figures.rejected, figures.tokens) == (41, 41, 0, 0)
        start = Board.of(grid)
        assert figures.eliminated == sum(len(start.candidates(cell)) - 1 for cell in start.empty) > 0
        assert [move.data["outcome"] for move in memories(ledger, run, "move")] == ["progress"] * 40 + ["success"]


def test_a_medium_puzzle_shifts_strategy_and_recommends_some(ledger, sudoku):
    run = solve(ledger, sudoku.medium)
    insights = [memory.data for memory in memories(ledger, run, "insight")]
    assert (run.reason, run.state.grid) == ("solved", sudoku.solution(sudoku.medium))
    assert {"hidden-single", "pointing-pairs", "naked-pairs"} <= {n for n, t in run.state.tallies.items() if t.moves}
    assert ["naked-pairs"] in [insight["recommends"] for insight in insights if insight["insight"] == "shift"]
    assert metrics(run).patterns > 0


def test_a_hard_puzzle_is_found_stuck_then_guessed_and_backtracked(ledger, sudoku):
    run = solve(ledger, sudoku.hardest, paths=1)
    stuck = [memory.data for memory in memories(ledger, run, "insight") if memory.data["insight"] == "stuck"]
    moves = memories(ledger, run, "move")
    assert (run.reason, run.state.grid) == ("solved", sudoku.solution(sudoku.hardest))
    assert stuck[0]["recommends"] == ["guess", "backtrack"]
    assert {move.data["move"] for move in moves} == {"place", "eliminate", "guess", "backtrack"}
    rejected = next(at for at, move in enumerate(moves) if move.data["outcome"] == "failure")
    assert "Rejected: " in moves[rejected].text
    assert moves[rejected + 1].data["move"] == "backtrack"
    assert ledger.verify(run.id).ok
    assert ledger.replay(rebuild(run.config), run.id).ok


def test_every_insight_is_confident_and_cites_earlier_moves(ledger, sudoku):
    run = solve(ledger, sudoku.hard)
    moves = {move.number for move in memories(ledger, run, "move")}
    for insight in memories(ledger, run, "insight"):
        assert insight.data["confidence"] > 0.6
        assert insight.evidence and set(insight.evidence) <= moves and max(insight.evidence) < insight.number


def test_clashing_givens_are_unsolvable_and_named(ledger):
    run = solve(ledger, "7" + "." * 17 + "7" + "." * 62)
    assert (run.reason, run.iterations) == ("unsolvable", 1)
    assert run.state.contradiction == "r1c1 and r3c1 both hold 7 in column 1"


@pytest.mark.parametrize(("change", "reason"), [(str, "solved"), (lambda grid: grid[1] + grid[1:], "unsolvable")])
def test_a_full_grid_is_judged_as_it_stands(ledger, sudoku, change, reason):
    assert solve(ledger, change(sudoku.solution(sudoku.easy))).reason == reason


def test_a_puzzle_is_unsolvable_only_once_the_search_is_exhausted(ledger, sudoku):
    wrong = "5" + sudoku.hard[1:]
    assert not clash(wrong) and sudoku.solution(sudoku.hard)[0] != "5"
    run = solve(ledger, wrong, strategies=[*SINGLES, "guess"], max_iterations=1000, paths=1)
    assert (run.reason, run.state.decisions) == ("unsolvable", [])
    assert metrics(run).backtracks == run.state.tallies["guess"].moves + run.state.tallies["guess"].rejected > 0


def test_without_guessing_a_run_ends_stuck_and_does_not_repeat_a_failed_search(ledger, sudoku):
    run = solve(ledger, sudoku.medium, strategies=SINGLES, stuck_threshold=4)
    assert (run.reason, run.state.idle) == ("stuck", 4)
    assert run.state.tallies["naked-single"].attempts == run.iterations - 3
    assert "Left to try: pointing-pairs" in run.state.insights[-1]


def test_the_limits_end_a_run_with_the_proven_part_of_the_solution(ledger, sudoku):
    assert solve(ledger, sudoku.hard, timeout=1e-6).reason == "timeout"
    run = solve(ledger, sudoku.hardest, strategies=[*SINGLES, "guess"], max_iterations=12, paths=1)
    assert (run.reason, run.iterations) == ("max-iterations", 12)
    assert run.state.decisions
    assert all(a in ("0", b) for a, b in zip(run.best.state.grid, sudoku.solution(sudoku.hardest), strict=True))


def test_a_paused_run_has_metrics_and_resumes_to_the_same_end(ledger, sudoku):
    whole = ledger.run(grasp_loop(), {"grid": sudoku.medium}, bank="one")
    ledger.run(grasp_loop(), {"grid": sudoku.medium}, id="paused", bank="other", steps=10)
    figures = metrics(ledger.get("paused"))
    assert (figures.iterations, figures.strategies["naked-single"].attempts) == (2, 2)
    assert 0 < figures.filled == figures.moves < 50
    assert ledger.resume(grasp_loop(), "paused").state == whole.state


@pytest.mark.parametrize(("interval", "window"), [(1, 1), (1000, 3)])
def test_the_reflection_interval_and_the_window_are_kept(ledger, sudoku, interval, window):
    run = solve(ledger, sudoku.easy, reflection_interval=interval, history_window=window)
    assert run.reason == "solved" and window <= len(run.state.recent) <= 2 * window
    assert run.state.counts.reflections == (run.iterations if interval == 1 else 1)


def test_a_run_is_dreamed_into_lessons_that_a_rebuilt_bank_still_has(ledger, sudoku):
    solve(ledger, sudoku.hardest, paths=1)
    bank = ledger.bank()
    before = bank.list(), bank.success_rates()
    [lesson] = [lesson for lesson in bank.list(kind="lesson") if lesson.title == "guess failed"]
    assert {memory.data["move"] for memory in bank.evidence(lesson)} == {"backtrack"}
    ledger.rebuild()
    assert (bank.list(), bank.success_rates()) == before


def test_a_models_moves_are_reviewed_paid_for_and_backtracked_when_wrong(ledger, sudoku):
    solution = sudoku.solution(sudoku.medium)

    def model(cell: int, digits: list[int]) -> int:
        return next(digit for digit in digits if str(digit) != solution[cell])

    def ask(board, ctx):
        cell = min(board.empty, key=lambda cell: len(board.candidates(cell)))
        digit = ctx.call(effect(model, cost=lambda _: Spend(tokens=7)), cell, list(board.candidates(cell)))
        yield Move.place(99, digit, "Off the board.")
        yield Move.place(cell, digit, "The model says so.", confidence=0.6)

    loop = grasp_loop(strategies=[*SINGLES, Strategy("model", ask), "guess"], max_iterations=500)
    run = ledger.run(loop, {"grid": sudoku.medium})
    figures = metrics(run)
    assert (run.reason, run.state.grid) == ("solved", solution)
    assert figures.tokens == 7 * figures.strategies["model"].attempts > 0
    assert figures.backtracks > 0
    assert any("Rejected: there is no cell 99" in move.text for move in memories(ledger, run, "move"))
    assert ledger.replay(loop, run.id).ok


def test_a_strategy_that_repeats_a_rejected_move_is_barred_until_the_position_changes(ledger, sudoku):
    stubborn = Strategy("stubborn", lambda board, ctx: [Move.place(1, 1, "Surely.")], tier=0)
    run = solve(ledger, sudoku.easy, strategies=[stubborn, *STRATEGIES], stuck_threshold=2)
    assert run.reason == "solved"
    assert run.state.tallies["stubborn"].rejected > 0


def test_a_strategy_that_gives_no_move_is_named(ledger, sudoku):
    with pytest.raises(LedgerError, match=r"'odd' gave \(1, 2\)"):
        solve(ledger, sudoku.easy, strategies=[Strategy("odd", lambda board, ctx: [(1, 2)])])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategies": ["xwing"]}, "Did you mean x-wing?"),
        ({"strategies": []}, "at least one"),
        ({"strategies": ["guess", "guess"]}, "listed twice"),
        ({"strategies": [len]}, "Wrap a function"),
        ({"strategies": [Strategy("guess", len)]}, "a name of its own"),
        ({"paths": 0}, "paths must be"),
        ({"strategies": [Strategy("mine", len, on_paths=True)]}, "needs sound=True"),
        ({"strategies": [Strategy("mine", len)] * 2}, "listed twice"),
        ({"history_window": 0}, "history_window must be"),
        ({"timeout": float("nan")}, "timeout must be"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(BadInput, match=message):
        grasp_loop(**settings)


def test_a_bad_grid_starts_no_run(ledger):
    with pytest.raises(BadInput, match="found 80 cells"):
        solve(ledger, "0" * 80)
    assert not ledger.list()


def test_a_player_takes_hints_overrides_them_and_hands_over(ledger, sudoku):
    loop, solution = grasp_loop(interactive=True), sudoku.solution(sudoku.medium)

    def answer(text):
        ledger.answer("game", text)
        return ledger.resume(loop, "game")

    run = ledger.run(loop, {"grid": sudoku.medium}, id="game")
    assert run.status == "waiting"
    assert "1  . . . | . 1 . | . 4 8" in run.question.text
    assert "is the only" in run.question.text
    run = answer("ok")
    assert run.state.grid.count("0") == sudoku.medium.count("0") - 1
    assert answer("what?").question.text.startswith("'what?' is not a move.")
    assert answer("R1C1 = 8").question.text.startswith("Rejected r1c1=8: row 1 already has 8, at r1c9.")
    wrong = next(digit for digit in run.state.board().candidates(27) if str(digit) != solution[27])
    assert answer(f"4 1 {wrong}").state.grid[27] == str(wrong)
    run = answer("auto")
    assert (run.reason, run.state.grid) == ("solved", solution)
    assert ledger.bank().success_rates()["player"] == (2, 0)
    assert ledger.replay(loop, "game").ok


@pytest.mark.parametrize(("grade", "most"), [("easy", 19), ("medium", 29), ("hard", 100), ("diabolical", 100)])
def test_a_share_of_the_public_puzzles_solve_verify_and_replay(ledger, public_data, grade, most):
    loop = grasp_loop()
    for line in (public_data / "puzzles" / f"exchange-{grade}.txt").read_text().splitlines()[::50]:
        run = ledger.run(loop, {"grid": read_puzzles(line)[0]})
        assert (run.reason, run.state.grid) == ("solved", line.split()[1])
        assert run.iterations <= most
        assert ledger.verify(run.id).ok
        assert ledger.replay(loop, run.id).ok
