import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypedDict

import pytest
from pydantic import BaseModel

from loopledger.engine import CallFailed, LedgerError, Loop, Spend, effect, idempotency_key, stop
from loopledger.engine.ledger import reader_of
from loopledger.events.errors import BadInput, ValueRefused
from loopledger.events.values.delta import size


class Out(BaseModel):
    out: Any = None


class Reply(BaseModel):
    usd: float
    pair: tuple[int, int] = (1, 2)


def doing(work, *rules, iterations=1):
    loop = Loop("calls", state=Out, stop=[*rules, stop.max_iterations(iterations)])

    @loop.phase
    def act(state, ctx):
        out = work(ctx)
        ctx.observe(score=ctx.iteration)
        return {"out": out}

    return loop


class Service:
    """Gives its outcomes in turn, and keeps a tally of its own."""

    def __init__(self, *outcomes):
        self.outcomes, self.asked, self.keys = list(outcomes), [], []

    def __call__(self, *args):
        self.asked.append(args)
        self.keys.append(idempotency_key())
        outcome = self.outcomes.pop(0) if self.outcomes else len(self.asked)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


def test_a_resumed_phase_gets_its_calls_back_by_arguments_not_by_order(ledger):
    service = Service("a1", "b", "a2", SystemExit())
    with pytest.raises(SystemExit):
        ledger.run(doing(lambda ctx: [ctx.call(service, x) for x in "abac"]), id="a")
    run = ledger.resume(doing(lambda ctx: [ctx.call(service, x) for x in "baad"]), "a")
    assert run.state.out == ["b", "a1", "a2", 5]


def test_a_caught_failure_is_kept_and_one_that_escaped_is_tried_afresh(ledger):
    service = Service(KeyError("first"), ValueError("second"), "fine")

    def work(ctx):
        try:
            ctx.call(service, 1)
        except CallFailed as failure:
            caught = [failure.type, failure.message]
        return [*caught, ctx.call(service, 2)]

    with pytest.raises(CallFailed, match="ValueError: second"):
        ledger.run(doing(work), id="a")
    assert ledger.resume(doing(work), "a").state.out == ["KeyError", "'first'", "fine"]
    assert ledger.replay(doing(work), "a").ok
    assert service.asked == [(1,), (2,), (2,)]


def test_the_clock_and_recalls_that_a_call_used_are_the_same_after_a_crash(ledger):
    service = Service("paid", SystemExit())

    def work(ctx):
        return [ctx.call(service, ctx.now(), [memory.text for memory in ctx.recall("tip")]), ctx.call(service)]

    with pytest.raises(SystemExit):
        ledger.run(doing(work), id="a")
    ledger.run(doing(lambda ctx: ctx.remember("a tip")))
    assert ledger.resume(doing(work), "a").state.out == ["paid", 3]
    assert ledger.replay(doing(work), "a").ok


def test_a_result_comes_back_as_its_annotation_or_returns_says(ledger):
    def annotated() -> Reply:
        return Reply(usd=1)

    def work(ctx):
        assert ctx.call(annotated).pair == (1, 2)
        assert ctx.call(effect(lambda: {1: b"x"}, returns=dict[int, bytes])) == {1: b"x"}

    assert ledger.replay(doing(work), ledger.run(doing(work)).id).ok


def test_a_refused_result_keeps_its_cost_and_its_text(ledger):
    paid = effect(lambda: {"a": {1}}, reserve=1, cost=0.25)
    with pytest.raises(CallFailed, match=r"result\.a cannot be stored.*returns="):
        ledger.run(doing(lambda ctx: ctx.call(paid)), id="a")
    assert ledger.get("a").spent.usd == 0.25
    assert [event.result for event in ledger.events("a") if event.kind == "call_finished"] == ["{'a': {1}}"]


def test_an_argument_that_is_not_data_is_refused_before_the_call(ledger):
    service = Service()
    with pytest.raises(ValueRefused, match=r"args\[0\].*ctx.deps"):
        ledger.run(doing(lambda ctx: ctx.call(service, threading.Lock())))
    assert not service.asked


