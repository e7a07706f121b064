import threading

import pytest
from pydantic import BaseModel

from loopledger.engine import Ledger, Loop, stop
from loopledger.engine.ledger import reader_of
from loopledger.engine.machine import IllegalMove
from loopledger.events.errors import BadInput, RunHeld
from loopledger.events.models import Resumed, Step


class Trail(BaseModel):
    path: list[str] = []


def two_phases(during=lambda ctx: None, iterations=2):
    loop = Loop("trail", state=Trail, ends=["done"], stop=[stop.max_iterations(iterations)])

    @loop.phase(next=["second", "first"])
    def first(state, ctx):
        during(ctx)
        return {"path": [*state.path, f"first {ctx.iteration}"]}

    @loop.phase
    def second(state, ctx):
        return {"path": [*state.path, f"second {ctx.iteration}"]}

    return loop


def test_phases_run_in_order_with_one_event_a_step(ledger):
    run = ledger.run(two_phases(), Trail(), id="a")
    assert run.state.path == ["first 1", "second 1", "first 2", "second 2"]
    assert [(event.seq, event.kind) for event in ledger.events("a", after=4)] == [(5, "step"), (6, "finished")]
    assert ledger.get("a", at=2).state == {"path": ["first 1"]}


def test_returning_to_the_first_phase_ends_the_iteration(ledger):
    assert ledger.run(two_phases(lambda ctx: ctx.goto("first"))).state.path == ["first 1", "first 2"]


def test_a_loops_own_end_comes_before_any_stop_rule(ledger):
    run = ledger.run(two_phases(lambda ctx: ctx.finish("done"), iterations=1))
    assert (run.reason, run.iterations, run.state.path) == ("done", 1, ["first 1"])


@pytest.mark.parametrize(
    ("move", "hint"), [(lambda ctx: ctx.goto("secnd"), "'second'"), (lambda ctx: ctx.finish("dne"), "'done'")]
)
def test_an_illegal_move_fails_the_run_and_writes_no_step(ledger, move, hint):
    with pytest.raises(BadInput, match=f"phase 'first' of run 'a'.*Did you mean {hint}"):
        ledger.run(two_phases(move), id="a")
    assert [event.kind for event in ledger.events("a")] == ["started", "failed"]


@pytest.mark.parametrize(("steps", "event"), [(None, Resumed()), (1, Step(next="first", closes=True))])
def test_the_machine_refuses_an_event_before_it_is_written(ledger, steps, event):
    run = ledger.run(two_phases(), id="a", steps=steps)
    with pytest.raises(IllegalMove):
        reader_of(ledger).journal("a").write(event)
    assert ledger.get("a").head == run.head


@pytest.mark.parametrize(
    ("following", "problem"), [("thrid", "no such phase. Did you mean 'third'"), ("first", "'third'.*unreachable")]
)
def test_a_bad_phase_table_is_refused_before_anything_is_written(ledger, following, problem):
    loop = Loop("bad", state=Trail)

    @loop.phase(next=[following])
    def first(state, ctx): ...

    @loop.phase
    def third(state, ctx): ...

    with pytest.raises(BadInput, match=problem):
        ledger.run(loop)
    assert ledger.list() == []


def test_a_phases_exception_is_recorded_then_raised_and_the_run_can_resume(ledger):
    with pytest.raises(ZeroDivisionError):
        ledger.run(two_phases(lambda ctx: 1 / (ctx.iteration - 2)), id="a")
    failed = ledger.get("a")
    assert (failed.status, failed.error.type, failed.iterations) == ("failed", "ZeroDivisionError", 1)
    assert len(ledger.resume(two_phases(), "a").state.path) == 4


def test_a_finished_run_is_returned_as_it_is(ledger):
    head = ledger.run(two_phases(), Trail(), id="a").head
    assert ledger.run(two_phases(), {}, id="a").head == head
    with pytest.raises(BadInput, match=r"had max iterations 2, not max iterations 9.*fork"):
        ledger.run(two_phases(iterations=9), id="a")
    assert ledger.cancel("a").head == head


def test_a_known_id_with_another_loop_or_start_is_an_error(ledger):
    ledger.start(two_phases(), Trail(path=["x"]), id="a", seed=1, bank="mine")
    other = two_phases()
    other.name = "other"
    for loop, initial, options, problem in [
        (other, None, {}, "not 'other'"),
        (two_phases(), Trail(), {}, "'path' differs"),
        (two_phases(), None, {"seed": 2}, "seed"),
        (two_phases(), None, {"bank": "theirs"}, "bank"),
    ]:
        with pytest.raises(BadInput, match=problem):
            ledger.run(loop, initial, id="a", **options)
    assert ledger.get("a").status == "ready"


