"""What the measurements share: where and how often they measure, and the ledgers that take long to make."""

import json
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar
from urllib.parse import urlsplit

import psycopg

HERE = Path(__file__).resolve().parent

K = TypeVar("K")
Figures = dict[str, dict[str, float]]  # by row and column. A column is an engine, or a heading of loopledger's tables.


@dataclass
class Bench:
    ram: str
    disk: str
    postgres: str | None
    rounds: int
    kept: Path  # a folder on the RAM disk, for what several measurements or rounds use

    def medians(self, once: Callable[[K], float], subjects: Iterable[K]) -> dict[K, float]:
        """The subjects take turns in each round."""
        seen: dict[K, list[float]] = {subject: [] for subject in subjects}
        for _ in range(self.rounds):
            for subject, values in seen.items():
                values.append(once(subject))
        return {subject: median(values) for subject, values in seen.items()}

    def crashed(self, engine: str, steps: int) -> Path:
        """A folder whose `bench.db` has a run that died after so many steps."""
        folder = self.kept / f"{engine}-{steps}"
        if not folder.exists():
            folder.mkdir()
            contend(engine, "step", folder / "bench.db", steps)
        return folder


@contextmanager
def new_file(disk: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        yield Path(folder, "bench.db")


@contextmanager
def new_database(url: str) -> Iterator[str]:
    name = f"speed_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(url)._replace(path=f"/{name}").geturl()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def figures_of(*command: object) -> dict[str, float]:
    done = subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])


def contend(engine: str, job: str, path: Path, steps: int, *before: str | Path) -> dict[str, float]:
    return figures_of(*before, sys.executable, HERE / "contender.py", engine, job, path, steps)


def stored_bytes(path: Path) -> int:
    """The file's size once its write-ahead log is folded in."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
