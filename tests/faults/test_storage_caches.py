"""Every table but `events` is a cache. Whatever is done to one, the answers stay right or `verify` says why not."""

import pytest

from loopledger.engine import Ledger
from loopledger.events.errors import StorageFailed

from .counting import counting, sql, uninterrupted

TABLES = ["snapshots", "memories", "tallies", "bank_counts", "index_seal", "requests", "_sqlite_migrations"]
TABLES += ["tags", "run_statuses"]
TABLES += [f"memories_fts_{part}" for part in ("data", "idx", "docsize", "config")]
EMPTY_SEARCH = "INSERT INTO memories_fts (memories_fts) VALUES ('delete-all')"
DAMAGE = [
    *(f"DELETE FROM {table}" for table in TABLES),
    ";".join(f"DELETE FROM {table}" for table in TABLES),
    ";".join(f"DELETE FROM {table}" for table in reversed(TABLES)),
    EMPTY_SEARCH,
    "UPDATE memories_fts_data SET block = x'ffffffffffff'",
    "DELETE FROM memories WHERE number = 2",
    "UPDATE memories SET body = 'garbage'",
    "UPDATE memories SET body = replace(body, 'counted', 'mounted')",
    "UPDATE tallies SET tried = tried + 1",
    "UPDATE run_statuses SET status = 'failed'",
    "UPDATE tags SET tag = ''",
    "UPDATE bank_counts SET amount = 0",
    "UPDATE tallies SET succeeded = NULL",
    "ALTER TABLE tallies DROP COLUMN succeeded",
    "ALTER TABLE snapshots DROP COLUMN body",
    "UPDATE snapshots SET body = NULL",
    "UPDATE snapshots SET body = substr(body, 1, 200)",
    """UPDATE snapshots SET body = replace(body, '"n":3', '"n":9')""",
    "INSERT INTO requests VALUES ('a', 'finished')",
]


@pytest.fixture
def path(tmp_path):
    with Ledger(tmp_path / "runs.db") as ledger:
        ledger.run(counting(5), id="a", steps=3, tags={"team": "x"})
    return tmp_path / "runs.db"


def answers(ledger):
    run, bank = ledger.get("a"), ledger.bank()
    assert [found.id for found in ledger.list(run.status, run.tags)] == ["a"]
    return run.head, run.state, bank.recall("counted"), bank.list(), [*bank.trajectory("a")], bank.success_rates()


def ends_well(ledger):
    assert ledger.resume(counting(5), "a").state == uninterrupted(5)
    assert ledger.verify("a").problem is None
    assert sorted(n for lesson in ledger.bank().list(kind="lesson") for n in lesson.evidence) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("damage", DAMAGE, ids=lambda damage: damage[:50])
def test_a_damaged_cache_changes_no_answer_and_no_end(path, damage):
    with Ledger(path) as ledger:
        expected = answers(ledger)
    sql(path, damage)
    for readonly in (True, False):
        with Ledger(path, readonly=readonly) as ledger:
            assert answers(ledger) == expected
    with Ledger(path) as ledger:
        ends_well(ledger)


@pytest.mark.parametrize(
    "damage", [*(f"DELETE FROM {table}" for table in ("memories", "tallies", "tags")), EMPTY_SEARCH]
)
def test_damage_done_while_the_ledger_is_open_is_reported_and_mended_before_the_next_run(path, damage):
    with Ledger(path) as ledger:
        sql(path, damage)
        assert "--rebuild" in ledger.verify("a").problem
        ends_well(ledger)


def test_a_reader_that_found_the_caches_damaged_sees_what_is_written_later(path):
    sql(path, "DROP TABLE memories")
    with Ledger(path, readonly=True) as reader:
        assert len(reader.bank().list()) == 3
        with Ledger(path) as ledger:
            ends_well(ledger)
            assert answers(reader) == answers(ledger)
        assert reader.verify("a").ok


def test_a_memory_garbled_on_the_disk_is_a_clear_error_that_a_rebuild_cures(path):
    head, found, tail = path.read_bytes().rpartition(b'{"text":"counted to 1"')
    path.write_bytes(head + found.replace(b"{", b"?") + tail)
    with Ledger(path) as ledger:
        with pytest.raises(StorageFailed, match="--rebuild"):
            ledger.bank().recall("counted")
        assert "--rebuild" in ledger.verify("a").problem
        ledger.rebuild()
        ends_well(ledger)


def test_a_run_can_be_read_though_the_page_of_its_snapshot_is_lost(path):
    ((page,),) = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'snapshots'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    with Ledger(path, readonly=True) as ledger:
        assert ledger.get("a").state["n"] == 3
