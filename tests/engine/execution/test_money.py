"""Accounts, what remains, and the closing phase."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopledger.engine import BadInput, Ledger, Spend, effect, stop, try_phase
from loopledger.tools import export_run, import_run

from ...faults.processes import Child
from ..phases import Service, doing, sound

CAP = stop.account("acme", usd=0.5)


@pytest.fixture
def ledger(where):
    with Ledger(where) as opened:
        yield opened


def spending(service=abs, *rules, iterations=99, **terms):
    paid = effect(service, **{"reserve": 0.1} | terms)
    return doing(lambda ctx: ctx.call(paid, ctx.iteration), *rules, iterations=iterations)


def test_runs_share_an_account_and_the_refusal_needs_no_other_run_to_verify(ledger, tmp_path):
    runs = [ledger.run(spending(iterations=2), id=name, stop=[CAP]) for name in "abcd"]
    assert [run.spent.usd for run in runs] == [0.2, 0.2, 0.1, 0]
    assert (runs[2].reason, ledger.account("acme"), ledger.account("other")) == (
        "account_exhausted",
        Spend(0.5),
        Spend(),
    )
    assert "$0.50 of the budget of $0.50 spent on the account 'acme'" in runs[2].explanation
    export_run(ledger, "c", tmp_path / "c.jsonl")
    with Ledger(tmp_path / "other.db") as other:
        import_run(other, tmp_path / "c.jsonl")
        assert sound(other, spending(iterations=2), "c") == 1 and not other.account("acme")
    ledger.fork("a", "fork")
    ledger.rebuild()
    assert ledger.account("acme") == Spend(0.5)


def test_processes_that_race_for_the_last_cent_cannot_pass_the_cap(where):
    Ledger(where).close()

    def spend():
        with Ledger(where) as ledger:
            return ledger.run(spending(abs, CAP, reserve=0.01)).spent.nanos

    children = [Child().start(spend) for _ in range(4)]
    assert sum(said for child in children for said in child.said()) == CAP.limit
    assert [child.wait() for child in children] == [0] * 4


def test_a_call_waits_for_the_reserves_of_other_runs(ledger):
    began = threading.Event()

    def slowly(n):
        began.set()
        time.sleep(0.2)

    loop = spending(slowly, CAP, iterations=1, reserve=0.4, cost=0.05)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ledger.run, loop)
        began.wait()
        assert ledger.run(loop).reason == first.result().reason == "max_iterations"
    assert ledger.account("acme").usd == 0.1


def test_a_dead_holders_reserve_counts_as_spent(ledger, where):
    def die():
        with Ledger(where) as own:
            own.run(spending(os._exit, CAP, reserve=0.4))

    assert Child().start(die).wait() == 1
    assert ledger.run(spending(abs, CAP, reserve=0.2)).reason == "account_exhausted"


@pytest.mark.parametrize(("per", "days", "renewed"), [("day", 1, True), ("month", 31, True), (None, 400, False)])
def test_an_account_is_renewed_each_period(ledger, monkeypatch, per, days, renewed):
    loop, real = spending(abs, stop.account("acme", usd=0.2, per=per)), time.time_ns
    ledger.run(loop)
    monkeypatch.setattr(time, "time_ns", lambda: real() + days * 86_400 * 10**9)
    assert (ledger.account("acme").usd, ledger.run(loop).spent.usd) == ((0, 0.2) if renewed else (0.2, 0))


def test_stop_replaces_an_account_by_name_and_a_childs_calls_count_once(ledger):
    helper = spending()
    loop = doing(lambda ctx: ctx.child(helper).reason, CAP, stop.account("all", usd=9))
    run = ledger.run(loop, stop=[stop.account("acme", usd=0.3)])
    assert (run.state.out, [ledger.account(name).usd for name in ("acme", "all")]) == ("account_exhausted", [0.3, 0.3])


def test_under_an_account_a_call_needs_a_reserve(ledger):
    with pytest.raises(BadInput, match="an account in dollars"):
        ledger.run(doing(lambda ctx: ctx.call(effect(abs, cost=float), 1), CAP))


def test_remaining_is_the_least_that_any_limit_leaves_and_is_recorded(ledger):
    def work(ctx):
        return [ctx.remaining.usd, ctx.call(effect(abs, reserve=0.2), 1), ctx.remaining.usd]

    loop = doing(work, CAP, stop.budget(usd=0.4))
    assert [ledger.run(loop, id=name).state.out for name in "ab"] == [[0.4, 1, 0.2], [0.3, 1, 0.1]]
    assert sound(ledger, loop) and ledger.run(doing(lambda ctx: ctx.remaining)).state.out is None


def summing_up(*rules, service=None, closes=None, iterations=99):
    loop = spending(abs, *rules, iterations=iterations)

    @loop.closing(reserve=0.15)
    def sum_up(state, ctx):
        return {"out": closes(ctx) if closes else [ctx.reason, ctx.call(effect(service or Service(), reserve=0.15))]}

    return loop


@pytest.mark.parametrize(
    ("rule", "reason", "spent"),
    [
        (stop.budget(usd=0.5), "budget_exhausted", 0.45),
        (CAP, "account_exhausted", 0.45),
        (stop.max_iterations(1), "max_iterations", 0.25),
    ],
)
def test_the_closing_phase_runs_once_before_any_end_and_can_still_pay(ledger, rule, reason, spent):
    run = ledger.run(loop := summing_up(rule), id="a")
    assert (run.reason, run.spent.usd, sound(ledger, loop)) == (reason, spent, [reason, 1])
    assert ledger.fork("a", "b").state["out"] == run.iterations
    assert try_phase(loop, "sum_up", results=[7], reason="timeout").state.out == ["timeout", 7]


def test_other_runs_cannot_spend_what_an_account_keeps_for_a_closing_phase(ledger):
    ledger.run(loop := summing_up(CAP), id="a", steps=1)
    assert ledger.run(spending(abs, CAP, reserve=0.05)).spent.usd == 0.25
    assert ledger.resume(loop, "a").state.out == ["account_exhausted", 1]


def test_a_closing_phase_is_resumed_after_a_crash_and_is_skipped_by_a_cancel(ledger):
    service, crashes = Service(), [SystemExit]

    def closes(ctx):
        summary = ctx.call(service)
        if crashes:
            raise crashes.pop()
        return summary

    with pytest.raises(SystemExit):
        ledger.run(loop := summing_up(closes=closes, iterations=1), id="a")
    assert (ledger.resume(loop, "a").reason, sound(ledger, loop)) == ("max_iterations", 1)
    ledger.start(loop, id="b")
    assert ledger.cancel("b").state["out"] is None and ledger.verify("b").ok


@pytest.mark.parametrize(
    "closes", [lambda ctx: ctx.ask("Go on?"), lambda ctx: ctx.sleep(9), lambda ctx: ctx.goto("act")]
)
def test_a_closing_phase_cannot_halt_or_change_the_end(ledger, closes):
    with pytest.raises(BadInput, match="a closing phase cannot"):
        ledger.run(summing_up(closes=closes, iterations=1))


def test_a_closing_phase_that_needs_more_than_is_left_is_cut_short(ledger):
    loop = summing_up(stop.budget(usd=1), closes=lambda ctx: ctx.call(effect(abs, reserve=5), 1), iterations=1)
    run = ledger.run(loop, id="a")
    assert (run.reason, sound(ledger, loop)) == ("max_iterations", 1) and "cut short" in run.explanation
