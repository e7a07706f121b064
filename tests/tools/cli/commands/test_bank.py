import json

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.projections import dream
from loopledger.tools.cli import main


class Nothing(BaseModel):
    pass


@pytest.fixture
def bank(tmp_path, capsys):
    """`loopledger bank` on a ledger with two runs in the default bank, and one in another."""
    loop = Loop("tune", state=Nothing, stop=[stop.max_iterations(1)], dream=dream)

    @loop.phase
    def attempt(state, ctx):
        ctx.remember("Caching halved the [bold]latency\x1b[2J", strategy="cache", success=True)
        ctx.remember("A stale cache gave wrong answers", strategy="cache", success=False)
        ctx.remember("Batching raised the throughput", strategy="batch", success=True, importance=0.1)

    with Ledger(tmp_path / "runs.db") as ledger:
        for run_id, name in [("a:1", "default"), ("b", "default"), ("c", "other")]:
            ledger.run(loop, {}, id=run_id, bank=name)

    def invoke(*words):
        status = main(["bank", "--db", str(tmp_path / "runs.db"), *words])
        out, err = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()] if "--json" in words else (status, out + err)

    return invoke


def test_lessons_of_one_title_are_listed_once_with_their_runs(bank):
    assert {lesson["title"]: lesson["runs"] for lesson in bank("--json")} == {"cache succeeded": 2, "cache failed": 2}
    assert {lesson["run_id"] for lesson in bank("--json", "--bank", "other")} == {"c"}
    assert "cache failed" in bank()[1]


def test_a_search_finds_words_in_any_form_and_takes_them_as_text(bank):
    assert [found["id"] for found in bank("--json", "batches", '"NOT (')] == ["b:3", "a:1:3"]
    assert [found["title"] for found in bank("--json", "stale", "--kind", "lesson")] == ["cache failed"]
    assert bank("zebra") == (0, "Nothing in the bank 'default' matches.\n")


def test_a_lesson_is_shown_with_the_experiences_it_came_from(bank):
    [lesson] = [found for found in bank("--json", "--run", "a:1") if found["title"] == "cache succeeded"]
    assert [cited["id"] for cited in bank("--json", "--show", lesson["id"])[0]["cites"]] == ["a:1:1"]
    text = bank("--show", lesson["id"])[1]
    assert "cache succeeded once." in text
    assert "[bold]latency\\x1b[2J" in text and "\x1b" not in text


def test_success_rates_are_given_by_strategy(bank):
    assert bank("--json", "--rates") == [
        {"strategy": "batch", "tried": 2, "succeeded": 2, "rate": 1},
        {"strategy": "cache", "tried": 4, "succeeded": 2, "rate": 0.5},
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--show", "b"], "such as first:12"),
        (["--show", "b:99"], "no memory 99"),
        (["--run", "bb"], "'bb'"),
        (["cache", "--rates"], "only one of"),
        (["--kind", "idea"], "lesson"),
    ],
)
def test_bad_input_is_named(bank, words, message):
    status, text = bank(*words)
    assert status == 2
    assert message in text
