import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import pytest

from loopledger.engine import Ledger, LedgerError, effect
from loopledger.loops.spearpoint import Attempt, spearpoint_loop

ONE = {"components": {"a": ["off", "on"]}, "start": {"a": "off"}, "trials": 1}


def test_an_attempt_that_raises_is_a_failed_attempt_on_record(search, ledger):
    report = search(lambda c, task, seed: 1 / (task if c["a"] == "off" else 0) > 0, architect=lambda brief: {"a": "on"})
    assert (report.start_scores.errors, report.start_scores.axes.efficacy) == (1, 39 / 40)
    assert {past.outcome for past in report.iteration_history} == {"FAILED"}
    assert "41 of 80 attempts ended in an error. The first: ZeroDivisionError: division by zero" in report.warnings
    assert sum(event.kind == "call_finished" and event.outcome == "failed" for event in ledger.events("run-1")) >= 41


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        (lambda c, tasks, seed: [True for _ in tasks], "returned a bool, where Attempt(passed=...) was expected"),
        (lambda c, tasks, seed: [Attempt(passed=True)], "1 answers came for 40 tasks"),
    ],
)
def test_a_wrong_answer_from_a_batch_is_named(search, attempt, error):
    assert error in search(attempt=attempt, batch=True).start_scores.first_error


def test_a_batch_is_asked_once_for_each_candidate_and_seed(search):
    asked = []

    def batch(candidate, tasks, seed):
        asked.append(tasks)
        return [Attempt(passed=candidate["a"] == "on", usd=0.001, tokens=5) for _ in tasks]

    report = search(attempt=batch, batch=True, trials=2)
    assert [len(tasks) for tasks in asked] == [
        40,
        40,
        6,
        6,
        6,
        40,
        40,
        40,
    ]  # the start, its checks, the search, the test
    assert (report.best_candidate, report.total_cost_usd, search.run.spent.tokens) == ({"a": "on"}, 0.218, 1090)


@pytest.mark.parametrize(
    ("terms", "usd", "each"),
    [({"reserve": 0.05}, 0.01, 0.01), ({"reserve": 0.05}, None, 0.05), ({"cost": 0.02}, 0.01, 0.02)],
)
def test_an_effects_own_terms_hold(search, terms, usd, each):
    report = search(attempt=effect(lambda *_: Attempt(passed=True, usd=usd), **terms), max_iterations=1)
    assert report.total_cost_usd == pytest.approx((40 + 18) * each)


@dataclass
class Sum:
    left: int
    right: int


def elsewhere(candidate, task, seed):
    return Attempt(passed=candidate["a"] == "on" and os.getpid() != task.left)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_attempts_run_in_other_processes_and_a_broken_pool_costs_no_verdict(ledger):
    tasks = [Sum(os.getpid(), number) for number in range(5)]
    with ProcessPoolExecutor(1, get_context("fork")) as broken:
        broken.submit(os._exit, 1).exception()
        with pytest.raises(LedgerError):
            ledger.run(spearpoint_loop(**ONE, tasks=tasks, attempt=elsewhere, executor=broken), {}, id="pool")
    with ProcessPoolExecutor(2, get_context("fork")) as pool:
        pool.submit(int).result()
        run = ledger.run(spearpoint_loop(**ONE, tasks=tasks, attempt=elsewhere, executor=pool), {}, id="pool")
    assert (run.reason, run.best.state.candidate) == ("snr_achieved", {"a": "on"})
    assert run.state.evaluations[0].scores.errors == 0


def test_a_resume_with_other_tasks_is_refused_and_loses_nothing(ledger):
    def loop(count):
        return spearpoint_loop(**ONE, tasks=range(count), attempt=lambda c, *_: Attempt(passed=c["a"] == "on"))

    ledger.run(loop(5), {}, id="search", steps=1)
    with pytest.raises(LedgerError, match="not those that this run began with"):
        ledger.run(loop(6), {}, id="search")
    assert ledger.run(loop(5), {}, id="search").reason == "snr_achieved"


SCRIPT = """
import os, sys
from loopledger.engine import Ledger
from loopledger.loops.spearpoint import Attempt, spearpoint_loop

made = []

def attempt(candidate, task, seed):
    if len(made) == int(os.environ.get("DIE_AFTER", -1)):
        os.kill(os.getpid(), 9)
    made.append(f"{candidate} {task} {seed}")
    print(made[-1], flush=True)
    return Attempt(passed=candidate["a"] == "off" and task > 0, usd=0.01)

loop = spearpoint_loop(components={"a": ["off", "on"]}, start={"a": "on"}, attempt=attempt, tasks=range(10))
if __name__ == "__main__":
    Ledger(sys.argv[1]).run(loop, {}, id="search", seed=1)
"""


def test_killed_in_an_evaluation_it_resumes_without_repeats_and_replays_without_attempts(tmp_path, ledger):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "runs.db"]
    killed = subprocess.run(command, env=os.environ | {"DIE_AFTER": "80"}, capture_output=True, text=True)
    assert (killed.returncode, len(killed.stdout.splitlines())) == (-signal.SIGKILL, 80)
    script = {"__name__": "script"}
    exec(SCRIPT, script)
    with Ledger(tmp_path / "runs.db") as reopened:
        resumed = reopened.run(script["loop"], {}, id="search")
        assert reopened.replay(script["loop"], "search").ok
        assert reopened.verify("search").ok
    made = [*killed.stdout.splitlines(), *script["made"]]
    assert len(made) == len(set(made)) + 18 == 108  # the checks of the benchmark repeat attempts
    assert (resumed.spent.usd, resumed.unknown_costs) == (1.08, 1)
    assert resumed.state == ledger.run(script["loop"], {}, id="search", seed=1).state
