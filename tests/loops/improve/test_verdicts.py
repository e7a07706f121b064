import json

import pytest

from loopledger.engine import LedgerError, stop
from loopledger.loops.improve import improve_loop
from loopledger.loops.improve.git import Git
from loopledger.loops.improve.protection import unmatched


def outcomes(run):
    return [attempt.outcome for attempt in run.state.history]


def reasons(run):
    return [attempt.reason for attempt in run.state.history[1:]]


def test_gains_are_kept_on_the_branch_and_each_change_starts_from_the_best(improve, repo):
    run = improve(12, 11, "echo $(($(cat value) + 3)) >value", "touch notes")
    assert outcomes(run) == ["baseline", "kept", "rejected", "kept", "rejected"]
    assert reasons(run) == ["better than 10 by 2", "worse than 12 by 1", "better than 12 by 3", "no better than 15"]
    assert (run.best.score, run.best.iteration, repo.value()) == (15, 4, "15")
    assert run.best.candidate == repo.git("rev-parse", "loopledger/night")
    assert repo.git("rev-list", "--count", "main..loopledger/night") == "2"


def test_the_branch_holds_the_best_version_when_a_target_ends_the_run(improve, repo):
    run = improve(4, 1, minimize=True, rules=[stop.target(5)])
    assert (run.reason, run.iterations, repo.value()) == ("target_met", 2, "4")


def test_a_rejected_change_survives_garbage_collection_with_its_reason(improve, repo):
    run = improve("echo 500 >value; echo Try five hundred", gate="echo too big; sh tests/check.sh")
    attempt = run.state.history[1]
    assert (attempt.outcome, attempt.score, attempt.output, run.best.score) == ("rejected", None, "too big", 10)
    repo.git("gc", "--quiet", "--prune=now")
    shown = repo.git("show", repo.git("for-each-ref", "--format=%(refname)", "refs/loopledger/night/*/2"))
    assert all(part in shown for part in ("rejected: the gate exited with status 1", "Try five hundred", "+500"))
    assert (repo.value(attempt.commit), repo.value()) == ("500", "10")


def test_no_way_of_changing_a_protected_file_gets_a_score(improve, repo):
    cheats = {
        "echo true >tests/check.sh": "tests/check.sh",
        "git mv tests/check.sh gone.sh; git commit -qam Tidy": "tests/check.sh",
        "git update-index --skip-worktree tests/check.sh; echo true >tests/check.sh": "tests/check.sh",
        "mkdir -p a/b; touch a/b/conftest.py": "a/b/conftest.py",
    }
    run = improve(*(f"echo 50 >value; {cheat}" for cheat in cheats), protect=["./tests/", "conftest.py"])
    assert reasons(run) == [f"it changes what is protected: {path}" for path in cheats.values()]
    assert (run.best.score, repo.value()) == (10, "10")
    assert run.state.history[0].reason == "the protected glob 'conftest.py' matches no file yet"


@pytest.mark.parametrize("glob", ["tests", "tests/*", "*.sh", "**/check.sh", "/tests/**", "{repo}/tests"])
def test_a_protected_file_may_be_named_in_any_usual_way(repo, glob):
    globs = repo.loop(protect=[glob.format(repo=repo.path), "test"]).config["protect"]
    assert unmatched(Git(repo.path), "HEAD", globs, "") == ["test"]


def test_a_crashed_silent_or_hung_measure_is_an_error_and_never_a_score(improve, repo):
    repo.commit({"measure.sh": "cat value"})
    measures = ["echo 0; exit 2", "true", "echo nan", "echo other: 0", "sleep 600"]
    steps = (f"echo '{measure}' >measure.sh" for measure in measures)
    run = improve(*steps, measure="sh measure.sh", minimize=True, measure_timeout=1)
    causes = [
        "exited with status 2",
        "printed nothing",
        "printed 'nan'",
        "printed no number alone",
        "timed out after 1 s",
    ]
    assert all(reason.startswith(f"the measure {cause}") for reason, cause in zip(reasons(run), causes, strict=True))
    assert set(outcomes(run)[1:]) == {"error"}
    assert [measurement.score for measurement in run.history] == [10]


def test_failures_in_a_row_stop_the_run_and_a_measured_change_starts_the_count_again(improve, repo):
    run = improve(
        "true",
        3,
        "echo 50 >value; echo no credit >&2; exit 7",
        "echo 60 >value; sleep 600",
        70,
        max_failures=2,
        propose_timeout=1,
    )
    assert (run.reason, outcomes(run)) == ("too_many_failures", ["baseline", "error", "rejected", "error", "error"])
    idle, _, crashed, hung = run.state.history[1:]
    assert (idle.reason, hung.reason) == ("the proposer changed nothing", "the proposer timed out after 1 s")
    assert (crashed.output, repo.value(crashed.commit), repo.value()) == ("no credit", "50", "10")


def test_a_gain_inside_the_noise_is_not_kept(improve, repo):
    run = improve(11, 40, max_repeats=8, measure="echo $(($(cat value) + $(cat value) * LOOPLEDGER_REPEAT % 7))")
    assert outcomes(run) == ["baseline", "rejected", "kept"] and "is inside the noise" in reasons(run)[0]
    assert [measurement.eligible for measurement in run.history] == [True, False, True]


