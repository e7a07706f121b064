"""Which call is which: drift, `key=`, the cache, and calls inside calls."""

import asyncio
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from pydantic import BaseModel, SecretStr

from loopledger.engine import BadInput, CallFailed, LedgerError, current_context, effect, stop
from loopledger.engine.calls import caching

from ..phases import Service, answering, doing, sound


def drifting(service, **terms):
    def ask_model(prompt):
        return service(prompt)

    return doing(lambda ctx: [ctx.call(effect(ask_model, **terms), f"at {uuid.uuid4()}"), ctx.ask("Go on?")])


@pytest.mark.parametrize("terms", [{"reserve": 0.25}, {"at_most_once": True}])
@pytest.mark.parametrize(("reuse", "token"), [(True, 1), (False, 2)])
def test_a_call_that_has_drifted_is_not_made_again_unless_a_person_says_so(ledger, terms, reuse, token):
    loop = drifting(service := Service(), **terms)
    run = answering(ledger, loop, "yes")
    assert "its prompt was 'at " in run.question.text
    assert ("$0.25" if "reserve" in terms else "may not run twice") in run.question.text
    assert (ledger.resume(loop, "a").status, len(service.made)) == ("waiting", 1)
    assert (answering(ledger, loop, {"reuse": reuse}).state.out, len(service.made)) == ([token, "yes"], token)
    assert ledger.verify("a").ok and (not reuse or ledger.replay(loop, "a").ok)


def test_gathered_calls_that_have_drifted_each_keep_their_place(ledger):
    service = Service()
    paid = effect(service.slowly, reserve=1)

    async def work(ctx):
        tokens = await asyncio.gather(*(ctx.acall(paid, str(uuid.uuid4()), seconds) for seconds in (0.03, 0, 0.01)))
        return [tokens, await ctx.aask("Go on?")]

    assert len(answering(ledger, doing(work), "yes").questions) == 3
    for question, reuse in zip(ledger.get("a").questions, [True, False, True], strict=True):
        ledger.answer("a", {"reuse": reuse}, question.id)
    tokens, _ = ledger.resume(doing(work), "a").state.out
    assert (len(service.made), sum(old == new for old, new in zip(tokens, [1, 2, 3], strict=True))) == (4, 2)


def test_a_free_call_that_has_drifted_is_simply_made(ledger):
    assert answering(ledger, drifting(Service()), "yes").state.out == [2, "yes"]


def test_key_identifies_a_call_in_place_of_its_arguments_which_are_still_recorded(ledger):
    loop = drifting(Service(), reserve=1, key=lambda prompt: prompt[:2])
    assert answering(ledger, loop, "yes").state.out == sound(ledger, loop) == [1, "yes"]
    assert next(e for e in ledger.events("a") if e.kind == "call_started").arguments["args"][0].startswith("at ")


class Buy(BaseModel):
    n: int


class Sell(BaseModel):
    n: int


class Grader:
    def __init__(self, scale):
        self.scale, self.calls = scale, 0

    def grade(self, n):
        self.calls += 1
        return n * self.scale


def scaling(scale):
    return lambda n: n * scale


def in_module(name, body):
    scope = {"__name__": name}
    exec(f"def grade(n): return {body}", scope)
    return scope["grade"]


def reveal(key):
    return key.get_secret_value()[-1]


@pytest.mark.parametrize(
    ("calls", "results"),
    [
        ([(reveal, SecretStr("customer-key-0001")), (reveal, SecretStr("customer-key-0002"))], ["1", "2"]),
        ([(lambda order: type(order).__name__, order) for order in (Buy(n=1), Sell(n=1))], ["Buy", "Sell"]),
        ([(scaling(2), 1), (scaling(3), 1)], [2, 3]),
        ([(Grader(2).grade, 1), (Grader(3).grade, 1)], [2, 3]),
        ([(in_module(name, "__name__"), 1) for name in "ab"], ["a", "b"]),
        ([(in_module("a", body), 1) for body in ("0.53", "0.79")], [0.53, 0.79]),
    ],
    ids=["secrets", "types", "closures", "bound methods", "modules", "a corrected body"],
)
@pytest.mark.parametrize("name", [None, "named"])
def test_the_cache_gives_no_call_the_result_of_another(ledger, calls, results, name):
    def work(ctx):
        fn, argument = calls[ctx.iteration - 1]
        return ctx.call(effect(fn, cache=True, name=name), argument)

    seen = []
    ledger.run(doing(work, iterations=2), id="a", on_step=lambda run: seen.append(run.state.out))
    assert seen == results and sound(ledger, doing(work, iterations=2)) == results[1]


def test_a_function_that_counts_its_calls_is_still_the_same_function(ledger):
    grader = Grader(2)
    loop = doing(lambda ctx: [ctx.call(effect(grader.grade, cache=True), n) for n in (1, 2, 1)], iterations=2)
    assert (ledger.run(loop).state.out, grader.calls) == ([2, 4, 2], 2)


