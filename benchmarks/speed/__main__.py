"""The speed benchmark: `python benchmarks/speed`. It rewrites the tables and the chart of docs/benchmarks.md.

Each measurement is printed as it ends, and kept in `figures.json`. The page is rewritten once that file has them all,
so a run that was cut short can be finished with `--only`.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import growth
import large
import page
import peers
from bench import HERE, Bench

MEASUREMENTS = {
    "turns-ram": peers.turns_on_ram,
    "turns-disk": peers.turns_on_disk,
    "turns-postgres": peers.turns_on_postgres,
    "steps-ram": peers.steps_on_ram,
    "steps-disk": peers.steps_on_disk,
    "syncs": peers.syncs,
    "bytes": peers.sizes,
    "resume": peers.resume,
    "read": peers.read,
    "start": peers.start,
    "many-chats": growth.many_chats,
    "long-chat": growth.long_chat,
    "many-threads": growth.many_threads,
    "long-bytes": growth.long_sizes,
    "long-list": growth.long_list,
    "edits": growth.edits,
    "tried": growth.tried,
    "points": growth.many_points,
    "late-resume": large.late_resume,
    "get-at": large.get_at,
    "list": large.listing,
    "memories": large.memories,
}


def prepare(bench: Bench) -> None:
    """Make the large ledgers on all cores, before anything is timed. A measurement makes any that it lacks."""
    jobs = [
        partial(large.many_memories, bench),
        *(partial(bench.crashed, "loopledger", steps) for steps in (1_000_000, 200_000)),
        *(partial(bench.crashed, engine, peers.LONG) for engine in peers.ENGINES),
        *(partial(large.many_runs, bench, runs) for runs in (100_000, 10_000)),
    ]
    with ProcessPoolExecutor() as pool:
        for job in [pool.submit(job) for job in jobs]:
            job.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ram", default="/dev/shm", help="a folder on a RAM disk, with 4 GB free")
    parser.add_argument("--disk", default=".", help="a folder on a real disk")
    parser.add_argument("--postgres", metavar="URL", help="a server on which databases may be made and dropped")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, metavar="NAME", help=", ".join(MEASUREMENTS))
    options = parser.parse_args()
    file = HERE / "figures.json"
    seen = json.loads(file.read_text()) if options.only and file.exists() else {}
    with tempfile.TemporaryDirectory(dir=options.ram) as kept:
        bench = Bench(options.ram, os.path.abspath(options.disk), options.postgres, options.rounds, Path(kept))
        if not options.only:
            print("Making the large ledgers", file=sys.stderr)
            prepare(bench)
        for name in options.only or MEASUREMENTS:
            began = time.monotonic()
            seen[name] = MEASUREMENTS[name](bench)
            print(f"{name} ({time.monotonic() - began:.0f} s)\n{page.tables(seen[name])}\n", flush=True)
            file.write_text(json.dumps(seen))
    if seen.keys() >= MEASUREMENTS.keys():
        page.rewrite({row: cells for name in MEASUREMENTS for row, cells in seen[name].items()})


if __name__ == "__main__":
    main()
