"""The speed benchmark: `python benchmarks/speed`. It rewrites the tables and the chart of docs/benchmarks.md."""

import argparse
import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

import growth
import peers
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[2] / "docs"
PEERS = {"burr": "Burr", "eventsourcing": "eventsourcing", "langgraph": "LangGraph", "dbos": "DBOS"}
NAMES = {"sqlite": "Bare SQLite commit", "loopledger": "loopledger"} | PEERS
MEASURES = {
    "ram": "Steps a second, RAM disk",
    "disk": "Steps a second, real disk",
    "syncs": "Syncs a step",
    "bytes": "Bytes a step",
    "growing": "Bytes a step, growing list",
    "resume": "Resume after 20,000 steps, ms",
    "again": "The same, not the process's first, ms",
    "read": "Records read a second",
}

Figures = dict[str, dict[str, float]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(*rows: list[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def targets(seen: Figures, ram: str, disk: str, rounds: int) -> str:
    def against(measure: str, best: object) -> float:
        return seen[measure]["loopledger"] / best(seen[measure][peer] for peer in PEERS if peer in seen[measure])

    imports, large = peers.imports(rounds), growth.large_ledger(ram)
    rows = [
        ("Steps a second on a RAM disk, over the fastest peer's", against("ram", max), "≥", 1.5),
        ("Steps a second on a real disk, over the fastest peer's", against("disk", max), "≥", 1),
        ("The same, over the bare commit loop's", seen["disk"]["loopledger"] / seen["disk"]["sqlite"], "≥", 0.8),
        ("64 runs at once on a real disk, over one alone", growth.many_runs(disk, rounds), "≥", 0.8),
        ("Bytes a step, 200-byte change", seen["bytes"]["loopledger"], "≤", 420),
        ("Bytes a step, growing list, 2,000 steps", seen["growing"]["loopledger"], "≤", 1000),
        ("The same, 20,000 steps", growth.growing_list(ram, 20_000), "≤", 1000),
        ("Bytes a turn, a chat of 2,000 turns passed whole to a call", growth.growing_chat(ram), "≤", 2000),
        ("Appending to 2,000 models, over a small step", growth.long_list(ram, rounds), "≤", 15),
        ("Resume after 20,000 steps, over the fastest peer's", against("resume", min), "≤", 1),
        ("The same, not the process's first", against("again", min), "≤", 1),
        ("Resume after 1,000,000 steps, over that after 20,000", growth.late_resume(ram, rounds), "≤", 1.5),
        ("Reading with the chain checked, over the fastest peer's unchecked", against("read", max), "≥", 1.5),
        (f"Import time, over Burr's {imports['burr']:.0f} ms", imports["loopledger"] / imports["burr"], "≤", 1.5),
        *(
            (f"`{name}` at 10,000 runs and 1,000,000 memories, over a tenth", ratio, "≤", 3)
            for name, ratio in large.items()
        ),
        ("A step with 10,000 points on five objectives, over 1,000", growth.many_points(ram), "≤", 3),
    ]
    return table(
        ["Measure", "Result", "Target", ""],
        *(
            [
                name,
                number(got),
                f"{way} {goal:,}",
                "met" if (got >= goal if way == "≥" else got <= goal) else "**missed**",
            ]
            for name, got, way, goal in rows
        ),
    )


def chart(seen: Figures) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    shown = [measure for measure in MEASURES if measure not in ("syncs", "again")]
    for axes, measure in zip(figure.subplots(2, 3, sharey=True).flat, shown, strict=True):
        engines = list(NAMES)[::-1]
        colours = [{"loopledger": "#2a62d9", "sqlite": "#d5d8de"}.get(engine, "#8b93a1") for engine in engines]
        values = [seen[measure][engine] for engine in engines]
        bars = axes.barh([NAMES[engine] for engine in engines], values, color=colours)
        axes.bar_label(bars, [number(value) for value in values], padding=3, fontsize=9)
        better = "more" if measure in ("ram", "disk", "read") else "less"
        axes.set_title(f"{MEASURES[measure]}\n({better} is better)", loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, max(values) * 1.25))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.png", dpi=100, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ram", default="/dev/shm", help="a folder on a RAM disk")
    parser.add_argument("--disk", default=".", help="a folder on a real disk")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    disk = os.path.abspath(options.disk)
    seen = peers.compare(options.ram, disk, options.rounds)
    chart(seen)
    versions = ", ".join(f"{name} {version('apache-burr' if peer == 'burr' else peer)}" for peer, name in PEERS.items())
    text = "\n\n".join(
        [
            table(
                ["", *NAMES.values()],
                *(
                    [name, *(number(seen[m][engine]) if engine in seen[m] else "" for engine in NAMES)]
                    for m, name in MEASURES.items()
                    if m in seen
                ),
            ),
            targets(seen, options.ram, disk, options.rounds),
            f"Medians of {options.rounds} rounds on {os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
            f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}. {versions}.",
        ]
    )
    print(text)
    page = DOCS / "benchmarks.md"
    page.write_text(re.sub(r"(?s)(?<=<!-- measured -->\n).*(?=<!-- end -->)", lambda _: text + "\n", page.read_text()))


if __name__ == "__main__":
    main()
