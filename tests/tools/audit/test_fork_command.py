import csv
import io
from pathlib import Path

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from loopledger.engine import Loop, effect, stop
from loopledger.tools import diff, diff_field, export_csv, export_spans, report, what_if

TEMPLATE = "You are a patient clerk. " * 200 + "Where is ORD-2026-{}? " + "Be brief. " * 200


class Style(BaseModel):
    prompt: str = "Answer"
    limits: dict[str, tuple[float, float]] = {"gpt-4.1": (0, 1)}


class Desk(BaseModel):
    orders: list[int] = list(range(4400, 4420))
    style: Style = Style()
    replies: dict[int, str] = {}
    note: str | None = None
    labels: dict[str, str] = {}


def answer(prompt: str) -> str:
    return "=soon"


clerk = Loop("clerk", state=Desk, stop=[stop.max_iterations(1)])


@clerk.phase
def serve(state, ctx):
    return {"replies": {n: ctx.call(effect(answer, cost=0.01), TEMPLATE.format(n)) for n in state.orders}}


@pytest.fixture(autouse=True)
def first(ledger):
    ledger.run(clerk, id="a")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("orders.json", b"[1,\r\n2]"),
        ("orders.json", "[1, 2]".encode("utf-8-sig")),
        ("orders.txt", "[1, 2]".encode("utf-16")),
        ("orders.jsonl", b"1\r2\r"),
        ("ORDERS.JSONL", b"1\r\n\r\n2\r\n"),
    ],
)
def test_set_reads_a_file_however_it_was_saved(cli, name, content):
    Path(name).write_bytes(content)
    assert cli("fork", "a", "--id", "b", "--set", f"orders=@{name}", "--json")[1]["state"]["orders"] == [1, 2]


def test_set_takes_paths_and_long_texts_and_says_what_is_wrong(cli):
    Path("prompt.txt").write_text(text := "42 é\n" * 40_000, encoding="utf-8")
    sets = ["style.prompt=@prompt.txt", "orders.-1=7", "style.limits.gpt-4.1.1=0.5", "replies.4400=12"]
    state = cli("fork", "a", "--id", "b", *(f"--set={each}" for each in sets), "--json")[1]["state"]
    assert state["style"] == {"prompt": text, "limits": {"gpt-4.1": [0, 0.5]}}
    assert (state["orders"][-2:], state["replies"]["4400"]) == ([4418, 7], "12")
    Path("bad.json").write_text("[1]\n[2]\n")
    for pair, message in {
        "orders=@bad.json": "line 2",
        "orders=@none": "cannot read",
        "style.promt=x": "prompt",
    }.items():
        status, _, said = cli("fork", "a", "--id", "c", "--set", pair)
        assert (status, message in said) == (2, True)


def test_a_number_needs_no_quotes_where_the_type_takes_only_text(ledger, cli):
    state = cli("fork", "a", "--id", "b", "--set", "note=1.10", "--set", "labels.new=true", "--json")[1]["state"]
    assert (state["note"], state["labels"]) == ("1.10", {"new": "true"})
    assert cli("fork", "a", "--id", "c", "--result", "2=42")[0] == 0  # the call's start, which has no result
    assert ledger.resume(clerk, "c").state.replies[4400] == "42"
    assert "record of 'a'" in cli("calls", "c")[2]
    for other in ("2=b", "3=b"):
        assert "only one result" in cli("fork", "a", "--id", "d", "--result", "2=a", "--result", other)[2]


def test_a_field_may_lead_through_a_key_with_a_dot_and_diff_marks_inherited_money(ledger, cli):
    ledger.fork("a", "b", state={"style.limits.gpt-4.1.1": 0.5})
    assert cli("diff", "a", "b", "--field", "style.limits.gpt-4.1", "--json")[1]["b"] == 0.5
    assert "[0.0, 0.5]" in cli("log", "b", "--field", "style.limits.gpt-4.1")[1]
    assert {each.path: each.b for each in diff(ledger, "a", "b").differences}["inherited.usd"] == 0.2