@pytest.mark.parametrize(
    ("holds", "name", "argument", "made"),
    [
        (2, None, 1, 1),
        (object(), None, 1, 2),
        (object(), "named", 1, 1),
        (2, "named", SecretStr("customer-key-0001"), 2),
    ],
    ids=["plain data", "a client", "a client and a name", "a name and a secret"],
)
def test_in_another_process_what_cannot_be_told_is_a_miss_unless_it_is_named(ledger, holds, name, argument, made):
    def fetch(_):
        return bool(holds)

    loop = doing(lambda ctx: ctx.call(effect(fetch, cache=True, name=name, reserve=1), argument), iterations=2)
    ledger.run(loop, id="a", steps=1)
    caching._tokens.clear()
    assert ledger.resume(loop, "a").spent.usd == made
    assert sound(ledger, loop)


def test_a_function_that_changes_its_argument_is_refused_by_name_and_its_result_is_kept(ledger):
    def reply(messages):
        messages.append("reply")
        return len(messages)

    def work(**terms):
        return doing(lambda ctx: [ctx.call(effect(reply, reserve=1, **terms), chat := ["hello"]), chat])

    with pytest.raises(BadInput, match="reply changed its argument messages in place"):
        ledger.run(work(), id="a")
    assert ledger.resume(work(mutates=True), "a").spent.usd == 1
    assert sound(ledger, work(mutates=True)) == ledger.run(work(mutates=True)).state.out == [2, ["hello"]]


@pytest.mark.parametrize(("method", "argument"), [("observe", 1), ("remember", "a tip"), ("goto", "act")])
def test_a_function_that_decides_for_the_phase_is_refused_by_name(ledger, method, argument):
    def grade():
        getattr(current_context(), method)(argument)

    with pytest.raises(BadInput, match=f"grade used ctx.{method}"):
        ledger.run(doing(lambda ctx: ctx.call(effect(grade, retries=2))))


def test_a_function_that_draws_and_reads_the_clock_shifts_nothing_in_its_phase(ledger):
    def jitter():
        return [current_context().random.random(), str(current_context().now())]

    loop = doing(lambda ctx: [ctx.call(jitter), ctx.random.random(), str(ctx.now())])
    assert ledger.run(loop, id="a").state.out == sound(ledger, loop)


@pytest.mark.parametrize("how", ["call", "acall", "map"])
def test_inner_calls_are_charged_once_and_outlive_an_outer_that_is_cut_off(ledger, how):
    service, crashes = Service(), [SystemExit]

    def agent(task):
        tokens = [current_context().call(effect(service, reserve=0.25), task) for _ in range(2)]
        if crashes:
            raise crashes.pop()
        return tokens

    outer = effect(agent, reserve=0.1)

    async def awaiting(ctx):
        return await ctx.acall(outer, "x")

    with ThreadPoolExecutor(2) as pool:
        plain = {"call": lambda ctx: ctx.call(outer, "x"), "map": lambda ctx: ctx.map(outer, "x", pool)[0]}
        loop = doing(plain.get(how, awaiting))
        with pytest.raises(SystemExit):
            ledger.run(loop, id="a")
        assert (ledger.resume(loop, "a").spent.usd, sound(ledger, loop)) == (0.7, [1, 2])


def test_inner_calls_that_cannot_fit_beside_their_outer_calls_end_the_run_and_do_not_hang(ledger):
    async def agent(_):
        return await current_context().acall(effect(Service().slowly, reserve=0.4))

    async def work(ctx):
        return await asyncio.gather(*(ctx.acall(effect(agent, reserve=0.4), n) for n in range(3)))

    run = ledger.run(doing(work, stop.budget(usd=1)), id="a")
    assert (run.reason, run.spent.usd) == ("budget_exhausted", 0.8) and ledger.verify("a").ok


@pytest.mark.parametrize("awaited", [False, True])
def test_a_question_inside_a_call_suspends_it_uncharged_and_not_in_doubt(ledger, awaited):
    def refund():
        return current_context().ask("Refund?", bool)

    async def arefund():
        return await current_context().aask("Refund?", bool)

    async def work(ctx):
        return await ctx.acall(effect(arefund, reserve=0.1, at_most_once=True))

    loop = doing(work if awaited else lambda ctx: ctx.call(effect(refund, reserve=0.1, at_most_once=True)))
    assert (ledger.run(loop, id="a").question.text, ledger.get("a").spent.usd) == ("Refund?", 0)
    assert (answering(ledger, loop, True).spent.usd, sound(ledger, loop)) == (0.1, True)


def run_id_here(_):
    return current_context().run_id


def test_there_is_no_current_context_outside_a_phase_or_in_another_process(ledger):
    with pytest.raises(LedgerError, match="beneath a running phase"):
        current_context()
    assert ledger.run(doing(lambda ctx: run_id_here(0)), id="a").state.out == "a"
    with ProcessPoolExecutor(1) as pool, pytest.raises(CallFailed, match="in its own process"):
        ledger.run(doing(lambda ctx: ctx.map(run_id_here, [0], pool)))
