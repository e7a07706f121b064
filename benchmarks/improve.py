"""How often `improve` is right about a real timing benchmark, while the machine's load drifts.

    python benchmarks/improve.py [--changes 40]

The noise is the standard deviation of the measure, taken first. A real gain removes work worth twice that.
"""

import argparse
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopledger.engine import Ledger, stop
from loopledger.loops.improve import improve_loop

WORK = 1_500_000
BENCH = (
    "import time; n = int(open('work').read()); t = time.perf_counter(); sum(range(n)); print(time.perf_counter() - t)"
)
MEASURE = f"'{sys.executable}' -S bench.py"


def load(seed: int) -> None:
    """Busy for a share of the time that wanders over some seconds."""
    chance, share = random.Random(seed), 0.5
    while True:
        share = min(1, max(0, share + chance.gauss(0, 0.03)))
        until = time.monotonic() + 0.004 * share
        while time.monotonic() < until:
            pass
        time.sleep(0.004 * (1 - share))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--changes", type=int, default=40)
    changes: int = parser.parse_args().changes
    for seed in range(multiprocessing.cpu_count()):
        multiprocessing.Process(target=load, args=(seed,), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, Ledger(":memory:") as ledger:
        Path(folder, "bench.py").write_text(BENCH)
        Path(folder, "work").write_text(str(WORK))
        script = "git init -q; git add .; git -c user.name=bench -c user.email=bench@example.org commit -qm Start"
        subprocess.run(script, shell=True, cwd=folder, check=True)
        times = [float(subprocess.check_output(MEASURE, shell=True, cwd=folder)) for _ in range(100)]
        noise = statistics.stdev(times) / statistics.mean(times)
        print(f"The measure takes {statistics.mean(times) * 1e3:.1f} ms, with noise of {noise:.0%}")
        proposals = {
            "Empty changes": "touch notes",
            "Real gains": f"echo {max(0, round(WORK * (1 - 2 * noise)))} >work",
        }
        for name, propose in proposals.items():
            loop = improve_loop(folder, propose=propose, measure=MEASURE, protect="bench.py", minimize=True)
            tried = [ledger.run(loop, {}, stop=[stop.max_iterations(2)]).state.history[1] for _ in range(changes)]
            kept, turns = (
                sum(each.outcome == "kept" for each in tried),
                statistics.mean(len(each.against) for each in tried),
            )
            print(f"{name}: {kept} of {changes} kept, after {turns:.1f} turns on average")


if __name__ == "__main__":
    main()
