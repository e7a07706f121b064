"""Reading puzzles as people save them. Each comes out as 81 digits, `0` for an empty cell."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from ...engine import BadInput
from ..inputs import read_at_most
from .board import clash

_LONGEST_LINE = 2_000  # outside JSON
_NO_CELL = "which is no digit and no blank (. 0 _ * x -)"
_BLANKS = str.maketrans("._*xX", "00000")
_STRAY = re.compile(r"[^0-9._*xX]")
_SPACING = re.compile(r"[\s,;|/!\"'\[\]│┃║]")
_FIELD = re.compile(r"[^\s,;:|/#\"'()\[\]=]{20,}")
_LETTER = re.compile(r"[^\W\d_xX]")
_RULE = re.compile(r"(?=.*[-+=─━═—–])\D*")
_COMMENT = re.compile(r"(?<![,;\t])#.*|#[^A-Z].*|(^|\s)//.*|^```.*")  # but not a spreadsheet's #REF! in a cell
_REMARK = re.compile(r"(?<=[\d.|_*])[ ,;\t]+[(\"]?[^\W\d_xX][^\W\d_]{2}\D*$")  # words after a row's cells
_NUMBERING = re.compile(r"([^\W\d_xX]{1,2}\.? ?)?\d{1,4}[.):]?")  # a title such as "3." or "No. 3"
_SECTION = re.compile(r"\[([A-Za-z]+)\]")  # of an .sdk file
_MOVE = re.compile(r"[A-Z]\d{3,}")  # in the list after the grid of an .ss file, such as I305 or E12007
_JSON = re.compile(r"\[\s*([\[\]{\d\"]|null)|\{")
_COLUMN = re.compile(r"(puzzle|quiz|quizze|grid|sudoku|question|board|given)s?", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: str  # "" for a row of delimiters alone, which is nine empty cells or just a gap


class _Fault(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        self.cause, self.line = cause, line


def read_puzzles(source: Path | BinaryIO | bytes | str, name: str = "the input") -> list[str]:
    """Read all the puzzles in a file or a text, each as 81 digits with `0` for an empty cell.

    Args:
        source: A `Path`, an open binary file, or the content itself as `str` or `bytes`.
        name: What to call the source in an error message, unless it is a `Path`.

    Raises:
        BadInput: A puzzle cannot be read. The message gives the line and the cause.
    """
    if not isinstance(source, bytes | str):
        name = str(source) if isinstance(source, Path) else name
        try:
            source = read_at_most(source, 8, "puzzles")
        except OSError as error:
            raise BadInput(f"cannot read {name}: {error.strerror}.") from None
    try:
        text = source if isinstance(source, str) else source.decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    lines = re.split(r"\r\n|\r|\n", unicodedata.normalize("NFKC", text.replace("\ufeff", "")))
    lines = _without_extras(lines)
    bare = "\n".join("" if line.lstrip().startswith(("#", "```")) else line for line in lines)
    try:
        puzzles = _from_json(bare) if _JSON.match(bare.lstrip()) else list(_from_lines(lines))
    except _Fault as fault:
        raise BadInput(f"{name}, line {fault.line}: {fault.cause}.") from None
    if not puzzles:
        raise BadInput(f"no puzzle in {name}. A puzzle is 81 cells on one line, or nine lines of nine.")
    return puzzles


def _without_extras(lines: list[str]) -> list[str]:
    """Blanks what solving programs save beside a puzzle, and spells an empty cell that is written `-` as a dot."""
    kept, is_puzzle = list[str](), True
    has_sections = any(line.strip().lower() == "[puzzle]" for line in lines)
    for line in lines:
        if has_sections and (section := _SECTION.fullmatch(line.strip())):
            line, is_puzzle = "", section[1].lower() == "puzzle"
        kept.append(line if is_puzzle and not _MOVE.fullmatch(line.strip()) else "")
    if any(_has_dashes_for_blanks(line) for line in kept):
        return [line.replace("-", ".") if _is_dashed_row(line) else line for line in kept]
    return kept


def _has_dashes_for_blanks(line: str) -> bool:
    cells = _SPACING.sub("", line)
    return "-" in cells and bool(re.fullmatch(r"(?=.*\d)(?:[1-9-]{9}|.*[1-9-]{81}.*)", cells))


def _is_dashed_row(line: str) -> bool:
    """A ruled line between bands has more than nine dashes, or a `+`."""
    return _has_dashes_for_blanks(line) or _SPACING.sub("", line) == "-" * 9


def _cells(text: str, *counts: int) -> str:
    cells = _SPACING.sub("", text)
    if re.fullmatch(r"\d\.?\d*E\+\d\d", cells, re.IGNORECASE):
        raise _Fault(f"a spreadsheet has rounded the puzzle to the number {cells}; format its column as text")
    if stray := _STRAY.search(cells):
        raise _Fault(f"cell {stray.start() + 1} is {stray[0]!r}, {_NO_CELL}")
    if len(cells) not in counts:
        whole = "a row has 9" if 9 in counts and len(cells) < 20 else "a puzzle has 81"
        raise _Fault(f"found {len(cells)} cells, but {whole}")
    return cells.translate(_BLANKS)


def _from_lines(lines: list[str]) -> Iterator[str]:
    rows: list[_Row] = []
    header: tuple[str, int] | None = None
    for number, whole in enumerate(lines, 1):
        if len(whole) > _LONGEST_LINE:
            raise _Fault(f"it is longer than {_LONGEST_LINE:,} characters; give each puzzle its own line", number)
        # After a puzzle `#` starts a comment, but before one it may be part of an id, as in "Puzzle #4".
        line = _COMMENT.sub("", whole)
        if line.strip() and len(line) < 81 and _FIELD.search(whole):
            line = whole
        if not line.strip(" ") or (_RULE.fullmatch(line) and not _LETTER.search(line)):
            continue
        try:
            cells = _one_line_puzzle(line, header) or _spread_cells(_COMMENT.sub("", whole))
        except _Fault as fault:
            raise _Fault(fault.cause, number) from None
        except csv.Error as error:
            raise _Fault(str(error), number) from None
        if cells is not None and len(cells) < 81:
            rows.append(_Row(number, cells))
            continue
        yield from _grids(rows)
        rows = []
        if cells:
            yield cells
        else:
            header = _header(line) or header
    yield from _grids(rows)


def _split(line: str, delimiter: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _header(line: str) -> tuple[str, int] | None:
    """The delimiter and the position of the puzzle column, if this line names one."""
    for delimiter in ",;\t":
        for column, field in enumerate(_split(line, delimiter) if delimiter in line else []):
            if _COLUMN.fullmatch(field):
                return delimiter, column
    return None


def _one_line_puzzle(line: str, header: tuple[str, int] | None) -> str | None:
    """A puzzle written as one long word, whatever stands beside it."""
    words = [word for word in _FIELD.findall(line) if re.search(r"[0-9.]", word)]
    words = [word for word in words if len(word) == 81 or len(_LETTER.findall(word)) <= len(word) // 10]
    if header and len(fields := _split(line, header[0])) > max(header[1], 1):
        field = fields[header[1]]
        if words or len(field) >= 81 or re.search(r"\dE\+\d", field):
            return _cells(field.partition("#")[0], 81)
        if not field and any(fields) and len(fields) < 9:  # nine fields are a row of a grid under a title
            raise _Fault("the puzzle column is empty")
    if not words:
        return None
    # A word without blanks is the solution, and a short one an id: neither may stand in for a damaged puzzle.
    words = [word for word in words if len(word) > 40] or words
    puzzles = [word for word in words if not re.fullmatch("[1-9]+", word)] or words[:1]
    if len(puzzles) > 1:
        raise _Fault("found more than one puzzle; give each its own line, or name one column `puzzle` in a header")
    return _cells(puzzles[0], 81)


def _spread_cells(line: str) -> str | None:
    """The 9 or 81 cells of a line; "" for delimiters alone; None for a title."""
    line = _REMARK.sub("", line)
    if not (bare := _SPACING.sub("", line)):
        return ""
    for delimiter in ",;\t|":
        fields = _split(line.strip().removeprefix("|") if delimiter == "|" else line, delimiter)
        if len(fields) > 6 and any(re.fullmatch(r"[\d._*x](\.0)?", field) for field in fields):
            size = 81 if len(fields) > 80 else 9
            return _separate_cells(fields if any(fields[size:]) else fields[:size], 9, 81)
    if _NUMBERING.fullmatch(line.strip(" ")) or (len(_LETTER.findall(bare)) > 2 and len(_STRAY.sub("", bare)) < 70):
        return None
    return _cells(line, 9, 81)


def _separate_cells(values: list[Any], *counts: int) -> str:
    """Cells given one to a field, where an empty field is an empty cell."""
    cells = ["0" if value in (None, "", " ") else re.sub(r"(?<=^\d)\.0+$", "", str(value)) for value in values]
    for number, cell in enumerate(cells, 1):
        if len(cell) != 1:
            raise _Fault(f"cell {number} is {cell[:20]!r}, {_NO_CELL}")
    return _cells("".join(cells), *counts)


def _grids(rows: list[_Row]) -> list[str]:
    """Join rows nine at a time. A row of delimiters alone is read in whichever one way gives whole puzzles."""
    filled = [row for row in rows if row.cells]
    if not filled:
        return []
    readings = set(_consecutive(rows) if len(filled) < len(rows) else ())
    if len(filled) % 9 == 0:
        readings.add("".join(row.cells for row in filled))
    if not readings:
        first = filled[len(filled) // 9 * 9].line if len(filled) > 13 else filled[0].line
        count = len(filled) % 9 if len(filled) > 13 else len(filled)
        raise _Fault(f"the puzzle that starts here has {count} rows, but needs 9", first)
    ways = [re.findall(".{81}", reading) for reading in readings]
    if len(ways) > 1:
        ways = [grids for grids in ways if not any(map(clash, grids))]
    if len(ways) != 1:
        gap = next(row.line for row in rows if not row.cells)
        raise _Fault("this empty row could be part of a puzzle or a gap; write 0 in the cells of an empty row", gap)
    return ways[0]


def _consecutive(rows: list[_Row]) -> list[str]:
    """Up to two ways of reading the rows as runs of nine, with only empty rows between the runs."""
    ways: dict[int, list[str]] = {0: [""]}
    for at, row in enumerate(rows):
        so_far = list(dict.fromkeys(ways.pop(at, [])))[:2]
        if not row.cells:
            ways.setdefault(at + 1, []).extend(so_far)
        nine = [row.cells for row in rows[at : at + 9]]
        if len(nine) == 9 and nine.count("") <= 3:
            grid = "".join(cells or "0" * 9 for cells in nine)
            ways.setdefault(at + 9, []).extend(way + grid for way in so_far)
    return ways.get(len(rows), [])


def _from_json(text: str) -> list[str]:
    """One JSON value, or several in a row, as in JSON Lines or nine lines of arrays."""
    values: list[tuple[int, Any]] = []
    at, line = 0, 1
    while start := re.compile(r"[^\s,]").search(text, at):
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise _Fault(f"the JSON is not valid ({error.msg.lower()})", error.lineno) from None
        except (RecursionError, ValueError):
            raise _Fault("the JSON is nested too deeply, or has a number that is too long", line) from None
        values.append((line + text.count("\n", at, start.start()), value))
        at, line = end, line + text.count("\n", at, end)
    if len(values) > 1 and all(_is_row(value) for _, value in values):
        values = [(values[n][0], [row for _, row in values[n : n + 9]]) for n in range(0, len(values), 9)]
    puzzles: list[str] = []
    for line, value in values:
        try:
            for puzzle in _json_puzzles(value):
                puzzles.append(puzzle)
        except _Fault as fault:
            raise _Fault(f"in puzzle {len(puzzles) + 1}, {fault.cause}", line) from None
    return puzzles


def _is_cell(value: Any) -> bool:
    return not isinstance(value, list | dict) and (not isinstance(value, str) or len(value) <= 1)


def _is_row(value: Any) -> bool:
    if isinstance(value, list):
        return 0 < len(cast(list[Any], value)) < 20 and all(map(_is_cell, cast(list[Any], value)))
    return isinstance(value, str) and len(value) < 40


def _json_puzzles(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        fields = cast(dict[str, Any], value)
        key = next((key for key in fields if _COLUMN.fullmatch(key)), None)
        if key is None:
            raise _Fault("the object has no key `grid` or `puzzle`")
        yield from _json_puzzles(fields[key])
    elif isinstance(value, str):
        yield _cells(value, 81)
    elif not isinstance(value, list):
        raise _Fault(f"found {json.dumps(value)[:20]} in place of a string or an array")
    elif items := cast(list[Any], value):
        if all(map(_is_cell, items)):
            yield _separate_cells(items, 81)
        elif all(map(_is_row, items)):
            rows = [_cells(row, 9) if isinstance(row, str) else _separate_cells(row, 9) for row in items]
            yield _cells("".join(rows), 81)
        else:
            for item in items:
                yield from _json_puzzles(item)
