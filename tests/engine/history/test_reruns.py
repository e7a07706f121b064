"""Forks that run a part again. Each test counts the calls that were really made."""

import asyncio
import io
import random
import uuid
from collections import Counter
from contextlib import suppress

import pytest
from pydantic import BaseModel, create_model

from loopledger.engine import BadInput, CallFailed, Ledger, Loop, Spend, current_context, effect, idempotency_key, stop
from loopledger.tools import diff, export_run, import_run


class Settings(BaseModel):
    strict: bool = False
    weights: dict[str, float] = {}


class Exam(BaseModel):
    questions: list[str] = [f"q{n}" for n in range(12)]
    settings: Settings = Settings()
    answers: list[str | None] = []
    grades: list[int] = []


class World:
    """The outside, which is down for some questions, and kills the run at another."""

    def __init__(self):
        self.made, self.down, self.deadly = [], {"q3", "q7"}, set()

        def answer(question: str) -> str:
            self.made.append(question)
            if question in self.deadly:
                self.deadly.remove(question)
                raise SystemExit
            if question in self.down:
                raise ConnectionError("away")
            return question.upper()

        def grade(text: str | None, strict: bool) -> int:
            self.made.append(f"grade {text}")
            return len(text or "") * (2 if strict else 1)

        self.answer, self.grade = effect(answer, cost=0.1), effect(grade, cost=0.01)

    def take(self):
        made, self.made[:] = sorted(self.made), []
        return made

    def exam(self):
        loop = Loop("exam", state=Exam, stop=[stop.max_iterations(1)])

        @loop.phase
        def ask(state, ctx):
            found = ctx.map(self.answer, state.questions, return_exceptions=True)
            return {"answers": [None if isinstance(each, CallFailed) else each for each in found]}

        @loop.phase
        def mark(state, ctx):
            return {"grades": [ctx.call(self.grade, text, state.settings.strict) for text in state.answers]}

        return loop


@pytest.fixture
def world():
    return World()


def one_phase(phase, iterations=1):
    loop = Loop("one", state=Exam, stop=[stop.max_iterations(iterations)])
    phase.__name__ = "phase"
    loop.phase(phase)
    return loop


def first(ledger, world, loop, **options):
    run = ledger.run(loop, id="a", **options)
    world.take(), world.down.clear()
    return run


def again(ledger, loop, parent, id, **options):
    """Fork and resume, with all that must hold of any fork."""
    ledger.fork(parent, id, **options)
    return checked(ledger, loop, ledger.resume(loop, id))


def checked(ledger, loop, run):
    assert ledger.verify(run.id).problem is None
    assert ledger.replay(loop, run.id).problem is None
    assert sum((Spend(call["usd"], call["tokens"]) for call in ledger.calls(run.id)), Spend()) == run.paid
    export_run(ledger, run.id, file := io.BytesIO())
    with Ledger(":memory:") as elsewhere:
        import_run(elsewhere, io.BytesIO(file.getvalue()))
        assert import_run(elsewhere, io.BytesIO(file.getvalue())).added == 0
        assert all(elsewhere.verify(each.id) for each in elsewhere.list())
        assert elsewhere.replay(loop, run.id).problem is None
    return run


def seq_of(ledger, id, text, name="answer"):
    return next(call["seq"] for call in ledger.calls(id, name=name) if call["arguments"]["args"][0] == text)


def rerun_of(ledger, run):
    return next(ledger.events(run.id, run.parent.seq)).rerun


def test_each_kind_of_fork_and_forks_of_them_pay_only_for_what_is_new(where, world):
    with Ledger(where) as ledger:
        first(ledger, world, loop := world.exam(), tags={"model": "m"})
        run = again(ledger, loop, "a", "b", redo="failed", tags={"try": "2"})
        assert world.take() == ["grade Q3", "grade Q7", "q3", "q7"]
        assert (run.spent.usd, run.tags, run.state.answers[3]) == (0.22, {"model": "m", "try": "2"}, "Q3")
        assert (rerun_of(ledger, run).calls, rerun_of(ledger, run).nanos) == (2, 200_000_000)
        run = again(ledger, loop, "b", "c", redo="grade")
        assert world.take() == sorted(f"grade Q{n}" for n in range(12))
        assert (run.inherited.usd, run.paid.usd, rerun_of(ledger, run).nanos) == (0.2, 0.12, 120_000_000)
        run = again(ledger, loop, "c", "d", results={seq_of(ledger, "b", "q3"): "other"})
        assert (world.take(), run.state.grades[3], len(run.replaced)) == (["grade other"], 5, 1)
        assert [call["result"] for call in ledger.calls(outcome="replaced")] == ["other"]
        run = again(ledger, loop, "d", "e", before="ask", state={"questions": ["new", *run.state.questions]})
        assert (world.take(), run.state.answers[4], len(run.replaced)) == (["grade NEW", "new"], "other", 1)


