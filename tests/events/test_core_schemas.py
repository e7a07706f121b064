"""What is read and written without pydantic's own schemas is what they would give."""

import shutil
import subprocess
import sys
from pathlib import Path

import orjson
import pytest
from pydantic import TypeAdapter

from loopledger.engine import Damaged, Ledger
from loopledger.engine.ledger import reader_of
from loopledger.events.chain import Row, payload_of, unseal
from loopledger.events.core_schemas import schema_for
from loopledger.events.lifecycle import KINDS
from loopledger.projections import LoopState, snapshots
from loopledger.projections.loop_state import fold

LEDGERS = sorted((Path(__file__).parents[1] / "compatibility").glob("*/ledger.db"))


@pytest.mark.parametrize("path", LEDGERS, ids=lambda path: path.parent.name)
def test_events_and_snapshots_are_as_pydantic_gives_them(path, tmp_path):
    adapter = TypeAdapter(list[LoopState], config={"ser_json_inf_nan": "strings", "ser_json_bytes": "hex"})
    with Ledger(shutil.copy(path, tmp_path)) as ledger:
        for run in ledger.list():
            view = LoopState()
            for row, event in reader_of(ledger).rows(run.id, upto=40):
                columns = {name: value for name, value in row._asdict().items() if name != "payload"}
                assert repr(event) == repr(type(event)(**payload_of(row), **columns))
                fold(view, event)
                packed = snapshots.pack(view)
                assert packed.endswith(b"\n" + adapter.dump_json([view], warnings=False)[1:-1])
                assert snapshots.pack(snapshots.unpack(packed)) == packed


def row_of(kind, payload):
    return Row("a", 2, kind, 2, 0, 0, 1, "act", orjson.dumps(payload), b"")


@pytest.mark.parametrize(
    "fields",
    [
        {"embedded": {"model": "", "vectors": ["?"]}},
        {"next": 1},
        {"calls": "many"},
        {"seq": 9},
        {"memories": [{"text": "", "x": 1}]},
    ],
)
def test_a_payload_of_another_shape_is_damage(fields):
    assert unseal(row_of("step", {"next": "act"}), None).next == "act"
    with pytest.raises(Damaged, match="not that of a step"):
        unseal(row_of("step", {"next": "act"} | fields), None)


def test_events_do_not_share_a_default_list():
    unseal(row_of("waiting", {}), None).on.append("mine")
    assert unseal(row_of("waiting", {}), None).on == []


def test_a_first_run_and_a_resume_import_nothing_heavy_and_leave_most_models_unbuilt(tmp_path):
    code = """
import sys
from pydantic import BaseModel
from loopledger.engine import Ledger, Loop, stop
from loopledger.events.models import Step

class State(BaseModel):
    n: int = 0

loop = Loop("count", state=State, stop=[stop.max_iterations(3)])

@loop.phase
def count(state, ctx):
    return {"n": state.n + 1}

for steps in (1, None):
    with Ledger("runs.db") as ledger:
        run = ledger.run(loop, id="a", steps=steps)
assert run.state.n == 3 and not Step.__pydantic_complete__
print(*{name.split(".")[0] for name in sys.modules})
"""
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"numpy", "pandas", "psycopg", "jsonschema", "jinja2", "rich", "typer", "cloudpickle"} & set(imported)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_schema(kind):
    assert schema_for(KINDS[kind].model)["cls"] is KINDS[kind].model