def test_ten_calls_at_ten_cents_fit_a_dollar_and_the_next_never_starts(ledger):
    service = Service()
    paid = effect(service, reserve=0.10)
    loop = doing(lambda ctx: [ctx.call(paid, n) for n in range(4)], stop.budget(usd=1), iterations=9)
    ledger.run(loop, id="a", steps=1)
    run = ledger.resume(loop, "a")
    assert (run.reason, run.spent, len(service.asked)) == ("budget_exhausted", Spend(1), 10)
    assert (run.best.score, run.state.out) == (2, [5, 6, 7, 8])
    assert ledger.verify("a").ok
    ledger.fork("a", "b", stop=[stop.budget(usd=1.2)])
    assert ledger.resume(loop, "b").state.out == [9, 10, 11, 12]


def test_a_token_budget_holds_and_a_phase_cannot_catch_its_end(ledger):
    paid = effect(lambda text: 30, reserve=lambda text: Spend(tokens=len(text)), cost=lambda used: Spend(tokens=used))

    def work(ctx):
        for _ in range(9):
            with suppress(BaseException):
                ctx.call(paid, "x" * 40)
        return "went on"

    run = ledger.run(doing(work, stop.budget(tokens=100)))
    assert (run.reason, run.spent.tokens, run.state.out) == ("budget_exhausted", 90, None)


def test_a_call_that_overspends_is_recorded_at_its_true_cost(ledger):
    paid = effect(lambda: Reply(usd=3), reserve=1, cost=lambda reply: reply.usd, returns=Reply)
    run = ledger.run(doing(lambda ctx: ctx.call(paid).usd, stop.budget(usd=2), iterations=5))
    assert (run.reason, run.spent.usd, run.iterations) == ("budget_exhausted", 3, 1)


def test_a_call_that_does_not_fit_waits_for_those_in_flight(ledger):
    cheap = effect(lambda n: n, reserve=0.5, cost=0.01)
    with ThreadPoolExecutor(8) as pool:
        run = ledger.run(doing(lambda ctx: ctx.map(cheap, range(20), pool), stop.budget(usd=1)))
    assert (run.state.out, run.spent.usd) == (list(range(20)), 0.2)


def test_parallel_calls_never_pass_the_budget(ledger):
    service = Service()
    with ThreadPoolExecutor(8) as pool:
        run = ledger.run(doing(lambda ctx: ctx.map(effect(service, reserve=0.3), range(20), pool), stop.budget(usd=1)))
    assert (run.reason, run.spent.usd, len(service.asked)) == ("budget_exhausted", 0.9, 3)


def test_retries_are_recorded_cost_money_and_share_one_idempotency_key(ledger):
    service = Service(OSError(), OSError(), "ok", KeyError())
    paid = effect(service, reserve=1, cost=2, retries=3, retry_on=OSError, backoff=0)
    with pytest.raises(CallFailed, match="KeyError"):
        ledger.run(doing(lambda ctx: [ctx.call(paid), ctx.call(paid)]), id="a")
    assert [event.outcome for event in ledger.events("a") if event.kind == "call_finished"] == [
        "retry",
        "retry",
        "ok",
        "failed",
    ]
    assert ledger.get("a").spent.usd == 5
    assert service.keys[0] == service.keys[2] != service.keys[3]


def test_a_call_cut_off_is_made_again_and_its_reserve_counts(ledger):
    service = Service(SystemExit())
    loop = doing(lambda ctx: ctx.call(effect(service, reserve=1, cost=0.5)))
    with pytest.raises(SystemExit):
        ledger.run(loop, id="a")
    assert ledger.resume(loop, "a").spent.usd == 1.5
    assert service.keys[0] == service.keys[1]


def test_a_timeout_is_a_failure_that_costs_its_reserve(ledger):
    never = threading.Event()
    with pytest.raises(CallFailed, match="TimeoutError"):
        ledger.run(doing(lambda ctx: ctx.call(effect(never.wait, reserve=1, timeout=0.01))), id="a")
    never.set()
    assert ledger.get("a").spent.usd == 1


