from pydantic import BaseModel

from loopledger.engine import Loop, stop
from loopledger.tools import diff


def at_the_end(found):
    return {difference.path: (difference.a, difference.b) for difference in found.differences}


def test_a_pause_does_not_make_two_runs_differ(ledger, climb):
    ledger.run(climb, id="a", seed=1)
    ledger.run(climb, id="b", seed=1, steps=3)
    ledger.resume(climb, "b")
    found = diff(ledger, "a", "b")
    assert (found.shared, found.parting, found.differences) == (0, None, [])


def test_a_fork_parts_from_its_parent_at_the_field_that_it_changed(ledger, climb):
    ledger.run(climb, id="a")
    ledger.fork("a", "b", at=9, state={"scores": [0.2, 0.5, 0.7, 0.4, 0.3, 0.1]})
    ledger.resume(climb, "b")
    found = diff(ledger, "a", "b")
    parting = found.parting
    assert (found.shared, parting.iteration, parting.phase, parting.seq_a, parting.seq_b) == (9, 3, "step", 12, 14)
    assert (parting.path, parting.a, parting.b) == ("state.scores[2]", 0.5, 0.7)
    assert at_the_end(found) == {
        "best.score": (0.9, 0.7),
        "best.iteration": (6, 3),
        "inherited.usd": (0, 0.2),
        "inherited.tokens": (0, 14),
        "stall": (0, 3),
        "pareto.front[0].height": (0.9, 0.7),
        "state.scores[2]": (0.5, 0.7),
        "state.tried[2]": (0.5, 0.7),
    }


def test_two_forks_share_the_past_up_to_the_earlier_of_them(ledger, climb):
    ledger.run(climb, id="a")
    ledger.fork("a", "b", at=9)
    ledger.fork("a", "c", at=5)
    assert diff(ledger, "b", "c").shared == diff(ledger, "c", "b").shared == 5


def test_a_run_that_only_goes_further_parts_where_the_other_ends(ledger, climb):
    ledger.run(climb, id="a", seed=1, stop=[stop.budget(0.3)])
    ledger.run(climb, id="b", seed=1)
    found = diff(ledger, "a", "b")
    assert (found.parting.iteration, found.parting.seq_a, found.parting.seq_b) == (3, None, 12)
    assert at_the_end(found)["stop.budget"] == (0.3, None)
    assert at_the_end(found)["reason"] == ("budget_exhausted", "max_iterations")


class Empty(BaseModel):
    pass


def test_runs_part_at_a_call_or_a_measurement_that_leaves_the_state_alone(ledger):
    loop = Loop("asking", state=Empty, stop=[stop.max_iterations(1)])

    @loop.phase
    def ask(state, ctx):
        def model(prompt):
            return ctx.deps.get("reply", "yes")

        ctx.call(model, ctx.deps.get("prompt", "well?"))
        ctx.observe(ctx.deps.get("score", 1))

    ledger.run(loop, id="a", deps={})
    for change, expected in [
        ({"prompt": "so?"}, ("call.model.args[0]", "well?", "so?")),
        ({"reply": "no"}, ("call.model.result", "yes", "no")),
        ({"score": 2}, ("observations[0].score", 1, 2)),
    ]:
        parting = diff(ledger, "a", ledger.run(loop, deps=change).id).parting
        assert (parting.path, parting.a, parting.b) == expected


def test_a_fork_made_in_the_middle_of_a_step_is_alike_as_far_as_it_goes(ledger, climb):
    last = ledger.run(climb, id="a").seq
    for seq in range(1, last):
        ledger.fork("a", f"b{seq}", at=seq)
        ledger.resume(climb, f"b{seq}")
        assert diff(ledger, "a", f"b{seq}").parting is None


def test_accounts_are_compared_by_name_and_in_dollars(ledger, climb):
    ledger.start(climb, id="a", seed=1, stop=[stop.account("acme", usd=5), stop.account("all", usd=50)])
    ledger.start(climb, id="b", seed=1, stop=[stop.account("acme", usd=2, per="day"), stop.account("all", usd=50)])
    assert at_the_end(diff(ledger, "a", "b")) == {"stop.account.acme": (5, 2), "stop.account.acme.per": (None, "day")}
