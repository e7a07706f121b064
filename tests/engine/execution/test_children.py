import asyncio
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopledger.engine import BadInput, CallFailed, Ledger, current_context, effect, stop
from loopledger.tools import export_run, import_run, report
from loopledger.tools.cli import main

from ..phases import Service, answering, doing, sound


@pytest.fixture
def ledger(where):
    with Ledger(where) as opened:
        yield opened


def spending(service, iterations=2, then=lambda ctx: None):
    paid = effect(service, reserve=0.25)
    return doing(lambda ctx: [ctx.call(paid), then(ctx)], iterations=iterations, name="helper")


def test_a_child_is_a_run_of_its_own_whose_caller_pays(ledger):
    helper = spending(Service(), then=lambda ctx: ctx.deps)
    loop = doing(lambda ctx: ctx.child(helper, {}, budget=2).state.out, stop.budget(usd=3))
    run = ledger.run(loop, id="a", tags={"customer": "acme"}, bank="shared", deps="client")
    child = ledger.get(*run.children)
    assert (child.caller, child.tags, child.bank, child.spent) == ("a", run.tags, "shared", run.spent)
    assert (
        (run.spent.usd, sound(ledger, loop))
        == (0.5, sound(ledger, helper, child.id, deps="client"))
        == (0.5, [2, "client"])
    )


@pytest.mark.parametrize(("budget", "spent"), [(0.6, 0.5), (None, 1)])
def test_a_child_that_ends_on_its_budget_returns_and_never_passes_its_callers(ledger, budget, spent):
    helper = spending(Service(), 99)
    run = ledger.run(doing(lambda ctx: ctx.child(helper, budget=budget).reason, stop.budget(usd=1)), id="a")
    assert (run.state.out, run.spent.usd) == ("budget_exhausted", spent) and ledger.verify("a").ok


def test_a_child_whose_budget_does_not_fit_is_never_begun(ledger):
    run = ledger.run(doing(lambda ctx: ctx.child(spending(Service()), budget=2), stop.budget(usd=1)))
    assert (run.reason, run.children) == ("budget_exhausted", [])


@pytest.mark.parametrize("error", [SystemExit, ValueError])
def test_a_child_goes_on_where_it_was_after_a_crash_or_a_failure(ledger, error):
    service, errors = Service(), [error]

    def once(ctx):
        if ctx.iteration == 2 and errors:
            raise errors.pop()("struck")

    helper = spending(service, 3, once)
    loop = doing(lambda ctx: ctx.child(helper, budget=1).iterations, stop.budget(usd=1))
    with pytest.raises(CallFailed if error is ValueError else error, match="struck"):
        ledger.run(loop, id="a")
    run = ledger.resume(loop, "a")
    assert (run.spent.usd, len(run.children), len(service.made), sound(ledger, loop)) == (0.75, 1, 3, 3)


@pytest.mark.parametrize("budget", [2, 1])
def test_gathered_children_ask_through_their_caller_and_take_turns_at_its_budget(ledger, budget):
    helper = spending(Service(), 1, lambda ctx: ctx.ask("Go on?"))

    async def work(ctx):
        children = await asyncio.gather(*(ctx.achild(helper, budget=0.7) for _ in "12"))
        return {child.id: child.state.out[1] for child in children}

    run = ledger.run(loop := doing(work, stop.budget(usd=budget)), id="a")
    assert run.status == "waiting" and len({question.id for question in run.questions}) == budget
    for _ in range(2):
        assert ledger.answer("a", run.question.run_id, run.question.id).status == "ready"
        run = ledger.resume(loop, "a")
    assert (sound(ledger, loop), run.spent.usd) == ({child: child for child in run.children}, 0.5)


def test_a_caller_sleeps_while_its_child_does(ledger):
    helper = doing(lambda ctx: ctx.sleep(0.2), name="helper")
    loop = doing(lambda ctx: ctx.child(helper).reason)
    run = ledger.run(loop, id="a")
    assert (run.status, run.wake_at) == ("sleeping", ledger.get(*run.children).wake_at)
    ledger.work([loop], until_idle=True)
    assert ledger.resume(loop, "a", wait=True).state.out == "max_iterations"


@pytest.mark.parametrize(("action", "end"), [("pause", ("paused", None)), ("cancel", ("finished", "cancelled"))])
@pytest.mark.parametrize("waits", [False, True])
def test_a_pause_or_a_cancel_reaches_down(ledger, action, end, waits):
    leaf = spending(Service(), 9, lambda ctx: ctx.ask("Go on?") if waits else getattr(ledger, action)("a").id)
    middle = doing(lambda ctx: ctx.child(leaf, budget=5).reason, name="middle")
    ledger.run(doing(lambda ctx: ctx.child(middle, budget=5).reason), id="a")
    getattr(ledger, action)("a")
    runs = ledger.list()
    assert [(run.status, run.reason) for run in runs] == [end] * 3 and all(ledger.verify(run.id).ok for run in runs)
    assert action == "pause" or {run.spent.usd for run in runs} == {0.25}