def test_a_replaced_result_is_marked_wherever_it_is_shown(ledger, cli):
    redo = cli("fork", "a", "--id", "again", "--redo", "answer", "--json")[1]["redo"]
    assert redo == {"calls": 20, "usd": 0.2, "tokens": 0}
    assert "replaces the result of answer(" in cli("fork", "a", "--id", "b", "--result", "5=12")[1]
    assert ledger.resume(clerk, "b").state.replies[4401] == "12"
    for words in (["show", "b"], ["log", "b"], ["calls", "b"], ["diff", "a", "b"]):
        assert "replaced" in cli(*words)[1].lower()
    assert report(ledger, "b").count(">replaced<") == 2
    export_spans(ledger, "b", spans := InMemorySpanExporter())
    assert [span.attributes.get("loopledger.outcome") for span in spans.get_finished_spans()].count("replaced") == 1


def test_the_report_shows_what_sets_each_long_prompt_apart(ledger):
    page = report(ledger, "a")
    assert [n for n in range(4400, 4420) if f"ORD-2026-{n}" not in page] == []


def test_diff_counts_and_lists_every_item(ledger, cli):
    orders = [*range(4401, 4420), 1]
    ledger.fork("a", "b", before="serve", state={"orders": orders}, results={7: "late", 9: "lost"})
    ledger.resume(clerk, "b")
    assert diff(ledger, "a", "b").counts == {"orders": 20, "replies": 4}
    assert [(item.key, item.change, item.a, item.b) for item in diff_field(ledger, "a", "b", "replies")] == [
        (4400, "removed", "=soon", None),
        (4402, "changed", "=soon", "late"),
        (4403, "changed", "=soon", "lost"),
        (1, "added", None, "=soon"),
    ]
    rows = list(csv.DictReader(io.StringIO(cli("diff", "a", "b", "--field", "replies", "--csv")[1])))
    assert rows[1] == {"path": "state.replies[4402]", "key": "4402", "change": "changed", "a": "'=soon", "b": "late"}
    assert cli("diff", "a", "b", "--field", "replies.4403", "--json")[1]["b"] == "lost"
    assert "Did you mean 'replies'" in cli("diff", "a", "b", "--field", "reply")[2]


def test_an_unfinished_child_counts_with_what_it_has_spent_everywhere(ledger, cli):
    child, caller = Loop("child", state=Desk, ends=["done"]), Loop("caller", state=Desk, stop=[stop.budget(100)])

    @child.phase
    def work(state, ctx):
        ctx.call(effect(answer, cost=0.25), "first")
        ctx.ask("Go on?", bool)
        ctx.finish("done")

    @caller.phase
    def delegate(state, ctx):
        ctx.call(effect(answer, cost=0.5), "own")
        ctx.child(child, budget=77)

    ledger.run(caller, id="top")
    for spent, paid in ((0.75, 0.5), (1.5, 1.0)):
        export_csv(ledger, "top", file := io.BytesIO())
        rows = list(csv.DictReader(io.StringIO(file.getvalue().decode())))
        assert [sum(float(row[column]) for row in rows) for column in ("usd", "paid_usd")] == [spent, paid]
        export_spans(ledger, "top", spans := InMemorySpanExporter())
        assert spans.get_finished_spans()[-1].attributes["loopledger.usd"] == spent
        answered = what_if(ledger, "top", [stop.max_iterations(9)])
        assert (answered.spent.usd, answered.saved.usd) == (spent, 0)
        page = report(ledger, "top")
        assert f'<dd class="big">${spent:.2f}</dd>' in page and "$77" not in page and "$78" not in page
        assert cli("show", "top", "--json")[1]["paid"]["usd"] == paid
        ledger.answer("top", True)
        ledger.resume(caller, "top")


def test_the_report_counts_an_attempt_that_never_ended_as_calls_does(ledger):
    ledger.fork("a", "b", at=2)  # in the middle of the first call
    ledger.resume(clerk, "b")
    assert 'data-label="Calls">20</td><td class="n" data-label="Failures">1</td>' in report(ledger, "b")
