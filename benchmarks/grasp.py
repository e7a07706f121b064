"""GRASP on public puzzles: python benchmarks/grasp.py FOLDER [PART...]

docs/grasp.md says which files the folder holds, and where to get them. The parts are grades, soundness, transfer,
paths, guessing, reflexion, feedback and cost; by default all. The part `against=PYTHON` compares the top 95 with the
loopledger that another interpreter has.

Times are CPU time, compared within one run, so that a busy machine does not bend them.
"""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest.mock import patch

from loopledger.engine import Ledger, Loop, Run
from loopledger.loops.grasp import STRATEGIES, Board, Move, Strategy, grasp_loop, metrics, read_puzzles
from loopledger.loops.grasp.board import clash
from loopledger.loops.grasp.strategy_order import SHIPPED

FOLDER = Path(sys.argv[1] if sys.argv[1:] else "")
GRADES = ["exchange-easy", "exchange-medium", "exchange-hard", "exchange-diabolical"]
SINGLES = ["naked-single", "hidden-single"]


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
        loop = grasp_loop(max_iterations=1000) if name.startswith("tdoku") else grasp_loop()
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


def warm(ledger: Ledger, bank: str, loop: Loop[Any]) -> None:
    for lesson in zip(*(puzzles(name)[:25] for name in GRADES), strict=True):
        for grid in lesson:
            ledger.run(loop, {"grid": grid}, bank=bank)


def blind() -> ExitStack:
    """Every position looks the same, so a forecast can only be a strategy's success rate."""
    stack = ExitStack()
    stack.enter_context(patch("loopledger.loops.grasp.search.describe", lambda *_, **__: {"nothing": 0.0}))
    stack.enter_context(patch("loopledger.loops.grasp.search.since_last_attempt", lambda *_: [0.0, 0.0]))
    return stack


def transfer() -> None:
    """Banks warmed on 25 puzzles of each grade, against an empty one, on 50 unseen puzzles of each."""
    loops = {side: grasp_loop() for side in ("empty", "warm", "no lessons", "no position")}
    loops["no lessons"].dream = None
    totals = {(name, side): Counter[str]() for name in GRADES for side in loops}
    with Ledger(":memory:") as ledger:
        for side in list(loops)[1:]:
            with blind() if side == "no position" else nullcontext():
                warm(ledger, side, loops[side])
        for number, unseen in enumerate(zip(*(puzzles(name)[-50:] for name in GRADES), strict=True)):
            for name, grid in zip(GRADES, unseen, strict=True):
                for side, loop in list(loops.items())[:: 1 if number % 2 else -1]:
                    with blind() if side == "no position" else nullcontext():
                        start = time.process_time_ns()
                        run = ledger.run(loop, {"grid": grid}, bank=f"{name}-{number}" if side == "empty" else side)
                        totals[name, side]["time"] += time.process_time_ns() - start
                    beyond = sum(t.misses for n, t in metrics(run).strategies.items() if n not in SINGLES)
                    totals[name, side].update(misses=metrics(run).misses, beyond=beyond, iterations=run.iterations)
    for (name, side), total in totals.items():
        print(
            f"{name}, {side}: {total['misses']} attempts found nothing ({total['beyond']} beyond the singles), "
            f"{total['iterations']} iterations, time × {total['time'] / totals[name, 'empty']['time']:.2f}"
        )


def solve_all(label: str, ledger: Ledger, loop: Loop[Any], grids: Iterable[str], bank: str = "") -> list[Run[Any]]:
    """With no bank named, each puzzle has an empty one."""
    runs = [ledger.run(loop, {"grid": grid}, bank=bank or f"{label}-{n}") for n, grid in enumerate(grids)]
    iterations, backtracks = [run.iterations for run in runs], sum(metrics(run).backtracks for run in runs)
    ends = dict(Counter(run.reason for run in runs))
    print(f"{label}: {ends}, {sum(iterations)} iterations, most {max(iterations)}, {backtracks} backtracks", flush=True)
    return runs


def paths() -> None:
    """The top 95, each with an empty bank."""
    with Ledger(":memory:") as ledger:
        for count in (1, 4):
            solve_all(f"paths={count}", ledger, grasp_loop(paths=count), puzzles("norvig-top95"))