def test_a_broken_cost_function_does_not_lose_the_result(ledger):
    service = Service("kept")
    with pytest.raises(BadInput, match="cost of Service"):
        ledger.run(doing(lambda ctx: ctx.call(effect(service, reserve=1, cost=lambda reply: reply.usd))), id="a")
    assert ledger.resume(doing(lambda ctx: ctx.call(effect(service, reserve=1))), "a").state.out == "kept"


def test_cache_reuses_a_success_across_steps_resumes_and_threads(ledger):
    service = Service()
    cached = effect(service, cache=True, reserve=1)
    with ThreadPoolExecutor(4) as pool:
        loop = doing(lambda ctx: ctx.map(cached, "aaaa", pool), iterations=3)
        ledger.run(loop, id="a", steps=1)
        run = ledger.resume(loop, "a")
        assert ledger.replay(loop, "a").ok
    assert (run.state.out, run.spent.usd, len(service.asked)) == ([1] * 4, 1, 1)


def test_cache_tells_two_partials_of_one_function_apart(ledger):
    run = ledger.run(doing(lambda ctx: [ctx.call(effect(partial(pow, base), cache=True), 2) for base in (2, 3)]))
    assert run.state.out == [4, 9]


def test_a_map_that_crashes_repeats_only_what_was_in_flight(ledger):
    made = []

    def square(n):
        made.append(n)
        if n == 90 and made.count(90) == 1:
            raise SystemExit
        return n * n

    with ThreadPoolExecutor(4) as pool:
        loop = doing(lambda ctx: ctx.map(square, range(100), pool))
        with pytest.raises(SystemExit):
            ledger.run(loop, id="a")
        assert ledger.resume(loop, "a").state.out == [n * n for n in range(100)]
    assert len(made) == 101


def test_a_map_over_processes_can_return_its_failures(ledger):
    def work(ctx):
        with ProcessPoolExecutor(2) as pool:
            results = ctx.map(int, ["1", "x", "3"], pool, return_exceptions=True)
        return [result.type if isinstance(result, CallFailed) else result for result in results]

    run = ledger.run(doing(work))
    assert run.state.out == [1, "ValueError", 3]
    assert ledger.verify(run.id).ok


def test_every_failure_of_a_map_that_raised_is_tried_afresh(ledger):
    together, broken = threading.Barrier(3), [True]

    def fetch(n):
        if broken:
            together.wait()
            raise OSError
        return n

    with ThreadPoolExecutor(3) as pool:
        loop = doing(lambda ctx: ctx.map(fetch, range(3), pool))
        with pytest.raises(CallFailed):
            ledger.run(loop, id="a")
        broken.clear()
        assert ledger.resume(loop, "a").state.out == [0, 1, 2]


@pytest.mark.parametrize("shape", ["growing", "changing first message", "sliding window", "two in turn"])
def test_a_growing_chat_is_stored_once_even_across_resumes(ledger, shape):
    def work(ctx):
        chat = [f"{turn:0200}" for turn in range(ctx.iteration + 20)]
        if shape == "changing first message":
            chat[0] = str(ctx.iteration)
        if shape == "two in turn":
            chat = [message + str(ctx.iteration % 2) for message in chat]
        return ctx.call(len, chat[-15:] if shape == "sliding window" else chat)

    loop = doing(work, iterations=30)
    while ledger.run(loop, id="a", steps=7).status != "finished":
        pass
    sizes = [size(event.arguments) for event in reader_of(ledger).events("a") if event.kind == "call_finished"]
    assert max(sizes[2:]) < 600
    assert ledger.replay(loop, "a").ok


@pytest.mark.parametrize(
    "terms",
    [{"reserve": -1}, {"retries": 1, "at_most_once": True}, {"timeout": 0}, {"timeout": "9"}, {"retry_on": "x"}],
)
def test_terms_that_make_no_sense_are_refused(terms):
    with pytest.raises(BadInput):
        effect(len, **terms)


def halve(n: int) -> float:
    return n / 2


halve = effect(halve, reserve=1)


class StatusError(Exception):
    def __init__(self, message, *, status):
        super().__init__(message)
        self.status, self.connection = status, threading.Lock()


def refuse(n):
    raise StatusError(f"no {n}", status=429)