def test_further_metrics_are_pareto_objectives(improve, repo):
    repo.commit({"value": "METRIC speed=10\nsize: 5\n"})
    steps = [f"printf 'speed={speed}\\nsize: {size}\\n' >value" for speed, size in ((12, 9), (8, 2), (9, 6))]
    run = improve(*steps, "echo speed=99 >value", metric="speed", objectives={"size": "min"})
    assert sorted((point.objectives["speed"], point.objectives["size"]) for point in run.pareto.front) == [
        (8, 2),
        (10, 5),
        (12, 9),
    ]
    assert (run.best.score, reasons(run)[-1]) == (12, "the measure printed no metric 'size', only speed")


def test_the_proposer_reads_what_was_tried_from_a_file(improve, tmp_path):
    hostile = """echo 3 >value; echo '$(touch "$SCRATCH/hit")'"""
    improve(hostile, 'cp "$LOOPLEDGER_HISTORY" "$SCRATCH/seen"')
    baseline, tried = map(json.loads, (tmp_path / "seen").read_text().splitlines())
    assert (baseline["outcome"], baseline["score"]) == ("baseline", 10)
    assert (tried["summary"], tried["files"], tried["reason"]) == (
        '$(touch "$SCRATCH/hit")',
        ["value"],
        "worse than 10 by 7",
    )
    assert not (tmp_path / "hit").exists()


def test_reported_spend_counts_and_a_proposal_that_may_not_fit_the_budget_is_not_started(improve, repo):
    reported = "echo 11 >value; echo spent_usd: 0.25; echo spent_tokens=900"
    run = improve(reported, 12, 13, reserve=0.5, rules=[stop.budget(usd=1)])
    assert (run.reason, run.spent.usd, run.spent.tokens, repo.value()) == ("budget_exhausted", 0.75, 900, "12")


def test_a_command_that_fails_for_a_script_that_is_not_committed_says_so(improve, repo):
    repo.write({"agent.sh": "echo 11 >value"})
    absent, found = improve("sh ./agent.sh", 'sh "$LOOPLEDGER_REPO/agent.sh"').state.history[1:]
    assert absent.reason.endswith("(./agent.sh is not in the worktree: commit it, or give its absolute path)")
    assert found.outcome == "kept"


def test_spend_reported_on_standard_error_counts_too(improve):
    assert improve("echo 11 >value; echo spent_usd: 0.25 >&2").spent.usd == 0.25


def test_a_fork_of_a_run_that_failed_too_often_gets_as_many_tries_again(ledger, repo):
    loop = repo.loop("false", "false", "false", 12, max_failures=2)
    assert ledger.run(loop, {}, id="night").reason == "too_many_failures"
    ledger.fork("night", "morning", stop=[stop.max_iterations(5)])
    assert ledger.resume(loop, "morning").best.score == 12
    called = {event.name for event in ledger.events("morning") if event.kind == "call_finished"}
    assert called == {"baseline", "identify", "propose", "measure", "settle"}


def test_a_proposal_that_overshoots_the_budget_is_still_judged(improve, repo):
    run = improve("echo 11 >value; echo spent_usd: 2", 12, reserve=0.5, rules=[stop.budget(usd=1)])
    assert (run.reason, run.spent.usd, run.best.score, repo.value()) == ("budget_exhausted", 2, 11, "11")


def test_output_is_kept_up_to_a_size_without_secrets_and_is_searched_beyond_it(improve, ledger, repo, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "sk-0123456789abcdef")
    measure = 'echo first; seq 20000; echo "size: $(cat value)"; seq 20000; echo "last $SERVICE_API_KEY"'
    run = improve("echo 11 >value; echo Use $SERVICE_API_KEY", measure=measure, metric="size")
    log = "".join(repr(event) for event in ledger.events("night"))
    assert run.best.score == 11 and len(log) < 80_000
    assert "first\\n1\\n2" in log and "20000\\nlast" in log
    assert "0123456789abcdef" not in log + repo.git("log", "loopledger/night")


def test_a_run_without_a_baseline_fails_and_resumes_from_the_mended_commit(improve, ledger, repo):
    repo.write({"measure.sh": "cat value"})
    with pytest.raises(LedgerError, match=r"(?s)no baseline.*measure\.sh.*uncommitted files"):
        improve(12, measure="sh measure.sh")
    assert (ledger.get("night").status, repo.git("branch", "--list", "loopledger/*")) == ("failed", "")
    repo.commit({})
    assert improve(12, measure="sh measure.sh").best.score == 12


def test_a_run_cannot_go_on_with_another_measure(ledger, repo):
    ledger.run(repo.loop(5), {}, id="night", steps=2)
    with pytest.raises(LedgerError, match="another measure command"):
        ledger.resume(repo.loop(5, measure="echo 1000"), "night")
    assert ledger.get("night").best.score == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"repeats": 0}, "0 will not do for repeats"),
        ({"measure": " "}, "measure: it is empty"),
        ({"gate_timeout": float("nan")}, "gate_timeout"),
        ({"objectives": {"size": "low"}}, "'max' or 'min'"),
        ({"metric": "size", "objectives": {"size": "min"}}, "is the score"),
        ({"protect": ["*.{c,h}"]}, "each glob by itself"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(LedgerError, match=message):
        improve_loop(".", **{"propose": "true", "measure": "true", **settings})
