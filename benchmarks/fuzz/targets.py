"""What must hold for any bytes given to each of the project's parsers, and a few good inputs to start from."""

import io
import json
import math
import re
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy
import orjson
from pydantic import BaseModel

from loopledger.engine import Context, Ledger, LedgerError, Loop, effect, stop
from loopledger.events.chain import GENESIS, Row, link
from loopledger.events.errors import BadInput, ValueRefused
from loopledger.events.export_file import Header, line_of
from loopledger.events.values.delta import diff, patch, size
from loopledger.events.values.tree import decode, encode, identical
from loopledger.events.values.untagged import jsonable
from loopledger.loops.grasp.puzzles import read_puzzles
from loopledger.loops.metrics import MetricError, read_metrics, read_score, read_spend
from loopledger.loops.spearpoint.suites import read_tasks
from loopledger.tools import export_csv, export_run, import_run

GRID = "039250040458000912100049005003006200000708100000592400000120809020904630910083504"
ROWS = re.findall(".{9}", GRID)
ODD = [None, True, 0, -1, 1, 2**63 - 1, 1e308, "", "a", [], [[]], {}, {"a": 1}, {"$float": "nan"}, {"$float": "inf"}]
ODD += [{"$tuple": 1}, {"$new": 1}, {"$parts": [[0, 1]]}, {"$keys": {"a": 1}}, {"$ref": "a"}, "\0"]


def puzzles(data: bytes) -> None:
    with suppress(BadInput):
        found = read_puzzles(data)
        assert all(re.fullmatch("[0-9]{81}", puzzle) for puzzle in found)
        assert read_puzzles("\n".join(found)) == found


def metrics(data: bytes) -> None:
    output = data.decode(errors="replace")
    for name, value in read_metrics(output).items():
        assert math.isfinite(value) and read_score(output, name) == value
    with suppress(MetricError):
        assert math.isfinite(read_score(output))
    with suppress(MetricError):
        assert all(amount is None or amount >= 0 for amount in read_spend(output))


def tasks(data: bytes) -> None:
    for suffix in (".csv", ".jsonl"):
        with tempfile.NamedTemporaryFile(suffix=suffix, buffering=0) as file, suppress(BadInput):
            file.write(data)
            assert read_tasks(file.name)


def tags(data: bytes) -> None:
    with suppress(orjson.JSONDecodeError, ValueRefused):
        value = decode(orjson.loads(data))
        json.dumps(jsonable(value), allow_nan=False)
        tree = orjson.loads(orjson.dumps(encode(value)))
        assert identical(encode(decode(tree)), tree)


