"""Read a suite of tasks from JSON Lines, or from CSV as spreadsheets save it."""

import csv
import io
import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from ...engine import BadInput
from ..inputs import read_at_most, text_of

_Row = tuple[int, list[str]]
_TITLE_ROWS = 10
_LONE_COLUMNS = ("prompt", "question", "text", "input", "task", "query")
_NOTE = re.compile(r"^\d|:$|\d{4}")  # "Exported:" and "March 2026" are no names of columns


def read_tasks(path: str | Path) -> list[Any]:
    """The tasks in a file: a JSON value a line (.jsonl, .ndjson), or else an object a row, keyed by the header."""
    path = Path(path)
    try:
        text = text_of(read_at_most(path, 16, "tasks"))
    except OSError as error:
        raise BadInput(f"cannot read the tasks in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text: save it as CSV UTF-8 or as JSON Lines") from None
    text = re.sub(r"\A```\w*(\n.*\n)```\s*\Z", r"\1", text, flags=re.DOTALL)  # as pasted from a chat
    try:
        tasks = _json_lines(text) if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else _table(text)
    except (ValueError, csv.Error) as error:
        raise BadInput(f"{path}: {error}") from None
    if not tasks:
        raise BadInput(f"{path} holds no tasks: it needs a header with a row a task, or a line of JSON a task")
    return tasks


def _json_lines(text: str) -> list[Any]:
    tasks: list[Any] = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            tasks += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg}): write one whole task on each line") from None
        except RecursionError:
            raise ValueError(f"line {number} is nested more than 100 levels deep") from None
    if len(tasks) == 1 and isinstance(tasks[0], list):
        raise ValueError("it holds one JSON list: write each task on a line of its own")
    return tasks


def _table(text: str) -> list[dict[str, str]]:
    declared = re.match(r"sep=(.)\n", text)
    text = text[declared.end() - 1 :] if declared else text
    delimiter = declared[1] if declared else max(",;\t|", key=lambda delimiter: _fit(_rows(text, delimiter)))
    rows = _rows(text, delimiter, strict=True)
    if not rows:
        return []
    start = _header_row(rows)
    (header_line, header), body = rows[start], rows[start + 1 :]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ValueError(f"line {header_line} names the column {repeated[0]!r} twice")
    if len(body) * sum(len(name) + 1 for name in header) > 2**26:
        raise ValueError("each task repeats the names of the columns, and together they would pass a run's 64 MB")
    for line, cells in body:
        if len(cells) > len(header):
            raise ValueError(
                f"line {line} has {len(cells)} cells, but the header on line {header_line} has {len(header)}: "
                f"name every column, and put a cell that contains {delimiter!r} in double quotes"
            )
    return [
        {name: cell for name, cell in zip(header, cells + [""] * len(header), strict=False) if name}
        for _, cells in body
        if cells != header
    ]


def _rows(text: str, delimiter: str, strict: bool = False) -> list[_Row]:
    """The rows that hold something, each with the line it starts on and without its empty last cells."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows: list[_Row] = []
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            rows += [(line, cells)] if cells else []
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a double quote out of place ({error})") from None
    return rows


def _fit(rows: list[_Row]) -> float:
    """How well a delimiter fits: the share of rows that it splits no wider than their header."""
    if not rows:
        return 0
    start = _header_row(rows)
    width = len(rows[start][1])
    return sum(1 < len(cells) <= width for _, cells in rows[start:]) / len(rows) + (width > 1)


def _header_row(rows: list[_Row]) -> int:
    """The first row that is not a title or a note above the table."""
    for index, ((line, cells), (next_line, below)) in enumerate(pairwise(rows[:_TITLE_ROWS])):
        set_apart = next_line > line + 1
        if sum(map(bool, cells)) > 1:
            narrow, dated = len(cells) < len(below), any(map(_NOTE.search, cells))
            title = set_apart + narrow + dated >= 2
        elif cells[-1].lower() in _LONE_COLUMNS and not set_apart:
            title = False
        else:
            # A stray delimiter in a single column of prose must not turn its heading into a title.
            split = [len(later) > 1 for _, later in rows[index + 1 :]]
            starts_table = True in split[:_TITLE_ROWS] and fmean(split[split.index(True) :]) >= 0.5
            title = starts_table or (set_apart and below[0].isidentifier() and cells[-1].lower() not in _LONE_COLUMNS)
        if not title:
            return index
    return 0