def test_an_unknown_id_names_the_near_ones(ledger):
    ledger.start(two_phases(), id="tagline")
    with pytest.raises(BadInput, match="Did you mean 'tagline'"):
        ledger.resume(two_phases(), "tagine")


@pytest.mark.parametrize(
    ("action", "status", "reason"), [("pause", "paused", None), ("cancel", "finished", "cancelled")]
)
def test_another_ledger_sees_a_running_run_and_can_stop_it_but_not_run_it(where, action, status, reason):
    def interfere(ctx):
        with Ledger(where) as other:
            assert other.get("a").status == "running"
            with pytest.raises(RunHeld):
                other.resume(two_phases(), "a")
            getattr(other, action)("a")

    with Ledger(where) as ledger:
        run = ledger.run(two_phases(interfere), id="a")
        assert (run.status, run.reason, run.state.path) == (status, reason, ["first 1"])
        assert ledger.resume(two_phases(), "a").status == "finished"


@pytest.mark.parametrize(("raised", "status"), [(KeyboardInterrupt, "paused"), (SystemExit, "interrupted")])
def test_an_interruption_loses_nothing_committed(ledger, raised, status):
    def interrupt(ctx):
        if ctx.iteration == 2:
            raise raised

    with pytest.raises(raised):
        ledger.run(two_phases(interrupt), id="a")
    assert [(run.id, run.iterations) for run in ledger.list(status=status)] == [("a", 1)]
    assert ledger.cancel("a").reason == "cancelled"
    assert ledger.verify("a").ok


def test_list_filters_by_status_and_tags_newest_first(ledger):
    for name in "abc":
        ledger.run(
            two_phases(), id=name, tags={"team": "red" if name < "c" else "blue"}, steps=None if name == "a" else 1
        )
    assert [run.id for run in ledger.list()] == ["c", "b", "a"]
    assert [run.id for run in ledger.list(status="paused", tags={"team": "red"})] == ["b"]
    assert [run.id for run in ledger.list(limit=1)] == ["c"]


def test_following_ends_with_the_run(ledger):
    ledger.start(two_phases(), id="a")
    runner = threading.Thread(target=ledger.resume, args=(two_phases(), "a"))
    followed = ledger.events("a", follow=True)
    runner.start()
    assert list(followed) == list(ledger.events("a"))
    runner.join()


def test_a_user_can_fold_a_run_through_their_own_projection(ledger):
    class Phases(list):
        def apply(self, event):
            if event.kind == "step":
                self.append(event.phase)

    ledger.run(two_phases(), id="a")
    assert ledger.project("a", Phases(), at=4) == ["first", "second", "first"]


def test_random_depends_on_the_seed_and_the_step_alone(ledger):
    def draws(seed, extra):
        drawn = []
        ledger.run(two_phases(lambda ctx: drawn.append(ctx.random.randbytes(4 * extra)[:4])), seed=seed)
        return drawn

    assert draws(1, 1) == draws(1, 5) != draws(2, 1)
    assert len(set(draws(1, 1))) == 2


def test_one_ledger_serves_many_threads(ledger):
    threads = [threading.Thread(target=ledger.run, args=(two_phases(iterations=10),)) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [ledger.verify(run.id).events for run in ledger.list()] == [22] * 8


@pytest.mark.parametrize("run_id", ["", "x" * 201, "a\0b", 7])
def test_an_id_outside_the_limits_is_refused(ledger, run_id):
    with pytest.raises(BadInput, match="id must be"):
        ledger.run(two_phases(), id=run_id)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda ledger: ledger.run(two_phases(), steps=-1), "steps= must be"),
        (lambda ledger: ledger.list(limit=-1), "limit= must be"),
        (lambda ledger: ledger.list(tags=["a"]), "tags= must map"),
        (lambda ledger: ledger.resume("a", two_phases()), "must be a Loop"),
        (lambda ledger: ledger.replay("a", two_phases()), "must be a Loop"),
        (lambda ledger: two_phases().phase(len), "must take two arguments"),
        (lambda ledger: ledger.run(two_phases(lambda ctx: ctx.observe(objectives=[1]))), "objectives= must map"),
    ],
)
def test_a_mistaken_argument_is_named(ledger, mistake, message):
    with pytest.raises(BadInput, match=message):
        mistake(ledger)
