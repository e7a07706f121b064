"""Figures as the tables and the chart of docs/benchmarks.md."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version

from bench import HERE, Figures
from matplotlib.figure import Figure
from peers import PACKAGES

DOCS = HERE.parents[1] / "docs"
PEERS = {"burr": "Burr", "eventsourcing": "eventsourcing", "langgraph": "LangGraph", "dbos": "DBOS"}
NAMES = {"loopledger": "loopledger"} | PEERS | {"sqlite": "Bare SQLite"}
CHARTED = ("Agent turns", "Empty steps a second, RAM", "Bytes a step", "Resume", "Records", "From starting")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows]) if rows else ""


def more_is_better(row: str) -> bool:
    return "a second" in row


def tables(seen: Figures) -> str:
    beside, alone = [], []
    for row, cells in seen.items():
        if "loopledger" not in cells:
            alone.append([row, *map(number, cells.values())])
            continue
        best = (max if more_is_better(row) else min)(cells[peer] for peer in PEERS if peer in cells)
        figures = [number(cells[engine]) if engine in cells else "" for engine in NAMES]
        beside.append([row, *figures, number(cells["loopledger"] / best)])
    both = (
        table(["Beside other engines", *NAMES.values(), "loopledger over the best peer"], beside),
        table(["As the work grows", "First", "Second", "Second over first"], alone),
    )
    return "\n\n".join(filter(None, both))


def chart(seen: Figures) -> None:
    figure = Figure(figsize=(12, 7), layout="constrained")
    shown = [row for row, cells in seen.items() if "loopledger" in cells and row.startswith(CHARTED)]
    for place, row in enumerate(shown, 1):
        axes = figure.add_subplot(3, 3, place)
        engines = [engine for engine in ["loopledger", *PEERS] if engine in seen[row]][::-1]
        values = [seen[row][engine] for engine in engines]
        colours = ["#2a62d9" if engine == "loopledger" else "#8b93a1" for engine in engines]
        bars = axes.barh([NAMES[engine] for engine in engines], values, color=colours)
        axes.bar_label(bars, [number(value) for value in values], padding=3, fontsize=9)
        title = row.replace("From starting Python to the end of", "From starting Python to")
        axes.set_title(f"{title}\n({'more' if more_is_better(row) else 'less'} is better)", loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, max(values) * 1.25))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.png", dpi=100, metadata={"Software": None})


def rewrite(seen: Figures) -> None:
    versions = ", ".join(f"{name} {version(PACKAGES[peer][0])}" for peer, name in PEERS.items())
    text = (
        f"{tables(seen)}\n\nMeasured on {os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}. {versions}.\n"
    )
    chart(seen)
    page = DOCS / "benchmarks.md"
    page.write_text(re.sub(r"(?s)(?<=<!-- measured -->\n).*(?=<!-- end -->)", lambda _: text, page.read_text()))