def test_a_fork_survives_a_kill_and_an_export_before_it_has_finished(ledger, world):
    first(ledger, world, loop := world.exam())
    ledger.fork("a", "b", redo="failed")
    world.deadly = {"q7"}
    with pytest.raises(SystemExit):
        ledger.resume(loop, "b")
    assert world.take() == ["q3", "q7"]
    export_run(ledger, "b", file := io.BytesIO())
    with Ledger(":memory:") as elsewhere:
        import_run(elsewhere, io.BytesIO(file.getvalue()))
        checked(elsewhere, loop, elsewhere.resume(loop, "b"))
        assert world.take() == ["grade Q3", "grade Q7", "q7"]
    for id, options in {"plain": {}, "rerun": {"before": "ask"}}.items():
        again(ledger, loop, "b", id, **options)
        assert world.take() == ["grade Q3", "grade Q7", "q7"]


def test_a_fork_of_a_fork_keeps_what_that_one_set_and_the_limits_that_it_had(ledger, world):
    first(ledger, world, loop := world.exam())
    again(ledger, loop, "a", "strict", before="mark", state={"settings.strict": True}, stop=[stop.budget(5)])
    world.take()
    run = again(ledger, loop, "strict", "mended", redo="failed")
    assert (world.take(), run.state.grades[:4]) == (["grade Q3", "grade Q7", "q3", "q7"], [4] * 4)
    assert run.stop == ledger.get("strict").stop
    run = again(ledger, loop, "mended", "lenient", before="ask", state={"settings.strict": False})
    assert (world.take(), run.state.grades[:4]) == (["grade Q3", "grade Q7"], [2] * 4)


def test_forks_that_set_different_parts_of_one_field_keep_them_all(ledger, world):
    first(ledger, world, loop := world.exam())
    again(ledger, loop, "a", "b", before="mark", state={"settings.strict": True})
    world.take()
    run = again(ledger, loop, "b", "c", before="ask", state={"settings.weights.q0": 2})
    assert (world.take(), run.state.settings) == ([], Settings(strict=True, weights={"q0": 2}))
    run = again(ledger, loop, "c", "d", before="ask", state={"settings.weights.q0": 3})
    assert (world.take(), run.state.settings) == ([], Settings(strict=True, weights={"q0": 3}))
    again(ledger, loop, "d", "e", state={"settings": Settings()})
    run = again(ledger, loop, "e", "f", before="ask")
    assert (world.take(), run.state.grades[0]) == ([], 4)


def test_an_at_most_once_call_is_not_made_again_inside_a_new_call(ledger, world):
    def act(plan: str) -> str:
        return current_context().call(send, "done")

    send = effect(lambda text: world.made.append("send") or text, at_most_once=True, name="send")
    loop = one_phase(lambda state, ctx: {"answers": [ctx.call(act, ctx.call(world.answer, state.questions[0]))]}, 2)
    first(ledger, world, loop)
    again(ledger, loop, "a", "b", before="phase", iteration=1, state={"questions.0": "other"})
    assert world.take() == ["other", "other"]
    again(ledger, loop, "a", "c", redo="send", state={"questions.0": "other"})
    assert world.take() == ["other", "other", "send", "send"]


