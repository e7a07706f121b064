import json
import re

import pytest

from loopledger.events.errors import BadInput
from loopledger.loops.grasp.puzzles import read_puzzles

GRID = "000010048000670000091500200000000000307000000800000092000900006040820003160300084"  # row 4 is empty
OTHER = "039250040458000912100049005003006200000708100000592400000120809020904630910083504"
SOLVED = "639251748458367912172849365583416297294738156761592483346125879825974631917683524"
DIAGONAL = "".join(f"{digit}000000000" for digit in range(1, 9)) + "0"
DOTS = GRID.replace("0", ".")


def rows(grid=GRID):
    return [grid[at : at + 9] for at in range(0, 81, 9)]


def table(delimiter, blank="0", grid=GRID, end=""):
    return "".join(delimiter.join(blank if c == "0" else c for c in row) + end + "\n" for row in rows(grid))


def boxed(rule):
    lines = ["| " + " | ".join(" ".join(row[at : at + 3]) for at in (0, 3, 6)) + " |" for row in rows(DOTS)]
    return "\n".join([rule, *lines[:3], rule, *lines[3:6], rule, *lines[6:], rule])


NESTED = [[int(digit) for digit in row] for row in rows()]
ONE = {
    **{f"blank {blank}": GRID.replace("0", blank) for blank in "._*xX0"},
    **{f"nine lines with {d!r}": table(d, ".") for d in ["", " ", ",", ", ", ";", "\t", "|"]},
    **{f"empty cells with {d!r}": table(d, "") for d in ",;\t"},
    **{f"rules of {rule[:2]}": boxed(rule) for rule in ["+-------+-------+", "------+------", "*-----*", "├───┼───┤"]},
    **{f"nine lines of {blank}": table(" ", blank) for blank in "x_*"},
    "a trailing delimiter": table(",", "", end=","),
    "a markdown fence": f"```text\n{table(' ')}```",
    "a markdown table": "".join(f"| {line} |\n" for line in table(" | ", " ").splitlines()),
    "quoted cells": "".join(f'"{line}"\n' for line in table('","', "").splitlines()),
    "cells saved as floats": re.sub(r"\d", r"\g<0>.0", table(",", "")),
    "empty rows around a table": ",,,,,,,,\n" + table(",", "") + ",,,,,,,,\n,,,,,,,,\n",
    "empty rows between the bands": table(",").replace("\n", "\n,,,,,,,,\n"),
    "a title and a header over a table": "Sudoku,,,,,,,,\nA,B,C,D,E,F,G,H,I\n" + table(",", ""),
    "81 spaced cells": " ".join(GRID),
    "81 empty or full fields": ",".join(GRID).replace("0", ""),
    "rows on one line": "/".join(rows(DOTS)),
    "a comment beside a row": table("").replace("\n", " first row\n", 1).replace("8\n", "8 # 12\n"),
    "flat JSON": json.dumps([int(digit) for digit in GRID]),
    "nested JSON": json.dumps(NESTED, indent=2),
    "JSON with null": json.dumps([[digit or None for digit in row] for row in NESTED]),
    "JSON with dots": json.dumps([list(row) for row in rows(DOTS)]),
    "JSON rows": "# mine\n" + json.dumps(rows()),
    "a JSON object": json.dumps({"id": 7, "grid": GRID}),
    "nine arrays": ",\n".join(map(str, NESTED)),
    "an id and a rating": f"00015097c6c3 {GRID}  7.2",
    "a numbered id": f"Puzzle #4: {GRID}",
    "a long id": f"123456789012345678901234,{GRID}",
    "a solution after": f"{DOTS}:1:{SOLVED}",
    "a solution before": f"{SOLVED},{GRID}",
    "a comment": f"{GRID}# from the paper, 2nd page",
    "a puzzle commented out": f"# {OTHER}\n{GRID}",
    "a header": f'id,"notes, if any",Puzzle,solution\n1,"nice, short",{GRID},{SOLVED}\n,,,\n',
    "a header with semicolons": f"attempt;quizzes\n{OTHER};{GRID}\n",
    "BOM, CRLF and blank lines": "\ufeff\r\n" + table("").replace("\n", "\r\n\r\n"),
    "autocorrected dots": DOTS.replace("...", "…"),
    "titles": f"[Puzzle]\nSaved 2024-01-15 10:00:00\nNo. 5\n{GRID}",
}
TWO = {
    "lines": f"{GRID}\n\n{OTHER}\n",
    "titled grids": f"Grid 01\n{table('')}Grid 02\n{table('', grid=OTHER)}",
    "numbered grids": f"1.\n{table('')}2.\n{table('', grid=OTHER)}",
    "tables with an empty row between": table(",", "") + ",,,,,,,,\n" + table(",", "", OTHER),
    "a JSON array": json.dumps([GRID, OTHER]),
    "JSON Lines": f'{{"puzzle": {NESTED}}}\n{{"puzzle": "{OTHER}"}}',
}
BAD = {
    f"{OTHER}\n{GRID[:80]}": "line 2: found 80 cells, but a puzzle has 81",
    f"{GRID}1": "line 1: found 82 cells",
    f"7 {GRID[:80]} {SOLVED}": "line 1: found 80 cells",
    " ".join(GRID[:80]): "line 1: found 80 cells",
    f"# a\n\n{GRID[:4]}o{GRID[5:]}": "line 3: cell 5 is 'o'",
    GRID.replace("0", "o"): "line 1: cell 1 is 'o'",
    f"{OTHER}\n{GRID.replace('0', 'o')}": "line 2: cell 1 is 'o'",
    table("").replace("307", "3l7"): "line 5: cell 2 is 'l'",
    table("").replace("307", "37"): "line 5: found 8 cells, but a row has 9",
    table(",").replace("3,0,7", "3,10,7"): "line 5: cell 2 is '10'",
    table(",", "").replace("3,,7", "3,#REF!,7"): "line 5: cell 2 is '#REF!'",
    table(",", "").replace("3,,7", "3,7"): "line 5: found 8 cells",
    "Grid 01\n" + "\n".join(rows()[:8]) + "\nGrid 02\n" + table(""): "line 2: the puzzle that starts here has 8 rows",
    ",,,,,,,,\n" + table(",", "", DIAGONAL): "line 1: this empty row could be part of a puzzle or a gap",
    f"puzzle,solution\n,{SOLVED}": "line 2: found 0 cells",
    "id,puzzle\n1,3.925E+79": "line 2: a spreadsheet has rounded",
    f"id,puzzle\n1,\n2,{GRID}": "line 2: the puzzle column is empty",
    f"{GRID},{OTHER}": "line 1: found more than one puzzle",
    json.dumps([GRID, OTHER[1:]]): "line 1: in puzzle 2, found 80 cells",
    json.dumps([10] + [0] * 79): "cell 1 is '10'",
    "[[1,2,\n3": "line 2: the JSON is not valid",
    "[" * 500_000: "nested too deeply",
    '{"cells": 1}': "no key `grid` or `puzzle`",
    "# nothing\n": "no puzzle in the input",
}


