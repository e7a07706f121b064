"""Read a table as people save it. A row that may not be a task is never dropped or kept on a guess: it is named.

The csv module cannot say which cells were quoted, and that is how a file says "this is a task, just as it is".
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

_SAMPLE = 200  # rows, from which the delimiter and the header are told
_TITLE_ROWS = 10
_TEXT_COLUMNS = {"prompt", "question", "text", "input", "task", "query", "sentence"}
_COLUMNS = _TEXT_COLUMNS | {"answer", "label", "output", "expected", "id", "category", "target"}
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_BREAK = re.compile(r"\r\n?|\n")
_NOTE = re.compile(r"^\d|:$|\d{4}")  # "Exported:" and "March 2026" are no names of columns
_NUMBER = re.compile(r"[-+$€£]?\d[\d.,]*%?")
_UNIT = re.compile(r"[(\[].{1,20}[)\]]")
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)
_SENTENCE = re.compile(r"\S+( \S+){5,}|\S+ .*[?!.]")
_CUT_TEXT = re.compile(r".*( \d{1,3},\d{3}\b|\([^)]*,)")  # the comma is in a number, or between brackets
_REMARK = re.compile(r"#( |[A-Za-z]+:)")
_QUOTE_IT = "Delete it, or if it is a task, put its first cell in double quotes"


class _Row(NamedTuple):
    line: int
    cells: list[str]
    raw: str

    @property
    def width(self) -> int:
        """Without the empty cells at its end."""
        return next((place for place in range(len(self.cells), 0, -1) if self.cells[place - 1]), 0)

    @property
    def is_quoted(self) -> bool:
        return self.raw.lstrip(" ").startswith('"')


def read_table(text: str, *, header_is_optional: bool) -> list[Any]:
    """A dict for each row. Where there is no header, and none is needed, the text of each line."""
    declared = re.match(r"sep=(.)(?=[\r\n])", text)
    text = text[declared.end() :] if declared else text
    delimiter = declared[1] if declared else max(",;\t|", key=lambda each: _fit(text, each))
    sample = _sample(text, delimiter)
    start = _header_row(sample, delimiter, guessing=header_is_optional) if sample else 0
    if header_is_optional and sample and not _is_header(sample[start:], delimiter):
        return [line.strip() for line in _BREAK.split(text) if line.strip()]
    if sample and len(sample[start].cells) == 1:
        delimiter = ""  # one column, whose texts may hold anything
    rows = islice(_rows(text, delimiter), start, None)
    header = next(rows, None)
    return _tasks(header, rows, delimiter) if header else []


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Those that hold something."""
    mark = re.escape(delimiter)
    cell = re.compile(rf' *"((?:[^"]++|"")*+)" *(?![^{mark}\r\n])|([^{mark}\r\n]*)')
    at, line = 0, 1
    while at < len(text) and (found := _LINE.match(text, at)):
        raw, start = found[1], at
        if '"' not in raw:
            cells, at = [each.strip() for each in (raw.split(delimiter) if delimiter else [raw])], found.end()
        else:
            cells = list[str]()
            while part := cell.match(text, at):
                loose = (part[2] or "").strip()
                if loose.startswith('"') and loose.count('"') % 2 and delimiter != "\t":
                    raise ValueError(f"line {line} has a double quote out of place")
                cells.append(loose if part[1] is None else part[1].replace('""', '"'))
                at = part.end() + 1
                if text[at - 1 : at] != delimiter or not delimiter:
                    break
            raw, at = text[start : at - 1], at + (text[at - 1 : at + 1] == "\r\n")
        if any(cells):
            yield _Row(line, cells, raw)
        line += 1 + (len(_BREAK.findall(raw)) if '"' in raw else 0)


def _sample(text: str, delimiter: str) -> list[_Row]:
    rows: list[_Row] = []
    with suppress(ValueError):  # which is for the reading itself to report
        for row in islice(_rows(text, delimiter), _SAMPLE):
            rows.append(row)
    return rows


def _fit(text: str, delimiter: str) -> float:
    """The share of rows that a delimiter splits, and no wider than their header."""
    rows = _sample(text, delimiter)
    start = _header_row(rows, delimiter, guessing=True)
    width = len(rows[start].cells) if rows else 0
    return sum(len(row.cells) > 1 and row.width <= width for row in rows[start:]) / len(rows) + 1 if width > 1 else 0


def _is_prose(rows: list[_Row], delimiter: str) -> bool:
    """Whether the delimiter always has a space after it, as in a sentence."""
    return not any(re.search(rf"{re.escape(delimiter)}(?! )", row.raw) for row in rows) and delimiter in ",;"


def _header_row(rows: list[_Row], delimiter: str, *, guessing: bool = False) -> int:
    """The first row that is not a title or a note above the table."""
    for index, (row, below) in enumerate(pairwise(rows[:_TITLE_ROWS])):
        set_apart, rest = below.line > row.line + 1, rows[index + 1 :]
        name = row.cells[row.width - 1].lower()
        if sum(map(bool, row.cells)) > 1:
            is_title = set_apart + (row.width < below.width) + any(map(_NOTE.search, row.cells)) >= 2
        elif name in _TEXT_COLUMNS and not set_apart:
            is_title = False
        else:
            table = next((rest[at:] for at, later in enumerate(rest[:_TITLE_ROWS]) if later.width > 1), rest[:0])
            is_title = bool(table) and sum(len(each.cells) == len(table[0].cells) for each in table) > len(table) / 2
            if is_title and len(row.cells) == 1 and not set_apart and _is_prose(rest, delimiter):
                is_title = all(cell.lower() in _COLUMNS for cell in table[0].cells)
                if not (is_title or name.isidentifier() or guessing or _SENTENCE.fullmatch(name)):
                    raise _title_or_column(row, delimiter)
            if is_title and not (set_apart or guessing) and _may_name_a_column(row, table[0]):
                raise _title_or_column(row, delimiter)
            is_title = is_title or (set_apart and below.cells[0].isidentifier() and name not in _TEXT_COLUMNS)
            is_title = is_title or (row.raw.startswith("#") and below.cells[0].lower() in _TEXT_COLUMNS)
        if not is_title:
            return index
    return 0