def test_an_at_most_once_call_of_an_earlier_attempt_is_not_made_again(ledger, world):
    def act() -> str:
        if world.made:
            raise ConnectionError("still away")
        current_context().call(send, "done")
        return current_context().call(world.answer, "q3")

    def phase(state, ctx):
        with suppress(CallFailed):
            return {"answers": [ctx.call(effect(act, retries=1, backoff=0.001))]}

    send = effect(lambda text: world.made.append("send") or text, at_most_once=True, name="send")
    first(ledger, world, loop := one_phase(phase))
    assert (again(ledger, loop, "a", "b", redo="failed").state.answers, world.take()) == (["Q3"], ["q3"])
    again(ledger, loop, "b", "c", redo=["act", "send"])
    assert world.take() == ["send"]


def test_equal_calls_keep_their_own_results_and_the_clock_its_readings_when_steps_shift(ledger, world):
    def sample(prompt: str) -> int:
        world.made.append("sample")
        return len(drawn.append(0) or drawn)

    def turn(state, ctx):
        if state.questions[ctx.iteration - 1] == "skip":
            return None
        prompt = "fixed" if state.settings.strict else f"it is {ctx.now()}"
        return {"grades": [*state.grades, ctx.call(sample, prompt), ctx.call(sample, prompt)]}

    drawn, loop = [], one_phase(turn, 3)
    first(ledger, world, loop)
    run = again(ledger, loop, "a", "b", redo=[call["seq"] for call in ledger.calls()][2])
    assert (run.state.grades, world.take(), run.parent.seq) == ([1, 2, 7, 4, 5, 6], ["sample"], 4)
    ledger.run(loop, {"settings": {"strict": True}}, id="fixed")
    changed = {"state": {"questions.0": "skip"}, "stop": [stop.max_iterations(5)]}
    run = again(ledger, loop, "fixed", "shifted", before="phase", iteration=1, **changed)
    assert sorted(run.state.grades) == list(range(8, 16))


def test_an_at_most_once_call_is_redone_only_if_it_is_named(ledger, world):
    send = effect(world.answer, at_most_once=True, name="send")

    def phase(state, ctx):
        for fn, question in [(send, "q3"), (world.answer, "q7"), (send, "q1")]:
            with suppress(CallFailed):
                ctx.call(fn, question)

    first(ledger, world, loop := one_phase(phase))
    again(ledger, loop, "a", "b", redo="failed")
    assert world.take() == ["q7"]
    with pytest.raises(BadInput, match="no failed call to make again, but for send"):
        ledger.fork("b", "c", redo="failed")
    again(ledger, loop, "b", "c", redo=next(e.seq for e in ledger.events("b") if getattr(e, "name", "") == "send"))
    assert world.take() == ["q3"]
    again(ledger, loop, "c", "d", redo="send")
    assert world.take() == ["q1", "q3"]


def test_a_call_in_doubt_is_asked_about_in_the_fork_too(ledger, world):
    def send() -> None:
        world.made.append(idempotency_key())
        raise SystemExit

    def phase(state, ctx):
        with suppress(CallFailed):
            ctx.call(world.answer, "q3")
        ctx.call(effect(send, at_most_once=True))

    with pytest.raises(SystemExit):
        ledger.run(loop := one_phase(phase), id="a")
    key = world.made[-1]
    world.take()
    run = again(ledger, loop, "a", "b", redo="failed")
    assert (world.take(), key in run.question.text) == (["q3"], True)
    ledger.answer("b", {"happened": True})
    assert checked(ledger, loop, ledger.resume(loop, "b")).status == "finished"
    assert (again(ledger, loop, "b", "c", redo="answer").status, world.take()) == ("finished", ["q3"])


def test_a_failure_that_failed_the_run_is_made_afresh_or_replaced(ledger, world):
    loop = one_phase(lambda state, ctx: {"answers": [ctx.call(world.answer, each) for each in state.questions[:5]]})
    with pytest.raises(CallFailed):
        ledger.run(loop, id="a")
    world.take(), world.down.clear()
    again(ledger, loop, "a", "b", redo="failed")
    assert world.take() == ["q3", "q4"]
    run = again(ledger, loop, "a", "c", results={seq_of(ledger, "a", "q3"): "given"})
    assert (world.take(), run.state.answers[3]) == (["q4"], "given")


