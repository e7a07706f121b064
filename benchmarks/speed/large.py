"""How the cost of reading grows with the length of a run and the size of the ledger."""

import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from bench import Bench, Figures, timed
from growth import State, compared, looping, ratio, small
from peers import LONG, resumed

from loopledger.engine import Context, Ledger
from loopledger.events.chain import GENESIS, Row, link
from loopledger.events.storage.connect import open_log


def side_by_side(first: Callable[[], object], second: Callable[[], object]) -> dict[str, float]:
    """Milliseconds, as medians of 21 turns."""
    times = [(1000 * timed(first), 1000 * timed(second)) for _ in range(21)]
    return ratio(*map(median, zip(*times, strict=True)))


def late_resume(bench: Bench) -> Figures:
    times = compared(bench, partial(resumed, bench, "loopledger"), LONG, 1_000_000)
    return {"Resume after 20,000 steps, and after 1,000,000, ms": times}


def get_at(bench: Bench) -> Figures:
    def middle(steps: int) -> float:
        """The mean over ten places, which lie at different distances from a snapshot."""
        folder = shutil.copytree(bench.crashed("loopledger", steps), bench.kept / "get-at")
        with Ledger(folder / "bench.db", readonly=True) as ledger:
            ledger.get("bench")
            seconds = timed(lambda: [ledger.get("bench", at=steps // 2 + 397 * n).state for n in range(-5, 5)])
        shutil.rmtree(folder)
        return 100 * seconds

    return {"`get(at=)` in the middle of 20,000 steps, and of 200,000, ms": compared(bench, middle, LONG, 200_000)}


def many_runs(bench: Bench, runs: int) -> Path:
    """Copies of one finished run, each with its own id and hashes, and spread among them ten paused, tagged runs."""
    path, loop = bench.kept / f"runs-{runs}.db", looping(small, 2)

    def copies(numbers: range) -> Iterator[Row]:
        for number in numbers:
            digest = GENESIS
            for row in rows:
                row = row._replace(run_id=f"{row.run_id}-{number}", at=row.at + number)
                yield row._replace(hash=(digest := link(digest, row)))

    if not path.exists():
        with Ledger(path) as ledger, closing(open_log(str(path))) as log:
            for first in range(0, runs, runs // 10):
                ledger.run(loop, id=f"paused-{first}", tags={"team": "few"}, steps=1)
                ledger.run(loop, id=f"finished-{first}", tags={"team": "most"})
                rows = log.events.read(f"finished-{first}", 0, 100)
                log.events.append(list(copies(range(runs // 10 - 2))))
    return path


def listing(bench: Bench) -> Figures:
    def ten(ledger: Ledger, only: dict[str, object]) -> None:
        assert len(ledger.list(**only)) == 10

    filters = {"status": {"status": "paused"}, "tags": {"tags": {"team": "few"}}}
    with Ledger(many_runs(bench, 10_000)) as tenth, Ledger(many_runs(bench, 100_000)) as large:
        return {
            f"`list({name}=)` with 10 matches among 10,000 runs, and among 100,000, ms": side_by_side(
                partial(ten, tenth, only), partial(ten, large, only)
            )
            for name, only in filters.items()
        }


def many_memories(bench: Bench) -> tuple[Path, Path]:
    """Ledgers of 1,000 and of 10,000 runs, each run with 100 experiences."""
    chance, words = random.Random(0), [f"word{n}x" for n in range(300)]
    tenth, large = bench.kept / "memories-tenth.db", bench.kept / "memories.db"

    def learn(state: State, ctx: Context[State]) -> None:
        for _ in range(100):
            ctx.remember(" ".join(chance.sample(words, 6)))

    if not large.exists():
        loop = looping(learn, 1)
        with Ledger(large) as ledger:
            for number in range(10_000):
                ledger.run(loop, id=f"run-{number}")
                if number == 999:
                    ledger.backup(tenth)
    return tenth, large


def memories(bench: Bench) -> Figures:
    jobs: dict[str, Callable[[Ledger], object]] = {
        "list": lambda ledger: ledger.list(limit=50),
        "show": lambda ledger: ledger.get("run-500").state,
        "recall": lambda ledger: ledger.bank().recall("word1x word2x word3x"),
    }
    paths = many_memories(bench)
    with Ledger(paths[0]) as tenth, Ledger(paths[1]) as large:
        return {
            f"`{name}` with 1,000 runs and 100,000 memories, and with ten times both, ms": side_by_side(
                partial(job, tenth), partial(job, large)
            )
            for name, job in jobs.items()
        }
