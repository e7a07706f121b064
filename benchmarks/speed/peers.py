"""Runs the engines side by side: interleaved rounds, a new process for each measurement, medians."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
ENGINES = ["sqlite", "loopledger", "burr", "eventsourcing", "langgraph", "dbos"]
STEPS, LONG = 2000, 20_000


def measure(engine: str, job: str, path: Path, steps: int, *before: str | Path) -> dict[str, float]:
    command = [*before, sys.executable, HERE / "contender.py", engine, job, path, str(steps)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def stored_bytes(path: Path) -> int:
    """The file's size once its write-ahead log is folded in."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def fresh(engine: str, job: str, disk: str) -> tuple[float, float]:
    """Steps a second, and bytes a step."""
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        path = Path(folder, "bench.db")
        return measure(engine, job, path, STEPS)["rate"], stored_bytes(path) / STEPS


def syncs(engine: str, disk: str) -> float:
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        trace = Path(folder, "trace")
        measure(
            engine,
            "step",
            Path(folder, "bench.db"),
            STEPS,
            "strace",
            "--seccomp-bpf",
            "-fe",
            "fsync,fdatasync",
            "-o",
            trace,
        )
        return trace.read_text().count("sync(") / STEPS


def resumed(engine: str, crashed: Path, steps: int, disk: str, job: str = "resume") -> float:
    """Milliseconds from having imported the engine to being inside the step that was cut off."""
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        shutil.copytree(crashed, folder, dirs_exist_ok=True)
        shutil.copytree(crashed, Path(folder, "copy"))
        return 1000 * measure(engine, job, Path(folder, "bench.db"), steps)["seconds"]


def compare(ram: str, disk: str, rounds: int) -> dict[str, dict[str, float]]:
    """For each measure, each engine's median."""
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory(dir=ram) as folder:
        for engine in ENGINES:
            print(f"preparing {engine}", file=sys.stderr)
            Path(folder, engine).mkdir()
            measure(engine, "step", Path(folder, engine, "bench.db"), LONG)
            shutil.copytree(Path(folder, engine), Path(folder, f"{engine}-read"))
            seen["growing"][engine].append(fresh(engine, "grow", ram)[1])
            if shutil.which("strace"):
                seen["syncs"][engine].append(syncs(engine, disk))
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr)
            for engine in ENGINES:
                rate, size = fresh(engine, "step", ram)
                seen["ram"][engine].append(rate)
                seen["bytes"][engine].append(size)
            for engine in ENGINES:
                seen["disk"][engine].append(fresh(engine, "step", disk)[0])
            for engine in ENGINES:
                seen["resume"][engine].append(resumed(engine, Path(folder, engine), LONG, ram))
                if engine != "dbos":
                    seen["again"][engine].append(resumed(engine, Path(folder, engine), LONG, ram, "resume-again"))
                seen["read"][engine].append(
                    measure(engine, "read", Path(folder, f"{engine}-read", "bench.db"), 0)["rate"]
                )
    return {name: {engine: median(values) for engine, values in row.items()} for name, row in seen.items()}


def imports(rounds: int) -> dict[str, float]:
    """Milliseconds to import, each in an environment of its own: Burr's is slower with other packages beside it."""
    wanted = {"loopledger": (HERE.parents[1], "loopledger.engine"), "burr": ("apache-burr", "burr.core")}
    seen: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for engine, (package, _) in wanted.items():
            venv.create(Path(folder, engine), with_pip=True)
            subprocess.run([Path(folder, engine, "bin/pip"), "install", "-q", package], check=True)
        for _ in range(3 * rounds):
            for engine, (_, module) in wanted.items():
                code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
                seen[engine].append(
                    1000 * float(subprocess.check_output([Path(folder, engine, "bin/python"), "-Ic", code]))
                )
    return {engine: median(values) for engine, values in seen.items()}