def test_calls_inside_calls_are_reached_without_making_their_neighbours_again(ledger, world):
    def research(topic: str, style: bool) -> str:
        world.made.append(f"research {topic}")
        ctx = current_context()
        ctx.call(world.answer, "the same for all")
        with suppress(CallFailed):
            return ctx.call(world.answer, topic)
        return "nothing"

    def phase(state, ctx):
        return {"answers": [ctx.call(outer, each, state.settings.strict) for each in state.questions[2:4]]}

    outer = effect(research, cost=1.0)
    first(ledger, world, loop := one_phase(phase))
    run = again(ledger, loop, "a", "b", redo="failed")
    assert (world.take(), run.state.answers) == (["q3", "research q3"], ["Q2", "Q3"])
    assert (rerun_of(ledger, run).calls, rerun_of(ledger, run).nanos) == (2, 1_100_000_000)
    again(ledger, loop, "b", "same", before="phase")
    assert (world.take(), diff(ledger, "b", "same").parting) == ([], None)
    seq = next(event.seq for event in ledger.events("same") if getattr(event, "within", "") and event.result == "Q2")
    run = again(ledger, loop, "same", "c", results={seq: "given"})
    assert (world.take(), run.state.answers) == (["research q2"], ["given", "Q3"])
    again(ledger, loop, "c", "d", before="phase", state={"settings.strict": True})
    assert world.take() == ["research q2", "research q3", "the same for all", "the same for all"]


def test_a_child_is_served_whole_unless_it_has_a_call_to_redo_or_a_new_start(where, world):
    exam = world.exam()

    async def phase(state, ctx):
        parts = state.questions[:3], state.questions[3:]
        runs = await asyncio.gather(*(ctx.achild(exam, {"questions": part}) for part in parts))
        return {"answers": [each for run in runs for each in run.state.answers]}

    with Ledger(where) as ledger:
        first(ledger, world, loop := one_phase(phase))
        run = again(ledger, loop, "a", "b", redo="failed")
        assert (world.take(), run.state.answers[3]) == (["grade Q3", "grade Q7", "q3", "q7"], "Q3")
        assert (len(run.children), run.spent.usd, rerun_of(ledger, run).calls) == (1, 0.22, 2)
        again(ledger, loop, "b", "c", before="phase", state={"questions": [*run.state.questions, "new"]})
        assert world.take() == ["grade NEW", "new"]
        again(ledger, loop, "c", "d", redo="grade")
        assert Counter(each.split()[0] for each in world.take()) == {"grade": 13}


@pytest.mark.parametrize("seed", range(3))
def test_a_concurrent_phase_gets_its_results_in_their_order_and_what_it_gave_up_is_not_bought_again(
    ledger, world, seed
):
    delays = {f"q{n}": random.Random(seed * 100 + n).choice([0, 0, 0.002, 0.01, 0.03]) for n in range(12)}
    delays |= {"q5": 60, "loser": 60, "winner": 0.01}

    async def fetch(question: str) -> str:
        world.made.append(question)
        await asyncio.sleep(delays[question])
        return question

    async def phase(state, ctx):
        got, places = [], asyncio.Semaphore(4)

        async def one(question):
            async with places:
                with suppress(TimeoutError):
                    got.append(await asyncio.wait_for(ctx.acall(paid, question), 0.7))

        await asyncio.gather(*map(one, state.questions))
        racers = [asyncio.create_task(ctx.acall(paid, name)) for name in ("loser", "winner")]
        _, (loser,) = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        return {"answers": got, "grades": [await ctx.acall(world.grade, " ".join(got), False)]}

    paid = effect(fetch, reserve=0.1)
    order = first(ledger, world, loop := one_phase(phase)).state.answers
    run = again(ledger, loop, "a", "b", redo="grade")
    assert (run.state.answers, world.take()) == (order, [f"grade {' '.join(order)}"])
    assert (again(ledger, loop, "b", "c", before="phase").state.answers, world.take()) == (order, [])
    delays["q5"] = 0
    run = again(ledger, loop, "c", "d", redo="failed")
    assert (sorted(run.state.answers), world.take()[1:]) == (sorted([*order, "q5"]), ["q5"])


