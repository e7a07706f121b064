"""GRASP on the public puzzles: python benchmarks/grasp.py [grades] [soundness] [transfer] [cost]

Times are CPU time, compared within one run, so that a busy machine does not bend them.
"""

import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from typing import Any

from loopledger.engine import Ledger, Run
from loopledger.loops.grasp import Board, Move, grasp_loop, metrics, read_puzzles
from loopledger.loops.grasp.board import clash
from loopledger.loops.grasp.strategy_order import SHIPPED

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "puzzles"
GRADES = ["exchange-easy", "exchange-medium", "exchange-hard", "exchange-diabolical"]


def puzzles(name: str) -> list[str]:
    return read_puzzles(FOLDER / f"{name}.txt")


def solutions() -> dict[str, str]:
    lines = [line for path in sorted(FOLDER.glob("*.txt")) for line in path.read_text().splitlines()]
    return {read_puzzles(line)[0]: line[-81:] for line in lines if len(line) > 162}


def timed(ledger: Ledger, grid: str, bank: str = "default") -> tuple[Run[Any], float]:
    loop, start = grasp_loop(), time.process_time()
    return ledger.run(loop, {"grid": grid}, bank=bank), time.process_time() - start


def grades() -> None:
    """Each file in a new ledger at the defaults: every answer checked, every run verified and replayed."""
    known = solutions()
    for name in [*GRADES, "norvig-easy50", "norvig-top95", "norvig-hardest", "tdoku-solution-counts"]:
        loop = grasp_loop(max_iterations=5000) if name.startswith("tdoku") else grasp_loop()
        ends, iterations = Counter[str](), list[int]()
        with Ledger(":memory:") as ledger:
            for grid in puzzles(name):
                run = ledger.run(loop, {"grid": grid})
                if run.reason == "solved":
                    found = run.state.grid
                    assert not clash(found) and "0" not in found and found == known.get(grid, found), grid
                    assert all(given in ("0", digit) for given, digit in zip(grid, found, strict=True)), grid
                assert ledger.verify(run.id).ok and ledger.replay(loop, run.id).ok, grid
                ends[str(run.reason)] += 1
                iterations.append(run.iterations)
        print(f"{name}: {dict(ends)}, iterations mean {mean(iterations):.1f}, most {max(iterations)}", flush=True)


def soundness() -> None:
    """Every strategy is run on every position on the way to each known solution, not only when its turn comes."""
    checked = Counter[str]()
    no_context: Any = None
    for grid, solution in solutions().items():
        board = Board.of(grid)
        while board.empty:
            found = {name: list(strategy.find(board, no_context)) for name, strategy in SHIPPED.items()}
            for name, moves in found.items():
                checked[name] += len(moves)
                for move in moves:
                    assert all((solution[cell] == str(digit)) == move.places for cell, digit in move.pairs), (
                        grid,
                        move,
                    )
            true_digit = Move.place(board.empty[0], int(solution[board.empty[0]]), "")
            for move in next(filter(None, found.values()), [true_digit]):
                board = board.with_digit(*move.pairs[0]) if move.places else board.without(move.pairs)
    print(f"{len(solutions())} puzzles, {checked.total()} moves, none wrong: {dict(checked)}")


def transfer() -> None:
    """A bank warmed on 25 puzzles of each grade, against an empty one, on 50 unseen puzzles of each."""
    with Ledger(":memory:") as ledger:
        for lesson in zip(*(puzzles(name)[:25] for name in GRADES), strict=True):
            for grid in lesson:
                timed(ledger, grid, "warm")
        totals = {name: Counter[str]() for name in [*GRADES, "all"]}
        for number, unseen in enumerate(zip(*(puzzles(name)[-50:] for name in GRADES), strict=True)):
            for name, grid in zip(GRADES, unseen, strict=True):
                for side, bank in [("empty", f"{name}-{number}"), ("warm", "warm")][:: 1 if number % 2 else -1]:
                    run, seconds = timed(ledger, grid, bank)
                    for total in (totals[name], totals["all"]):
                        total.update({f"{side} misses": metrics(run).misses, f"{side} time": round(1e6 * seconds)})
    for name, total in totals.items():
        empty, warm = total["empty misses"], total["warm misses"]
        ratio = total["warm time"] / total["empty time"]
        print(f"{name}: attempts that found nothing {empty} -> {warm} ({warm / empty - 1:+.0%}), time × {ratio:.2f}")


def cost() -> None:
    """Working memory, the share of time spent reflecting, and how the cost of a puzzle grows with the ledger."""
    with tempfile.TemporaryDirectory() as folder, Ledger(Path(folder, "full.db")) as full:
        grids = puzzles("exchange-medium")
        shares = Counter[str]()
        clock = [time.process_time_ns()]

        def step(run: Run[Any]) -> None:
            # `run.phase` is the phase to come, so "persist" marks the end of a Synthesize step and its commit.
            shares["reflection" if run.phase == "persist" else "rest"] += time.process_time_ns() - clock[0]
            clock[0] = time.process_time_ns()

        for grid in grids[:-1]:
            full.run(grasp_loop(), {"grid": grid}, on_step=step)
        print(f"reflection: {shares['reflection'] / shares.total():.1%} of the time")

        first, last = list[float](), list[float]()
        for number, grid in enumerate(puzzles("exchange-easy")[:10] + puzzles("exchange-hard")[:10]):
            with Ledger(Path(folder, f"{number}.db")) as new:
                first.append(timed(new, grid)[1])
            last.append(timed(full, grid)[1])
        ratio = median(after / before for before, after in zip(first, last, strict=True))
        print(f"a puzzle: {1000 * mean(first):.0f} ms in a new ledger, × {ratio:.2f} in one that holds 249")
        full.backup(Path(folder, "copy.db"))
        print(f"on disk: {Path(folder, 'copy.db').stat().st_size / (249 + len(last)) / 1000:.0f} kB a puzzle")

        long_search = grasp_loop(strategies=["naked-single", "hidden-single", "guess"], max_iterations=1000)
        tracemalloc.start()
        run = full.run(long_search, {"grid": puzzles("tdoku-solution-counts")[20]})
        print(f"working memory: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB over {run.iterations} iterations")
        tracemalloc.stop()


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {part.__name__: part for part in (grades, soundness, transfer, cost)}
    if not FOLDER.is_dir() or not set(sys.argv[1:]) <= set(parts):
        sys.exit(f"{__doc__}\nIt reads the puzzles in {FOLDER}.")
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