def test_a_child_that_loses_a_race_is_cancelled_and_charged_for_what_it_spent(ledger):
    helper = spending(Service(), 1, lambda ctx: ctx.ask("Go on?"))

    async def work(ctx):
        tasks = [asyncio.create_task(each) for each in (ctx.achild(helper, budget=1), ctx.aask("Never mind?"))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return tasks[1].result()

    ledger.answer("a", "yes", next(q.id for q in ledger.run(doing(work), id="a").questions if q.run_id == "a"))
    run = ledger.resume(doing(work), "a")
    assert (sound(ledger, doing(work)), run.spent.usd, ledger.get(*run.children).reason) == ("yes", 0.25, "cancelled")


def test_children_nest_to_a_stated_depth(ledger):
    loop = doing(lambda ctx: ctx.child(loop).id)
    with pytest.raises(CallFailed, match="nested 8 deep"):
        ledger.run(loop, id="a")
    assert len(ledger.list()) == 9


def test_an_export_holds_the_children_and_a_fork_begins_its_own(ledger, tmp_path):
    helper = spending(Service(), 1, lambda ctx: ctx.ask("Go on?"))
    loop = doing(lambda ctx: ctx.child(helper).state.out[1], iterations=2)
    answering(ledger, loop, "first")
    ledger.fork("a", "b")
    assert answering(ledger, loop, "forked", run_id="b").children == ["b/helper-1"]
    assert ledger.get("a/helper-2").status == "waiting"
    for name, answers in (("a", ["second"]), ("b", [])):
        export_run(ledger, name, export := io.BytesIO())
        with pytest.raises(BadInput, match="cut short"):
            import_run(tmp_path / "cut.db", io.BytesIO(export.getvalue().rpartition(b'{"format"')[0]))
        with Ledger(tmp_path / f"{name}.db") as other:
            import_run(other, io.BytesIO(export.getvalue()))
            assert answering(other, loop, *answers, run_id=name).status == "finished" and sound(other, loop, name)


def test_show_and_the_report_give_the_tree_with_its_spend(ledger, where, capsys):
    middle = doing(lambda ctx: ctx.child(spending(Service())).id, name="middle")
    ledger.run(doing(lambda ctx: ctx.child(middle).id), id="a")
    assert main(["show", "a", "--db", where]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "a/middle-1/helper-1" in line]
    assert line.startswith("  ") and line.endswith("$0.50")
    assert "a/middle-1/helper-1" in report(ledger, "a").partition('id="children"')[2]


def test_a_waiting_child_counts_with_what_it_spent_and_a_fork_has_the_rest(ledger):
    helper = spending(Service(), 1, lambda ctx: ctx.ask("Go on?", bool))
    loop = doing(lambda ctx: ctx.child(helper, {}).id, stop.budget(usd=100))
    assert ledger.run(loop, id="a").spent.usd == 0.25
    ledger.fork("a", "b")
    fork = ledger.resume(loop, "b")
    assert (fork.status, fork.spent.usd) == ("waiting", 0.25)


def closing(loop, service):
    @loop.closing(reserve=0.25)
    def summarise(state, ctx):
        return {"out": ctx.call(effect(service, reserve=0.25), "summary")}

    return loop


def test_an_account_keeps_the_closing_reserve_of_a_caller_that_pays_through_a_child(ledger):
    service = Service()
    helper = spending(service, 20)
    ledger.run(closing(doing(lambda ctx: ctx.child(helper, {}).id, stop.account("x", usd=1)), service))
    assert service.made == [None, None, None, "summary"]


def test_a_closing_call_in_flight_is_not_counted_twice_against_an_account(ledger):
    service, account = Service(), stop.account("x", usd=1)
    paid = effect(service, reserve=0.25)
    loop = doing(lambda ctx: ctx.call(paid), account)

    def meanwhile(_):
        with ThreadPoolExecutor() as pool:
            return pool.submit(ledger.run, doing(lambda ctx: [ctx.call(paid), ctx.call(paid)], account)).result().reason

    assert ledger.run(closing(loop, meanwhile)).state.out == "max_iterations"


def test_a_child_inside_a_call_does_not_wait_for_that_calls_reserve(ledger, monkeypatch):
    monkeypatch.setattr("loopledger.engine.calls.admission._POLL", "it waited")
    helper = spending(Service(), 20)
    tool = effect(lambda: current_context().child(helper, {}).reason, reserve=0.25)
    assert ledger.run(doing(lambda ctx: ctx.call(tool), stop.account("x", usd=1))).state.out == "account_exhausted"