def test_a_fork_whose_prompts_drift_does_not_buy_the_record_again_unasked(ledger, world):
    def phase(state, ctx):
        ctx.call(world.grade, "the same", False)
        ctx.map(world.answer, [f"{each} {uuid.uuid4()}" for each in state.questions])

    first(ledger, world, loop := one_phase(phase, 2))
    ledger.fork("a", "b", redo=[call["seq"] for call in ledger.calls()][-1])
    with pytest.raises(BadInput, match="its question was 'q0 "):
        ledger.resume(loop, "b")
    assert world.take() == []
    ledger.fork("a", "c", redo="answer")
    assert (ledger.resume(loop, "c").status, len(world.take())) == ("finished", 24)


class Verdict(BaseModel):
    score: int
    why: str = ""


def test_a_result_is_checked_against_its_calls_type(ledger, world):
    def judge() -> Verdict:
        return Verdict(score=1)

    def untyped():
        return 1

    first(ledger, world, loop := one_phase(lambda _, ctx: {"grades": [ctx.call(judge).score, ctx.call(untyped)]}))
    with pytest.raises(BadInput, match=r"the result for judge .* does not fit its type at score"):
        ledger.fork("a", "b", results={2: {"score": "high"}})
    assert again(ledger, loop, "a", "b", results={2: Verdict(score=7)}).state.grades == [7, 1]
    ledger.fork("a", "c", results={3: b"no JSON"})
    with pytest.raises(BadInput, match=r"the result given for untyped .* does not fit its type"):
        ledger.resume(loop, "c")


def test_a_call_is_still_served_after_its_arguments_model_has_gained_a_field(ledger, world):
    def look(query) -> int:
        world.made.append(query.text)
        return 1

    def asking(**more):
        query = create_model("Query", text=(str, ...), **more)
        return one_phase(lambda state, ctx: {"grades": [ctx.call(look, query(text=each)) for each in "xy"]})

    first(ledger, world, asking())
    again(ledger, asking(limit=(int, 5)), "a", "b", redo=3)
    assert world.take() == ["y"]


def test_a_result_that_stands_for_a_failure_and_a_call_that_is_never_served(ledger, world):
    def status(name: str) -> int:
        world.made.append(name)
        return int(name in world.down)

    run, write = effect(status, error_in=lambda code: code and "it exited with 1"), effect(status, always_redo=True)
    loop = one_phase(lambda _, ctx: {"grades": [ctx.call(run, "q1"), ctx.call(run, "q3"), ctx.call(write, "file")]})
    assert checked(ledger, loop, first(ledger, world, loop)).state.grades == [0, 1, 0]
    assert [(call["result"], call["error"]["message"]) for call in ledger.calls(outcome="failed")] == [
        (1, "it exited with 1")
    ]
    assert (again(ledger, loop, "a", "b", before="phase").state.grades, world.take()) == ([0, 1, 0], ["file"])
    assert (again(ledger, loop, "b", "c", redo="failed").state.grades, world.take()) == ([0, 0, 0], ["file", "q3"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"redo": "grader"}, "Did you mean 'grade'"),
        ({"redo": 1}, "not of a call"),
        ({"redo": 1.5}, "redo= takes"),
        ({"redo": "answer", "before": "mark"}, "no call 'answer' after event"),
        ({"results": {"3": "x"}}, "maps the seq"),
        ({"results": {3: 5}}, "does not fit its type"),
        ({"before": "marks"}, "Did you mean 'mark'"),
        ({"before": "mark", "iteration": 2}, "no turn in iteration 2"),
        ({"before": "mark", "at": 3}, "not both"),
        ({"iteration": 1}, "name the phase"),
        ({"state": {"settings.strikt": True}}, "Did you mean 'strict'"),
        ({"state": {"settings.weights.style": "much"}}, "does not fit its type at settings.weights.style"),
        ({"state": {"questions.12": "x"}}, "a list of 12"),
        ({"state": {"questions.0.text": "x"}}, "has no part"),
        ({"tags": {"n": 1}}, "text to text"),
        ({"state": ["strict"]}, "state= maps"),
    ],
)
def test_a_fork_that_cannot_be_made_is_refused_and_leaves_nothing(ledger, world, options, message):
    first(ledger, world, world.exam())
    with pytest.raises(BadInput, match=message):
        ledger.fork("a", "b", **options)
    assert len(ledger.list()) == 1
