"""The fuzzers' targets without atheris: their seeds, seeded edits of those, and inputs that once got through."""

import io
import json
import random
import runpy
from pathlib import Path

import orjson
import pytest

from loopledger.events.chain import GENESIS, Row, link
from loopledger.events.errors import BadInput
from loopledger.events.export_file import Header, line_of
from loopledger.tools import import_run

FUZZ = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "fuzz" / "targets.py"))


@pytest.mark.parametrize("target", FUZZ["TARGETS"])
def test_a_parser_gives_a_sound_result_or_a_clear_error_for_edited_input(target):
    chance, seeds = random.Random(target), FUZZ["seeds"](target)
    for seed in seeds:
        FUZZ["TARGETS"][target](seed)
    for _ in range(40 if target in ("imports", "rehashed") else 400):
        data = bytearray(chance.choice(seeds))
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(3)] = chance.choices(chance.choice([*seeds, range(256)]), k=chance.randrange(4))
        FUZZ["TARGETS"][target](chance.randbytes(4) if target == "rehashed" else bytes(data))


@pytest.fixture
def events():
    return [orjson.loads(line) for line in FUZZ["seeds"]("imports")[0].splitlines()[1:]]


def test_the_export_that_is_edited_is_itself_taken_in(events):
    assert import_run(":memory:", io.BytesIO(FUZZ["chained"](events))).added == len(events) > 10


def test_an_export_nested_past_any_event_is_refused_though_its_hashes_hold(events):
    events[0]["payload"]["state"]["notes"] = "deep"
    payload = json.dumps(events[0]["payload"]).replace('"deep"', "[" * 900 + "]" * 900).encode()
    row = Row(**events[0] | {"payload": payload})
    row = row._replace(hash=link(GENESIS, row))
    header = Header(id=row.run_id, events=1, head=row.hash.hex()).model_dump_json().encode()
    with pytest.raises(BadInput, match="line 2: it is nested more deeply"):
        import_run(":memory:", io.BytesIO(header + b"\n" + line_of(row)))
