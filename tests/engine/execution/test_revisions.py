import pytest
from pydantic import BaseModel

from loopledger.engine import Loop, stop
from loopledger.events.errors import BadInput


class Old(BaseModel):
    n: int = 0


def counting(model=Old, limit=3, body="return {'n': state.n + 1}", names=("add",), **options):
    loop = Loop("count", state=model, stop=[stop.max_iterations(limit)], **options)
    for name in names:
        scope = {"__name__": "counting"}
        exec(f"def {name}(state, ctx):\n    {body}", scope)
        loop.phase(scope[name])
    return loop


def revisions(ledger):
    assert ledger.verify("a").ok
    return [event for event in ledger.events("a") if event.kind == "revised"]


@pytest.fixture(autouse=True)
def begun(ledger):
    ledger.run(counting(), Old(), id="a", steps=1)


def test_a_comment_is_no_change(ledger):
    assert ledger.resume(counting(body="# one more\n    return {'n': state.n  +  1}"), "a").state.n == 3
    assert not revisions(ledger)


def test_new_code_is_recorded_and_replay_says_where_to_start(ledger):
    faster = counting(body="return {'n': state.n + 10}")
    assert ledger.resume(faster, "a").state.n == 21
    (revised,) = revisions(ledger)
    report = ledger.replay(faster, "a")
    assert (report.ok, report.start) == (False, revised.seq)
    assert f"--from {revised.seq}" in report.problem
    assert ledger.replay(faster, "a", start=report.start).steps == 2


def test_a_higher_limit_and_a_new_phase_take_effect(ledger):
    assert ledger.resume(counting(limit=4, names=("add", "more")), "a").state.n == 7
    assert list(revisions(ledger)[0].definition.phases) == ["add", "more"]


def test_a_lower_limit_ends_the_run_without_another_step(ledger):
    assert ledger.resume(counting(limit=1), "a").state.n == 1
    assert revisions(ledger)


def test_a_limit_set_for_the_run_stands_until_the_codes_own_changes(ledger):
    ledger.resume(counting(), "a", stop=[stop.max_iterations(9)], steps=1)
    assert ledger.resume(counting(), "a", steps=3).status == "paused"
    assert ledger.resume(counting(limit=6), "a").iterations == 6
    assert len(revisions(ledger)) == 2


def test_a_new_field_with_a_default_is_recorded(ledger):
    class New(Old):
        notes: list[str] = ["new"]

    assert ledger.run(counting(New), New(), id="a").state == New(n=3)
    assert revisions(ledger)[0].changes == {"notes": ["new"]}
    assert ledger.replay(counting(New), "a").ok


def test_a_hook_migrates_the_state(ledger):
    class Renamed(BaseModel):
        total: int = 0

    loop = counting(Renamed, body="return {'total': state.total + 1}", migrate=lambda old: {"total": 100 * old["n"]})
    ledger.run(loop, Renamed(), id="a", steps=1)
    assert ledger.run(loop, Renamed(), id="a").state.total == 102
    assert ledger.get("a").state == {"total": 102}
    assert ledger.get("a", at=2, loop=loop).state.total == 100
    assert len(revisions(ledger)) == 1


class Needs(Old):
    owner: str


class Dropped(BaseModel):
    other: int = 0


class Retyped(BaseModel):
    n: list[int] = []


@pytest.mark.parametrize(
    ("loop", "named"),
    [
        (counting(Needs), "state.owner"),
        (counting(Dropped), "state.n"),
        (counting(Retyped), "state.n"),
        (counting(names=["sum"]), "'add'"),
    ],
)
def test_a_change_that_the_run_cannot_meet_is_refused_and_it_stays_as_it_was(ledger, loop, named):
    head = ledger.get("a").head
    with pytest.raises(BadInput, match=named):
        ledger.resume(loop, "a")
    assert ledger.get("a").head == head


def test_a_new_version_goes_on_through_migrate_and_is_on_record(ledger):
    tenfold = counting(body="return {'n': state.n + 10}", version=2, migrate=lambda state: {"n": state["n"] * 10})
    assert ledger.get("a").version == 1
    run = ledger.resume(tenfold, "a")
    assert (run.state.n, run.version, ledger.get("a").version) == (30, 2, 2)
    (revised,) = revisions(ledger)
    report = ledger.replay(tenfold, "a")
    assert not report.ok and report.path is None
    assert "Version 1 of the loop 'count' made this run's step" in report.problem
    assert ledger.replay(tenfold, "a", start=revised.seq).ok


@pytest.mark.parametrize("version", [0, -1, 1.5, "2", True, None])
def test_a_version_is_a_whole_number_from_one(version):
    with pytest.raises(BadInput, match="version"):
        counting(version=version)