@pytest.mark.parametrize("form", ONE)
def test_a_puzzle_reads_the_same_however_it_was_saved(form):
    assert read_puzzles(ONE[form].encode()) == [GRID]


@pytest.mark.parametrize("form", TWO)
def test_several_puzzles_keep_their_order(form):
    assert read_puzzles(TWO[form]) == [GRID, OTHER]


@pytest.mark.parametrize("text", BAD, ids=BAD.values())
def test_a_fault_is_named_with_its_line(text):
    with pytest.raises(BadInput) as caught:
        read_puzzles(text)
    assert BAD[text] in str(caught.value)


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("latin-1", 2)])
def test_a_file_that_is_not_utf8_is_refused(tmp_path, encoding, line):
    (path := tmp_path / "puzzles.txt").write_text(f"{GRID}\n# café\n", encoding)
    with pytest.raises(BadInput, match=rf"puzzles.txt, line {line}: the text is not UTF-8"):
        read_puzzles(path)


_GIVENS = "000010048000670000091500200000000000307000000800000092000900006040820003160300084"
_ROWS = [_GIVENS[at : at + 9].replace("0", ".") for at in range(0, 81, 9)]
_GRID = "\n".join(_ROWS)


@pytest.mark.parametrize(
    "saved",
    [
        f"[Puzzle]\n{_GRID}\n[State]\n{_GRID.replace('.', '5', 1)}\n[PencilMarks]\n12,3,45\n",
        "".join(f"{row[:3]}|{row[3:6]}|{row[6:]}\n" + "-----------\n" * (at in (2, 5)) for at, row in enumerate(_ROWS))
        + "\nI005\nE12007\nI803\n",
        _GRID.replace(".", "-"),
        " ".join(_GRID.replace(".", "-")).replace("\n ", "\n"),
        _GIVENS.replace("0", "-"),
    ],
    ids=["sdk", "ss", "dashes", "spaced dashes", "dashes on one line"],
)
def test_what_solving_programs_save_is_read_as_its_one_puzzle(saved):
    assert read_puzzles(saved) == [_GIVENS]
