import csv
import io
import json
import re

import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, effect, stop
from loopledger.tools.cli import main

TEMPLATE = "=You are a patient clerk who answers questions about orders. " * 20 + "Where is ORD-2026-{}? Be brief."


class Nothing(BaseModel):
    pass


def answer(prompt: str) -> str:
    if "4403" in prompt:
        raise ConnectionError("\x1b[31maway")
    return "=1+1"


@pytest.fixture
def clerk(ledger):
    loop = Loop("clerk", state=Nothing, stop=[stop.max_iterations(1)])

    @loop.phase
    def serve(state, ctx):
        ctx.map(effect(answer, cost=0.01), [TEMPLATE.format(4400 + n) for n in range(20)], return_exceptions=True)

    ledger.run(loop, id="first", tags={"customer": "acme"})
    ledger.run(loop, id="untagged")
    ledger.fork("first", "second", stop=[stop.max_iterations(2)])
    ledger.resume(loop, "second")


@pytest.fixture
def objects(cli, capsys):
    def run(*words):
        assert main([*words, "--json"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def test_calls_are_searched_grouped_and_exported(clerk, cli, objects):
    assert cli("calls", "--contains", "ORD-2026-4417")[1].count("ORD-2026-4417") == 3
    found = objects("calls", "second", "--contains", "ORD-2026-4417")
    assert [each["arguments"]["args"] for each in found] == [[TEMPLATE.format(4417)]]
    groups = objects("calls", "--by", "tag:customer")
    assert [(each["tag:customer"], each["attempts"], each["failures"], each["usd"]) for each in groups] == [
        *(("acme", 40, 2, 0.4), (None, 20, 1, 0.2))
    ]
    assert [each["run"] for each in objects("calls", "--by", "run")] == ["first", "untagged", "second"]
    assert "60 attempts, 3 failures. Spent $0.60." in cli("calls", "--by", "day")[1]
    seconds = sorted((each["seconds"] for each in objects("calls")), reverse=True)
    assert [each["seconds"] for each in objects("calls", "--slowest", "3")] == seconds[:3]
    rows = list(csv.DictReader(io.StringIO(cli("calls", "first", "--csv")[1])))
    assert list(rows[0]) == list(found[0])
    assert (len(rows), rows[0]["result"]) == (20, "'=1+1")
    assert json.loads(rows[17]["arguments"])["args"] == [TEMPLATE.format(4417)]
    assert "\x1b" not in cli("calls", "--outcome", "failed")[1]
    assert [cli("calls", *words)[0] for words in (["--by", "week"], ["nobody"], ["--since", "monday"])] == [2] * 3


def test_the_log_has_whole_arguments_and_failed_calls(clerk, cli, objects):
    assert TEMPLATE.format(4417) in json.dumps(objects("log", "first", "--after", "30"))
    assert [each["error"]["type"] for each in objects("log", "first", "--kind", "failed")] == ["ConnectionError"]
    assert "loopledger calls --contains" in cli("export", "first", "-o", "first.jsonl")[2]


def test_the_list_adds_up_to_what_was_paid(clerk, cli, objects):
    listed = cli("list")[1]
    assert (re.findall(r" \$(\S+)", listed), re.findall(r"\(\$(\S+)\)", listed)) == (["0.20"] * 3, ["0.20"])
    fork = objects("list")[0]
    assert (fork["paid"]["usd"], fork["tags"], fork["parent"]["run_id"]) == (0.2, {"customer": "acme"}, "first")
    assert fork["started"].endswith("+00:00")


def test_the_log_names_the_money_of_calls_that_a_kill_cut_off(ledger, cli):
    loop, deadly = Loop("killed", state=Nothing, stop=[stop.max_iterations(1)]), [SystemExit]

    def dies() -> None:
        if deadly:
            raise deadly.pop()

    @loop.phase
    def serve(state, ctx):
        ctx.call(effect(dies, reserve=0.5))

    with pytest.raises(SystemExit):
        ledger.run(loop, id="a")
    ledger.fork("a", "b", at=2)  # as a kill leaves it, with no event for the call's end
    ledger.resume(loop, "b")
    assert "1 call had been cut off, at the cost of what was reserved: $0.50" in cli("log", "b")[1]
