"""Simulated systems, whose true pass rate is known for every candidate.

Each has 6 to 12 components of 2 to 6 options, and 50 to 200 tasks of differing difficulty. An attempt passes with a
chance whose logit is the candidate's strength plus the task's ease. The kinds differ in where strength comes from.
"""

import hashlib
import zlib
from functools import cached_property
from typing import Any

import numpy as np

from loopledger.loops.spearpoint import Attempt

PRICE = 0.001
KINDS = ("additive", "few matter", "pairs", "triples", "ordered", "deterministic")
# These break what Spearpoint's model takes for granted: smooth effects, which are the same on every task.
HARD_KINDS = ("weakest link", "branching", "task-specific", "fragile")
NULL_KINDS = ("nothing matters", "nothing matters, deterministic")


class System:
    def __init__(self, kind: str, seed: int, suite: int = 0, changed: float = 0) -> None:
        """Another `suite` has other tasks. `changed` is the share of the components whose effects are drawn anew."""
        self.kind, self.seed = kind, seed
        chance = np.random.default_rng([zlib.crc32(kind.encode()), seed])
        self.sizes = chance.integers(2, 7, chance.integers(6, 13))
        count, tasks = len(self.sizes), int(chance.integers(50, 201))
        self.start = chance.integers(0, self.sizes)
        self._own = chance.normal(0, 0.35, (count, 6))
        self._joint: list[tuple[Any, Any]] = []
        if kind == "few matter":
            self._own *= np.where(chance.permutation(count) < 3, 2.2, 0.1)[:, None]
        elif kind in ("pairs", "triples"):
            size = 2 if kind == "pairs" else 3
            self._own *= 0.6
            self._joint = [
                (chance.choice(count, size, replace=False), chance.normal(0, 0.4, (6,) * size))
                for _ in range(count if size == 2 else count // 2)
            ]
        elif kind == "ordered":
            places = np.arange(6) / (self.sizes[:, None] - 1)
            self._own = -chance.uniform(0.5, 2.5, (count, 1)) * (places - chance.random((count, 1))) ** 2
        elif kind in NULL_KINDS:
            self._own *= 0
        self._branches = chance.normal(0, 0.4, (6, count, 6))
        self._broken = (chance.random((count, 6)) < 0.12) & (np.arange(6) != self.start[:, None])
        self._by_group = chance.normal(0, 0.4, (4, count, 6)) * (kind == "task-specific")
        level, self._scale = chance.uniform(-0.8, 0.4), chance.uniform(0.3, 0.8)
        anew = np.random.default_rng([seed, suite, 1])
        self._own = np.where(anew.random((count, 1)) < changed, anew.normal(0, 0.35, (count, 6)), self._own)
        self._level = level - self._strength(self.start[None])[0]
        self.tasks = list(range(1000 * suite, 1000 * suite + tasks))
        self._ease, self._unseen = anew.normal(0, 1.2, tasks), anew.normal(0, 1.2, 400)
        self._luck = anew.logistic(size=(count, 6, tasks)) / count**0.5
        self._chances: dict[bytes, Any] = {}
        self.is_deterministic = kind.endswith("deterministic")

    def _strength(self, rows: Any) -> Any:
        return self._scale * self._effects(rows)

    def _effects(self, rows: Any) -> Any:
        each = self._own[np.arange(len(self.sizes)), rows]
        if self.kind == "weakest link":
            return 4 * each.min(axis=1) + 0.2 * each.sum(axis=1)
        if self.kind == "branching":  # the first component decides what the others do
            return self._branches[rows[:, :1], np.arange(len(self.sizes)), rows].sum(axis=1) * 0.8
        total = each.sum(axis=1) + sum(table[tuple(rows[:, parts].T)] for parts, table in self._joint)
        return total - 40 * (self.kind == "fragile") * self._broken[np.arange(len(self.sizes)), rows].any(axis=1)

    def _logits(self, rows: Any, ease: Any) -> Any:
        by_group = self._by_group[:, np.arange(len(self.sizes)), rows].sum(axis=2).T * self._scale
        return (self._level + self._strength(rows))[:, None] + ease + by_group[:, np.arange(len(ease)) % 4]

    def truth(self, rows: Any) -> Any:
        """The true pass rate. A deterministic system's is on tasks that no search sees."""
        return (1 / (1 + np.exp(-self._logits(rows, self._unseen if self.is_deterministic else self._ease)))).mean(
            axis=1
        )

    def chances(self, row: Any) -> Any:
        """For each task. A deterministic system's luck comes from its options, and is the same in every attempt."""
        if (name := row.tobytes()) not in self._chances:
            logits = self._logits(row[None], self._ease)[0]
            luck = self._luck[np.arange(len(row)), row].sum(axis=0)
            self._chances[name] = 1.0 * (logits + luck > 0) if self.is_deterministic else 1 / (1 + np.exp(-logits))
        return self._chances[name]

    @cached_property
    def best(self) -> float:
        """By climbing from 300 random candidates."""
        rows = np.random.default_rng(0).integers(0, self.sizes, (300, len(self.sizes)))
        for _ in range(6):
            for at, size in enumerate(self.sizes):
                tried = np.repeat(rows[None], size, axis=0)
                tried[:, :, at] = np.arange(size)[:, None]
                rows[:, at] = np.argmax([self.truth(each) for each in tried], axis=0)
        return float(self.truth(rows).max())

    def regret(self, row: Any) -> float:
        """The share of the possible gain that it misses."""
        start, found = self.truth(np.array([self.start, row]))
        return float(max(0, self.best - found) / (self.best - start))

    # As Spearpoint sees it: ordered options are numbers, and the others names in no order.

    @cached_property
    def components(self) -> dict[str, list[Any]]:
        name = int if self.kind == "ordered" else "abcdef".__getitem__
        return {f"c{at}": [name(option) for option in range(size)] for at, size in enumerate(self.sizes)}

    def candidate(self, row: Any) -> dict[str, Any]:
        return {name: options[at] for (name, options), at in zip(self.components.items(), row, strict=True)}

    def row(self, candidate: dict[str, Any]) -> Any:
        return np.array([options.index(candidate[name]) for name, options in self.components.items()])

    def attempt(self, candidate: dict[str, Any], task: int, seed: int) -> Attempt:
        row = self.row(candidate)
        luck = (
            int.from_bytes(hashlib.blake2b(f"{row.tobytes()} {task} {seed}".encode(), digest_size=6).digest()) / 2**48
        )
        return Attempt(passed=luck < self.chances(row)[task % 1000])