def _may_name_a_column(row: _Row, below: _Row) -> bool:
    """It is written more like a column's name than the row below it is."""
    is_known = any(cell.lower() in _COLUMNS for cell in below.cells)
    return row.raw.isidentifier() and row.raw.islower() and not (below.raw.islower() or is_known)


def _title_or_column(row: _Row, delimiter: str) -> ValueError:
    return ValueError(
        f"line {row.line} may be a title, or the name of a column whose texts hold {delimiter!r}. "
        "Put an empty line after a title, or put the texts in double quotes"
    )


def _is_header(rows: list[_Row], delimiter: str) -> bool:
    first = rows[0]
    if first.width == 1:
        return first.cells[0].lower() in _TEXT_COLUMNS
    if not first.is_quoted and delimiter == "," and _CUT_TEXT.match(first.raw) and '"' not in first.raw:
        return False
    return not (_is_prose(rows, delimiter) or any(map(_SENTENCE.fullmatch, first.cells)))


def _tasks(header: _Row, rows: Iterator[_Row], delimiter: str) -> list[dict[str, str]]:
    names = header.cells[: header.width]
    _check_header(header, names)
    room, tasks, first, last = (
        2**26 // sum(len(name) + 1 for name in names),
        list[dict[str, str]](),
        list[_Row](),
        header,
    )
    for last in rows:
        if len(last.cells) != len(names) or last.raw[0] == "#" or last.cells[0] == names[0]:
            if len(names) > 1 and last.cells[: last.width] == names:  # as when two files are joined
                continue
            _check_row(last, header, names, delimiter)
        first += [last] * (len(first) < _SAMPLE)
        tasks.append({name: cell for name, cell in zip(names, last.cells, strict=False) if name})
        if len(tasks) > room:
            raise ValueError("each task repeats the names of the columns, and together they would pass a run's 64 MB")
    if first and not first[0].is_quoted and _is_second_header(names, first):
        raise ValueError(f"line {first[0].line} looks like a row of units, or a second row of the header. {_QUOTE_IT}")
    if "" in names[1:] and any(row.cells[at] for row in first for at in range(1, len(names)) if not names[at]):
        raise ValueError(
            f"line {header.line} leaves a column without a name. The header must be one row that names each"
        )
    label, *others = [*filter(None, last.cells)]
    if tasks and _SUMMARY.fullmatch(label) and all(map(_NUMBER.fullmatch, others)) and not last.is_quoted:
        raise ValueError(f"line {last.line} looks like a total. {_QUOTE_IT}")
    return tasks


def _check_header(header: _Row, names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"line {header.line} names the column {repeated[0]!r} twice")
    if not header.is_quoted and re.match(r"#([A-Za-z]+:?)? ", header.raw):
        raise ValueError(f"line {header.line} looks like a comment. Delete it, or if it is the header, its `# `")
    if not header.is_quoted and len(names) == 1 and _SENTENCE.fullmatch(names[0]):
        raise ValueError(f"line {header.line} looks like a task, not a header. Put a name for the column above it")


def _check_row(row: _Row, header: _Row, names: list[str], delimiter: str) -> None:
    if _REMARK.match(row.raw) or (row.raw.startswith("#") and len(row.cells) < len(names)):
        raise ValueError(f"line {row.line} looks like a comment. {_QUOTE_IT}")
    if row.cells == names and not row.is_quoted:
        raise ValueError(f"line {row.line} repeats the header. {_QUOTE_IT}")
    if row.width > len(names) or len(row.cells) < len(names):
        count = row.width if row.width > len(names) else len(row.cells)
        advice = f"end it with a {delimiter!r} for each empty cell"
        if count > len(names):
            advice = f"name every column, and put a cell that contains {delimiter!r} in double quotes"
        raise ValueError(
            f"line {row.line} has {count} cell{'s' * (count != 1)}, but the header on line {header.line} has "
            f"{len(names)}: {advice}"
        )


def _is_second_header(names: list[str], rows: list[_Row]) -> bool:
    """Its cells are units or usual names, or are words above every column of numbers."""
    top, rest = rows[0].cells[: len(names)], rows[1:]
    filled = [cell for cell in top if cell]
    if all(map(_UNIT.fullmatch, filled)) and not any(_UNIT.fullmatch(cell) for row in rest for cell in row.cells):
        return bool(rest)
    if len(filled) > 1 and all(cell.lower() in _COLUMNS for cell in filled):
        return True
    numeric = [at for at in range(len(top)) if len(rest) > 1 and all(_NUMBER.fullmatch(row.cells[at]) for row in rest)]
    above = [top[at] for at in numeric if top[at]]
    return bool(above) and not any(_NUMBER.fullmatch(cell) or _SENTENCE.fullmatch(cell) for cell in [*above, *filled])