def changes(data: bytes) -> None:
    """Two JSON values, on a line each: an old value and a stored change, and then an old value and a new one."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError, ValueRefused):
        first, second = (orjson.loads(line) for line in data.partition(b"\n")[::2])
        old, new = encode(first), encode(second)
        try:
            assert identical(patch(old, diff(old, new)), new)
        except ValueRefused as refusal:
            raise AssertionError("its own change was refused") from refusal
        assert size(patch(old, second)) <= size(old) + size(second)


def imports(data: bytes) -> None:
    """An export that is taken in must verify, and be readable."""
    with Ledger(":memory:") as ledger:
        try:
            run_id = import_run(ledger, io.BytesIO(data)).id
        except BadInput:
            assert ledger.list() == []
            return
        assert ledger.verify(run_id).ok
        with suppress(LedgerError):
            run = ledger.get(run_id)
            _ = run.state, run.best and run.best.state, run.question, run.config, run.history, run.pareto.ranks()
            _ = run.stall, run.spent.usd, run.started, ledger.list(tags={"a": "b"}), ledger.bank(run.bank).recall("a")
            export_csv(ledger, run_id, io.BytesIO())


def rehashed(data: bytes) -> None:
    """The hashes keep nearly all edits from the fold, so here the bytes choose edits and the chain is made anew."""
    lines = [orjson.loads(line) for line in _export().splitlines()[1:]]
    for line, high, low, choice in zip(*[iter(data[:16])] * 4, strict=False):
        places = _places(lines[line % len(lines)], "payload")
        holder, key = places[(high * 256 + low) % len(places)]
        if choice % 32 < len(ODD):
            holder[key] = orjson.loads(orjson.dumps(ODD[choice % 32]))
        elif key != "payload":
            del holder[key]
    imports(chained(lines))


def _places(holder: Any, key: Any) -> list[tuple[Any, Any]]:
    value = holder[key]
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [(holder, key), *(place for inner in keys for place in _places(value, inner))]


def chained(lines: list[dict[str, Any]]) -> bytes:
    """An export of these events, with the right hashes."""
    head, written = GENESIS, b""
    for line in lines:
        row = Row(**line | {"payload": orjson.dumps(line["payload"])})
        head = link(head, row)
        written += line_of(row._replace(hash=head))
    header = Header(id=lines[-1]["run_id"], events=len(lines), head=head.hex())
    return header.model_dump_json().encode() + b"\n" + written


class Notes(BaseModel):
    notes: list[str] = []


@cache
def _export() -> bytes:
    """A fork whose history has calls, measurements, memories, a question, a failure and a new limit."""
    rules = [stop.patience(5, 0.1), stop.budget(usd=1), stop.target(9), stop.pareto_stable(9), stop.timeout(999)]
    loop = Loop("notes", state=Notes, objectives={"n": "max"}, stop=rules)

    @loop.phase
    def write(state: Notes, ctx: Context[Notes]) -> dict[str, Any]:
        note = ctx.call(effect(str, reserve=0.01, cache=True), ["a" * 200, ctx.iteration])
        ctx.observe(score=ctx.iteration, objectives={"n": 1}, candidate="a")
        ctx.remember("a note", strategy="a", success=True, features={"a": ctx.now().year})
        if ctx.iteration == 2:
            ctx.ask("Go on?")
            assert ctx.run_id == "b"
        return {"notes": [*state.notes, note]}

    with Ledger(":memory:") as ledger:
        ledger.run(loop, id="a", tags={"a": "b"})
        ledger.answer("a", "yes", by="a")
        with suppress(AssertionError):
            ledger.resume(loop, "a")
        ledger.fork("a", "b", state={"notes": ["a"]})
        ledger.resume(loop, "b", stop=[stop.max_iterations(2)])
        export_run(ledger, "b", file := io.BytesIO())
    return file.getvalue()


def seeds(target: str) -> list[bytes]:
    values = [(1,), {1}, frozenset("a"), deque([1], 2), {1: 2}, 2**70, math.inf, 1j, "\ud800", b"a", Decimal(1), Path()]
    values += [datetime(2025, 1, 2, tzinfo=UTC), time(1), date(2025, 1, 2), timedelta(1), UUID(int=1)]
    values += [numpy.ones((1, 2)), numpy.array(["a"]), numpy.int8(1)]
    old = {"a": [[n, "b" * 40] for n in range(4)], "b": "c" * 400, "c": 1}
    new = {"a": [*old["a"][2:], [0, "b" * 40, 1], 5], "b": "c" * 400 + "d"}
    texts = {
        "puzzles": [
            *(GRID, f"id,puzzle\n1,{GRID} # a", "No. 1\n" + "\n---+---\n".join(ROWS), json.dumps({"grid": ROWS})),
            *("\n".join(map(",".join, ROWS)) + "\n,,,,,,,,", json.dumps([list(map(int, row)) for row in ROWS])),
        ],
        "metrics": [
            "loss: 0.5, acc=1e-3\n0.9",
            "METRIC score=1\nspent_usd=0.1 spent_tokens=3",
            "\x1b[1mtest (a): 5 ms",
        ],
        "tasks": ['Title\n\nprompt,answer\n"a, b",c\n', "sep=;\na;b\n1;2\n", '{"a": 1}\n[2]\n', "```\ntext\na\n```"],
        "tags": [json.dumps(encode(value)) for value in values],
        "changes": [f"{json.dumps(old)}\n{json.dumps(second)}" for second in (new, diff(old, new))],
        "rehashed": ["\0\0\0\0"],
    }
    return [_export()] if target == "imports" else [text.encode() for text in texts[target]]


TARGETS: dict[str, Callable[[bytes], None]] = {
    target.__name__: target for target in (puzzles, metrics, tasks, tags, changes, imports, rehashed)
}
