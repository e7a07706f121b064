import itertools

import pytest

from loopledger.engine import Ledger, effect
from loopledger.loops.spearpoint import Attempt, spearpoint_loop, spearpoint_report


@pytest.fixture
def ledger():
    with Ledger(":memory:") as opened:
        yield opened


@pytest.fixture
def search(ledger):
    """Run a search and give its report. `grade(candidate, task, seed)` gives a pass or an attempt's fields.

    Unless told otherwise it has 40 tasks, one trial, and one component `a` that starts off.
    """
    ids = itertools.count(1)

    def run(grade=None, *, stop=None, seed=None, reserve=None, **settings):
        def attempt(candidate, task, seed):
            run.calls.append((dict(candidate), task, seed))
            fields = grade(candidate, task, seed)
            return Attempt(**fields) if isinstance(fields, dict) else Attempt(passed=fields)

        defaults = {
            "components": {"a": ["off", "on"]},
            "tasks": range(40),
            "trials": 1,
            "attempt": effect(attempt, reserve=reserve),
        }
        settings = defaults | settings
        if "start" not in settings:
            settings["start"] = {name: options[0] for name, options in settings["components"].items()}
        run.calls, number = [], next(ids)
        run.loop = spearpoint_loop(**settings)
        run.run = ledger.run(run.loop, {}, id=f"run-{number}", seed=seed or number, stop=stop or [])
        return spearpoint_report(ledger, run.run.id)

    return run