def test_an_effect_that_took_its_functions_name_can_be_mapped_over_processes(ledger):
    with ProcessPoolExecutor(1) as pool:
        assert ledger.run(doing(lambda ctx: ctx.map(halve, [1, 2], pool))).state.out == [0.5, 1]


def test_an_error_that_cannot_be_pickled_comes_back_as_itself_and_spares_the_pool(ledger):
    priced = effect(refuse, reserve=1, failed_cost=lambda error: 0 if error.status == 429 else None)
    with ProcessPoolExecutor(1) as pool:
        run = ledger.run(doing(lambda ctx: [[f.type, f.message] for f in ctx.map(priced, [1, 2], pool, True)]))
    assert (run.state.out, run.spent.usd) == ([["StatusError", "no 1"], ["StatusError", "no 2"]], 0)


def test_a_map_that_cannot_start_costs_nothing_and_is_no_failure_of_its_calls(ledger):
    lock = threading.Lock()
    paid = effect(lambda n: lock and n, reserve=1, retries=2)
    with ThreadPoolExecutor(1) as closed:
        pass
    with ProcessPoolExecutor(1) as processes:
        for pool, cause in {closed: "would not take", processes: "cannot be sent", 4: "an executor"}.items():
            with pytest.raises(BadInput, match=cause):
                ledger.run(doing(lambda ctx, pool=pool: ctx.map(paid, [1], pool, return_exceptions=True)), id="a")
            assert ledger.get("a").spent.usd == 0
    assert ledger.resume(doing(lambda ctx: ctx.map(paid, [1])), "a").state.out == [1]


def test_a_pool_that_breaks_in_a_map_costs_only_the_call_that_had_begun(ledger):
    with ProcessPoolExecutor(1) as pool, pytest.raises(LedgerError, match="would not take"):
        ledger.run(doing(lambda ctx: ctx.map(effect(os._exit, reserve=1), range(9), pool, True)), id="a")
    assert (ledger.get("a").status, ledger.get("a").spent.usd) == ("failed", 1)


def test_ctrl_c_in_a_map_starts_no_more_items_while_the_phase_closes_its_pool(ledger):
    made, unwound = [], threading.Event()

    def fetch(n):
        made.append(n)
        if made == [0, 1]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            unwound.wait()
        return n

    def work(ctx):
        with ThreadPoolExecutor(1) as pool:
            try:
                return ctx.map(fetch, range(20), pool, return_exceptions=True)
            finally:
                unwound.set()
                time.sleep(0.2)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ledger.run(doing(work), id="a")
    finally:
        signal.signal(signal.SIGINT, before)
    assert made == [0, 1]
    assert ledger.resume(doing(work), "a").state.out == list(range(20))


def test_two_cached_lambdas_never_share_a_result(ledger):
    one, two = effect(lambda n: n + 1, cache=True), effect(lambda n: n - 1, cache=True)
    run = ledger.run(doing(lambda ctx: [ctx.call(one, 1), ctx.call(two, 1)], iterations=2))
    assert run.state.out == [2, 0]


def test_a_class_can_be_an_argument_and_is_known_by_its_name(ledger):
    parse = effect(lambda response_format: response_format.__name__, cache=True)
    loop = doing(lambda ctx: [ctx.call(parse, response_format=model) for model in (Out, Reply)])
    run = ledger.run(loop)
    assert run.state.out == ["Out", "Reply"]
    assert ledger.replay(loop, run.id).ok


def test_results_may_be_annotated_with_self_or_the_standard_typed_dict(ledger):
    class Row(TypedDict):
        n: int

    class Page(BaseModel):
        @classmethod
        def fetch(cls) -> Self:
            return cls()

    def rows() -> list[Row]:
        return [{"n": 1}]

    run = ledger.run(doing(lambda ctx: [ctx.call(rows), type(ctx.call(Page.fetch)) is Page]))
    assert run.state.out == [[{"n": 1}], True]


def test_a_return_type_that_is_out_of_reach_is_named(ledger):
    def fetch() -> "Unimported":  # noqa: F821
        return Out()

    with pytest.raises(CallFailed, match="'Unimported' cannot be used at run time"):
        ledger.run(doing(lambda ctx: ctx.call(fetch)))
