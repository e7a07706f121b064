import pytest
from pydantic import BaseModel

from loopledger.engine import CallFailed, Loop, effect, stop, try_phase
from loopledger.events.errors import BadInput


class Draft(BaseModel):
    text: str = ""
    approved: bool = False


def grade(text: str) -> float:
    raise AssertionError("a real call was made")


loop = Loop("draft", state=Draft, ends=["shipped"], stop=[stop.max_iterations(5)])


@loop.phase
def write(state, ctx):
    return {"txet": "misspelt"}


@loop.phase
def judge(state, ctx):
    try:
        ctx.observe(score=ctx.call(effect(grade, reserve=0.5), state.text))
    except CallFailed:
        return None
    if approved := ctx.ask("Ship it?", bool):
        ctx.finish("shipped")
    return {"approved": approved}


def test_it_gives_a_phases_changes_move_measurements_and_calls():
    tried = try_phase(loop, "judge", Draft(text="hi"), results=[0.9], answers=[True])
    assert (tried.changes, tried.finish, tried.spent.usd) == ({"approved": True}, "shipped", 0.5)
    assert ([each.score for each in tried.measurements], tried.calls) == ([0.9], [("grade", ("hi",), {})])


def test_a_result_that_is_an_exception_fails_the_call():
    tried = try_phase(loop, "judge", results=[OSError()])
    assert (tried.changes, tried.next, tried.finish) == ({}, "write", None)


@pytest.mark.parametrize(
    ("phase", "results", "problem"),
    [
        ("write", [], "txet"),
        ("judge", [], "results= has no more"),
        ("judge", [1], "answers= has no more"),
        ("jugde", [], "'judge'"),
    ],
)
def test_what_is_missing_or_wrong_is_named(phase, results, problem):
    with pytest.raises(BadInput, match=problem):
        try_phase(loop, phase, results=results)
