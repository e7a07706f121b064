"""Runs the engines side by side: interleaved rounds, a new process for each measurement, medians."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

from bench import HERE, Bench, Figures, contend, figures_of, new_database, new_file, stored_bytes, timed

ENGINES = ["sqlite", "loopledger", "burr", "eventsourcing", "langgraph", "dbos"]
ASYNC_ENGINES = ["loopledger", "burr", "langgraph", "dbos"]
PACKAGES = {
    "burr": ["apache-burr"],
    "eventsourcing": ["eventsourcing"],
    "langgraph": ["langgraph", "langgraph-checkpoint-sqlite"],
    "dbos": ["dbos"],
}
STEPS, LONG, RUNS = 2000, 20_000, 200

Place = Callable[[], AbstractContextManager[object]]


def chats(engine: str, place: Place, runs: int = RUNS) -> dict[str, float]:
    with place() as where:
        return figures_of(sys.executable, HERE / "chats.py", engine, where, runs)


def turns(bench: Bench, place: Place) -> dict[str, dict[str, float]]:
    """Each engine's medians. A peer that has under half the best peer's rate in the first round runs only that one."""
    seen = {engine: [chats(engine, place)] for engine in ASYNC_ENGINES}
    best = max(seen[peer][0]["rate"] for peer in ASYNC_ENGINES[1:])
    again = [engine for engine in ASYNC_ENGINES if engine == "loopledger" or seen[engine][0]["rate"] >= best / 2]
    for engine in again * (bench.rounds - 1):
        seen[engine].append(chats(engine, place))
    return {
        name: {engine: median(each[name] for each in rounds) for engine, rounds in seen.items()}
        for name in ("rate", "cpu", "threads")
    }


def turns_on_ram(bench: Bench) -> Figures:
    seen = turns(bench, partial(new_file, bench.ram))
    return {"Agent turns a second, RAM disk": seen["rate"], "CPU a turn, µs": seen["cpu"], "Threads": seen["threads"]}


def turns_on_disk(bench: Bench) -> Figures:
    return {"Agent turns a second, real disk": turns(bench, partial(new_file, bench.disk))["rate"]}


def turns_on_postgres(bench: Bench) -> Figures:
    if not bench.postgres:
        return {}
    return {"Agent turns a second, PostgreSQL": turns(bench, partial(new_database, bench.postgres))["rate"]}


def step_rates(bench: Bench, disk: str) -> dict[str, float]:
    def rate(engine: str) -> float:
        with new_file(disk) as path:
            return contend(engine, "step", path, STEPS)["rate"]

    return bench.medians(rate, ENGINES)


def steps_on_ram(bench: Bench) -> Figures:
    return {"Empty steps a second, RAM disk": step_rates(bench, bench.ram)}


def steps_on_disk(bench: Bench) -> Figures:
    return {"Empty steps a second, real disk": step_rates(bench, bench.disk)}


def syncs(bench: Bench) -> Figures:
    def count(engine: str) -> float:
        with new_file(bench.disk) as path:
            trace = path.with_name("trace")
            contend(engine, "step", path, STEPS, "strace", "--seccomp-bpf", "-fe", "fsync,fdatasync", "-o", trace)
            return trace.read_text().count("sync(") / STEPS

    return {"Syncs a step": {engine: count(engine) for engine in ENGINES}} if shutil.which("strace") else {}


def bytes_a_step(bench: Bench, engine: str, job: str, steps: int = STEPS) -> float:
    with new_file(bench.ram) as path:
        contend(engine, job, path, steps)
        return stored_bytes(path) / steps


def sizes(bench: Bench) -> Figures:
    jobs = {"Bytes a step": "step", "Bytes a step, growing list": "grow"}
    return {row: {engine: bytes_a_step(bench, engine, job) for engine in ENGINES} for row, job in jobs.items()}


def resumed(bench: Bench, engine: str, steps: int = LONG, job: str = "resume") -> float:
    """Milliseconds from having imported the engine to being inside the step that was cut off."""
    with new_file(bench.ram) as path:
        shutil.copytree(bench.crashed(engine, steps), path.parent, dirs_exist_ok=True)
        if job == "resume-again":
            shutil.copytree(bench.crashed(engine, steps), path.parent / "copy")
        return 1000 * contend(engine, job, path, steps)["seconds"]


def resume(bench: Bench) -> Figures:
    return {
        "Resume after 20,000 steps, ms": bench.medians(partial(resumed, bench), ENGINES),
        "The same, not the process's first, ms": bench.medians(
            partial(resumed, bench, job="resume-again"), [engine for engine in ENGINES if engine != "dbos"]
        ),
    }


def read(bench: Bench) -> Figures:
    copies = {engine: shutil.copytree(bench.crashed(engine, LONG), bench.kept / f"{engine}-read") for engine in ENGINES}
    rates = bench.medians(lambda engine: contend(engine, "read", copies[engine] / "bench.db", 0)["rate"], ENGINES)
    return {"Records read a second": rates}


def start(bench: Bench) -> Figures:
    """Each engine is in an environment of its own: Burr is slower to import with other packages beside it."""

    def installed(engine: str) -> Path:
        folder, uv = bench.kept / f"{engine}-environment", [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        wanted = [f"{name}=={version(name)}" for name in PACKAGES.get(engine, [])] or [HERE.parents[1]]
        options = ["--python", folder, "--compile-bytecode", "--link-mode=copy", "--reinstall-package=loopledger"]
        subprocess.run([*uv, "pip", "install", *options, *wanted], check=True)
        return folder / "bin" / "python"

    def first_step(engine: str) -> float:
        with new_file(bench.ram) as path:
            return 1000 * timed(lambda: figures_of(pythons[engine], HERE / "contender.py", engine, "step", path, 1))

    pythons = {engine: installed(engine) for engine in ENGINES[1:]}
    pythons["sqlite"] = pythons["eventsourcing"]
    return {"From starting Python to the end of a first step, ms": bench.medians(first_step, ENGINES)}
