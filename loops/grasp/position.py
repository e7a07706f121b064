"""A position in numbers: as a whole, for the choice of a strategy, and candidate by candidate, for that of a guess."""

from collections import Counter
from math import log1p

import numpy as np
from numpy.typing import NDArray

from .board import UNITS, UNITS_OF, Board

Table = NDArray[np.float64]

ATTEMPT_FEATURES = ("change since its last attempt", "a first attempt")
GUESS_FEATURES = ("candidates in its cell", "places in its units", "places in its tightest unit", "support")

_ROUNDS = 4  # more make the support overconfident, since a grid's units overlap
_MEMBERS = np.array([[cell in unit for cell in range(81)] for unit in UNITS.values()], dtype=float)
_UNITS_OF = np.array([[list(UNITS).index(name) for name in names] for names in UNITS_OF]).T
_BITS = (np.arange(1024)[:, None] >> np.arange(1, 10) & 1).astype(float)


def outline(board: Board) -> dict[str, float]:
    """The share of cells filled, and of all 729 candidates still open."""
    return {"filled": round(1 - len(board.empty) / 81, 2), "candidates": round(board.open / 729, 2)}


def describe(board: Board, after_elimination: bool) -> dict[str, float]:
    """How the candidates are spread over cells and units. Each number is about 0 where a puzzle typically stalls."""
    table, empty = _table(board), max(1, len(board.empty))
    cells = Counter(map(int.bit_count, board.masks))
    places = (_MEMBERS @ table).astype(int)
    lines, boxes = (np.bincount(part.ravel(), minlength=4).tolist() for part in (places[:18], places[18:]))
    pairs = Counter(mask for mask in board.masks if mask.bit_count() == 2)
    features = {
        "empty cells": (empty - 45) / 10,
        "candidates a cell": board.open / empty - 3.2,
        "a cell with one candidate": 2 * bool(cells[1]),
        "a digit with one place": 2 * bool(lines[1] or boxes[1]),
        "cells with two candidates": 5 * cells[2] / empty - 1.5,
        "cells with three candidates": 5 * cells[3] / empty - 1.7,
        "cells with the same two": log1p(pairs.total() - len(pairs)) - 1.3,
        "digits with two places in a line": 2.5 * lines[2] / empty - 1.7,
        "digits with two places in a box": 5 * boxes[2] / empty - 1.8,
        "digits with three places": 2 * (lines[3] + boxes[3]) / empty - 2,
        "an elimination just made": float(after_elimination),
    }
    return {name: round(value, 2) for name, value in features.items()}


def since_last_attempt(board: Board, open_then: int | None) -> list[float]:
    """`ATTEMPT_FEATURES`: a strategy that has just looked seldom finds more, until enough has changed."""
    return [round(log1p(abs((open_then or 729) - board.open)) / 2 - 2, 2), float(open_then is None)]


def describe_candidates(board: Board) -> tuple[list[tuple[int, int]], Table]:
    """Every (cell, digit) that is open, and a row of `GUESS_FEATURES` for each."""
    table = _table(board)
    cells, digits = table.nonzero()
    places = np.log((_MEMBERS @ table)[_UNITS_OF[:, cells], digits])
    columns = [np.log(table.sum(axis=1)[cells]), places.mean(axis=0), places.min(axis=0)]
    rows = np.column_stack([*(column - 1 for column in columns), _support(table)[cells, digits]])
    return list(zip(cells.tolist(), (digits + 1).tolist(), strict=True)), rows


def _table(board: Board) -> Table:
    """81 cells by 9 digits, with 1 for a candidate."""
    return _BITS[list(board.masks)]


def _support(table: Table) -> Table:
    """Log odds by belief propagation: a candidate gains as its rivals in its cell, row, column and box lose."""
    votes = np.ones((4, 81, 9))
    for _ in range(_ROUNDS):
        claims = table * votes.prod(axis=0) / votes  # what each of the four hears from the other three
        in_units = [(_MEMBERS @ claim)[units] for claim, units in zip(claims[1:], _UNITS_OF, strict=True)]
        totals = np.stack([claims[0].sum(axis=1, keepdims=True).repeat(9, axis=1), *in_units])
        votes = np.sqrt(votes / np.clip(totals - claims, 1e-3, 1e3))
    return np.clip(np.log(votes.prod(axis=0)), -6, 6)
