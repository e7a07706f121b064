"""A run that version 1 left between a model's reply and the end of its Generate step."""

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, effect, stop
from loopledger.loops.grasp import STRATEGIES, Move, Strategy, grasp_loop, metrics

FIRST_TIERS = ["naked-single", "hidden-single", "pointing-pairs", "box-line-reduction", "naked-pairs", "naked-triples"]


class OldPuzzle(BaseModel):
    grid: str
    eliminated: list[int] = []
    automatic: bool = False
    postponed: list[str] = []
    tallies: dict[str, dict[str, int]] = {"pointing-pairs": {"attempts": 1}}
    counts: dict[str, int] = {"stalls": 0}


@pytest.mark.parametrize(
    ("puzzle", "tried_first", "postponed"),
    [("expert", FIRST_TIERS, []), ("medium", FIRST_TIERS[:2], FIRST_TIERS[2:])],
    ids=["a newly shipped strategy has a move", "a postponed strategy has a move"],
)
def test_the_reply_is_used_and_not_paid_for_again(sudoku, puzzle, tried_first, postponed):
    asked = []

    def suggest(grid):
        asked.append(grid)
        return [cell := grid.index("0"), int(sudoku.solution(grid)[cell])]

    def ask(board, ctx):
        yield Move.place(*ctx.call(effect(suggest, reserve=0.01), board.grid), "The model says so.")

    old = Loop("grasp", state=OldPuzzle, stop=[stop.max_iterations(100)])

    @old.phase
    def generate(state, ctx):
        list(ask(state, ctx))
        raise KeyboardInterrupt

    with Ledger(":memory:") as ledger:
        stall = ledger.run(grasp_loop(strategies=tried_first, stuck_threshold=1), {"grid": getattr(sudoku, puzzle)})
        start = {"grid": stall.state.grid, "eliminated": stall.state.eliminated, "postponed": postponed}
        with pytest.raises(KeyboardInterrupt):
            ledger.run(old, start, id="old")
        loop = grasp_loop(strategies=[*STRATEGIES[:-5], Strategy("model", ask), "guess"])
        run = ledger.resume(loop, "old", steps=5)
        assert (metrics(run).strategies["model"].moves, run.state.order) == (1, [])
        assert ledger.resume(loop, "old").reason == "solved" and ledger.verify("old").ok
    assert asked.count(stall.state.grid) == 1
