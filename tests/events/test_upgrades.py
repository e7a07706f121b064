import orjson
import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, stop
from loopledger.events.chain import GENESIS, link, unseal
from loopledger.events.errors import Damaged, LedgerError
from loopledger.events.lifecycle import KINDS
from loopledger.events.upgrades import UPGRADES


class Nothing(BaseModel):
    pass


@pytest.fixture
def first_row(ledger):
    loop = Loop("idle", state=Nothing, stop=[stop.max_iterations(1)])

    @loop.phase
    def wait(state, ctx):
        pass

    ledger.start(loop, Nothing(), id="a")
    return ledger._log.events.read("a", 0, 1)[0]


def sealed(row, **columns):
    row = row._replace(**columns)
    return row._replace(hash=link(GENESIS, row))


def without_loop_version(row):
    payload = orjson.loads(row.payload)
    payload["definition"].pop("version", None)
    return sealed(row, version=1, payload=orjson.dumps(payload))


def test_every_upgrade_is_of_an_older_version_of_a_kind():
    assert set(UPGRADES) <= {(name, older) for name, kind in KINDS.items() for older in range(1, kind.version)}


def test_an_old_payload_is_read_as_todays_model(first_row):
    event = unseal(without_loop_version(first_row), GENESIS)
    assert (event.version, event.definition.version) == (1, 1)


def test_the_hash_is_checked_against_the_stored_bytes(first_row):
    with pytest.raises(Damaged):
        unseal(without_loop_version(first_row)._replace(hash=first_row.hash), GENESIS)


def test_a_newer_version_is_refused_by_name(first_row):
    with pytest.raises(LedgerError, match="has format version 99"):
        unseal(sealed(first_row, version=99), GENESIS)


def test_a_proposer_that_failed_under_the_first_release_shows_so():
    proposal = {"command": {"status": 1}, "error": "the proposer exited with 1", "commit": None, "refusal": None}
    lifted = UPGRADES["call_finished", 1]({"name": "propose", "key": "k.1", "result": proposal})
    assert (lifted["outcome"], lifted["returned"], lifted["result"]) == ("failed", True, proposal)
