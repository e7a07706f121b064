import csv
import io

import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, stop
from loopledger.tools import export_csv


def rows_of(ledger, run_id):
    stream = io.BytesIO()
    written = export_csv(ledger, run_id, stream)
    rows = list(csv.DictReader(io.StringIO(stream.getvalue().decode(), newline="")))
    assert written == len(rows)
    return rows


def test_each_iteration_is_a_row_with_its_own_figures_and_the_running_ones(ledger, climb):
    ledger.run(climb, id="a", steps=9)
    columns = ["iteration", "complete", "score", "best", "stall", "steps", "calls", "usd", "total_tokens"]
    assert [[row[name] for name in [*columns, "objective.height"]] for row in rows_of(ledger, "a")] == [
        ["1", "true", "0.2", "0.2", "0", "2", "1", "0.1", "7", "0.2"],
        ["2", "true", "0.5", "0.5", "0", "2", "1", "0.1", "14", "0.5"],
        ["3", "true", "0.5", "0.5", "1", "2", "1", "0.1", "21", "0.5"],
        ["4", "true", "0.4", "0.5", "2", "2", "1", "0.1", "28", "0.4"],
        ["5", "false", "", "0.5", "2", "1", "1", "0.1", "35", ""],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1"])
def test_a_formula_stays_text_and_a_negative_number_stays_a_number(ledger, climb, text):
    ledger.run(climb, {"note": text, "scores": [-2.5]}, id=text, steps=2)
    (row,) = rows_of(ledger, text)
    assert (row["run_id"], row["candidate"], row["score"]) == (f"'{text}", f"'{text}", "-2.5")


def test_controls_are_spelt_out_and_a_semicolon_starts_no_formula(ledger, climb):
    ledger.run(climb, {"note": "\t=1\x1b[2J\n;=2"}, id="a", steps=2)
    assert rows_of(ledger, "a")[0]["candidate"] == r"\t=1\x1b[2J\n;'=2"


class Empty(BaseModel):
    pass


def test_the_best_eligible_measurement_stands_for_its_iteration(ledger):
    loop = Loop("many", state=Empty, minimize=True, stop=[stop.max_iterations(1)])

    @loop.phase
    def measure(state, ctx):
        ctx.observe(5, candidate="high")
        ctx.observe(3, candidate={"x": 1})
        ctx.observe(1, candidate="rejected", eligible=False)

    ledger.run(loop, id="a")
    (row,) = rows_of(ledger, "a")
    assert (row["score"], row["candidate"], row["eligible"]) == ("3.0", '{"x": 1}', "true")


@pytest.mark.parametrize(("name", "start"), [("cafe", b"run_id"), ("café", b"\xef\xbb\xbfrun_id")])
def test_a_file_with_accents_says_that_it_is_utf_8(ledger, climb, name, start):
    ledger.run(climb, id=name)
    export_csv(ledger, name, stream := io.BytesIO())
    assert stream.getvalue().startswith(start)
