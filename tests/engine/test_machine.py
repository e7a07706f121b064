import pytest
import transitions
from pydantic import BaseModel

from loopledger.engine import Loop, stop
from loopledger.engine.machine import IllegalMove, RunMachine
from loopledger.events.models import Paused, Step
from loopledger.projections import LoopState


class Count(BaseModel):
    n: int = 0


loop = Loop("count", state=Count, stop=[stop.max_iterations(1)])


@loop.phase
def add(state, ctx):
    return {"n": state.n + ctx.call(abs, -1)}


@loop.phase
def confirm(state, ctx):
    ctx.ask("Is it right?", bool)


MOVES = [
    ("settle", "add"),
    ("goto:confirm", "confirm"),
    ("open", "confirm"),
    ("wait", "(waiting)"),
    ("resolve", "(waiting)"),
    ("queue", "(ready)"),
    ("resume:confirm", "confirm"),
    ("goto:add", "add"),
    ("end:max_iterations", "(end max_iterations)"),
]


@pytest.fixture
def fired(monkeypatch):
    """Each trigger that `transitions` fires, and the state that it leaves the run's model in."""
    moves, trigger = [], transitions.Event.trigger

    def noting(event, model):
        moved = trigger(event, model)
        moves.append((event.name, model.state))
        return moved

    monkeypatch.setattr(transitions.Event, "trigger", noting)
    return moves


def run_to_the_end(ledger):
    ledger.run(loop, Count(), id="a")
    ledger.answer("a", True)
    ledger.resume(loop, "a")


def test_every_step_and_change_of_status_fires_a_trigger(ledger, fired):
    run_to_the_end(ledger)
    assert fired == MOVES


def test_verify_fires_the_same_triggers(ledger, fired):
    run_to_the_end(ledger)
    fired.clear()
    assert ledger.verify("a").ok
    assert fired == MOVES


def folded(ledger, upto):
    view = LoopState()
    for event in list(ledger.events("a"))[:upto]:
        view.apply(event)
    return view


def test_an_illegal_move_is_refused_and_leaves_the_model_where_it_was(ledger):
    run_to_the_end(ledger)
    view = folded(ledger, 1)
    machine = RunMachine(view)
    with pytest.raises(IllegalMove, match="no move 'goto:add' from 'add'"):
        machine.fire(view, Step(next="add", closes=True, kind="step", phase="add", iteration=1))
    assert machine.state == "add"


def test_nothing_follows_an_end(ledger):
    run_to_the_end(ledger)
    view = folded(ledger, None)
    with pytest.raises(IllegalMove, match=r"no move 'pause' from '\(end max_iterations\)'"):
        RunMachine(view).fire(view, Paused(kind="paused"))