def guessing() -> None:
    """A warm bank at `paths=1`, with and without its forecast of guesses. Singles alone need many more guesses."""
    sets = {
        "diabolical by singles": (puzzles("exchange-diabolical")[-125:], [*SINGLES, "guess"]),
        "hard by singles": (puzzles("exchange-hard")[-125:], [*SINGLES, "guess"]),
        "top 95": (puzzles("norvig-top95"), STRATEGIES),
    }
    with Ledger(":memory:") as taught, tempfile.TemporaryDirectory() as folder:
        warm(taught, "warm", grasp_loop())
        for number, (name, side) in enumerate(product(sets, ("on", "off"))):
            grids, strategies = sets[name]
            taught.backup(copy := Path(folder, f"{number}.db"))
            off = patch("loopledger.loops.grasp.guesses._forecast", return_value={})
            with Ledger(copy) as ledger, off if side == "off" else nullcontext():
                loop = grasp_loop(strategies=strategies, paths=1, max_iterations=2000)
                solve_all(f"{name}, forecast {side}", ledger, loop, grids, "warm")


def reflexion() -> None:
    """Proving that tdoku's puzzles without a solution have none, with and without heed of earlier dead ends."""
    lines = (FOLDER / "tdoku-solution-counts.txt").read_text().splitlines()
    grids = [read_puzzles(line)[0] for line in lines if line.endswith(":0")]
    with Ledger(":memory:") as ledger:
        solve_all("reflexion on", ledger, loop := grasp_loop(max_iterations=5000), grids)
        with patch("loopledger.loops.grasp.guesses.blame", return_value=[0] * 81):
            solve_all("reflexion off", ledger, loop, grids)


def feedback() -> None:
    """A script stands in for a model. It looks only at rows, and avoids any move that its feedback names."""

    def careless(board: Board, told: str) -> list[Move]:
        seen = {cell: set(board.grid[cell - cell % 9 :][:9]) for cell in board.empty}
        moves = (
            Move.place(cell, int(digit), "Its row allows it.")
            for cell in sorted(seen, key=lambda cell: -len(seen[cell]))
            for digit in sorted(set("123456789") - seen[cell])
        )
        return [move for move in moves if f"- {move} " not in told][:1]

    sides = {
        "on": Strategy("script", lambda board, _: careless(board, board.feedback)),
        "off": Strategy("script", lambda board, _: careless(board, "")),
    }
    for side, script in sides.items():
        loop = grasp_loop(strategies=[*SINGLES, script, "guess"], max_iterations=1000)
        with Ledger(":memory:") as ledger:
            runs = solve_all(f"feedback {side}", ledger, loop, puzzles("exchange-hard")[-50:])
        tallies = [run.state.tallies["script"] for run in runs if "script" in run.state.tallies]
        print(f"  {sum(t.moves for t in tallies)} of its {sum(t.attempts for t in tallies)} replies were played")


_SOLVER = """
import sys, time
from loopledger.engine import Ledger
from loopledger.loops.grasp import grasp_loop, metrics
with Ledger(":memory:") as ledger:
    for grid in sys.stdin:
        start = time.process_time()
        run = ledger.run(grasp_loop(), {"grid": grid.strip()})
        spent = time.process_time() - start
        print([int(run.reason == "solved"), run.iterations, metrics(run).backtracks, spent], flush=True)
"""


def against(python: str) -> None:
    """The top 95 at the defaults in one new ledger. The two take turns, so that they meet the same load."""
    with ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        sides: dict[str, Any] = {
            name: stack.enter_context(subprocess.Popen([name, "-c", _SOLVER], **pipes))
            for name in (python, sys.executable)
        }
        rows: dict[str, list[list[float]]] = {name: [] for name in sides}
        for grid in puzzles("norvig-top95"):
            for name, process in sides.items():
                print(grid, file=process.stdin)
                rows[name].append(json.loads(process.stdout.readline()))
    for name, figures in rows.items():
        solved, iterations, backtracks, seconds = map(sum, zip(*figures, strict=True))
        print(f"{name}: {solved} solved, {iterations} iterations, {backtracks} backtracks, {seconds:.1f} s")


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
    every = (grades, soundness, transfer, paths, guessing, reflexion, feedback, cost)
    parts: dict[str, Callable[[], None]] = {part.__name__: part for part in every}
    is_known = all(part in parts or part.startswith("against=") for part in sys.argv[2:])
    if not (is_known and (FOLDER / "norvig-top95.txt").is_file()):
        sys.exit(__doc__)
    for chosen in sys.argv[2:] or parts:
        parts[chosen]() if chosen in parts else against(chosen.removeprefix("against="))
