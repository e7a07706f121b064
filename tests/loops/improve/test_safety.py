"""No false success, and no harm to the user's checkout."""

import random
import sys
import venv

import pytest

from loopledger.engine import LedgerError
from loopledger.loops.improve.decision import evidence
from loopledger.loops.shell import run_check


def outcomes(run):
    return [attempt.outcome for attempt in run.state.history[1:]]


def test_no_setting_turns_a_command_on_the_users_checkout(improve, repo):
    repo.git("config", "core.repositoryformatversion", "1")
    repo.git("config", "extensions.worktreeConfig", "true")
    repo.git("config", "core.worktree", str(repo.path))
    repo.write({"value": "uncommitted\n", "notes": "untracked"})
    assert outcomes(improve("git reset -q --hard; git clean -qfd; echo 11 >value")) == ["kept"]
    assert [(repo.path / name).read_text() for name in ("value", "notes")] == ["uncommitted\n", "untracked"]


@pytest.mark.parametrize("variable", ["LITERAL", "GLOB", "NOGLOB", "ICASE"])
def test_no_variable_gets_round_protection(improve, monkeypatch, variable):
    monkeypatch.setenv(f"GIT_{variable}_PATHSPECS", "1")
    assert outcomes(improve("echo 11 >value; echo true >tests/check.sh", 12, protect="tests")) == ["rejected", "kept"]


def test_attributes_cannot_change_how_a_protected_file_is_checked_out(improve):
    run = improve("echo 11 >value; echo '*.sh eol=crlf' >.gitattributes", protect="tests")
    assert run.state.history[1].reason == "it changes what is protected: .gitattributes"


def test_a_file_with_crlf_under_a_text_attribute_has_not_changed(improve, repo):
    repo.commit({"tests/data.txt": "a\r\nb\r\n"}).commit({"other": ""})
    repo.write({".gitattributes": "*.txt text\n"})
    repo.git("add", ".gitattributes")
    repo.git("commit", "-qm", "Attributes")
    run = improve("touch tests/data.txt; echo 11 >value", protect="tests")
    assert (outcomes(run), run.state.history[1].files) == (["kept"], ["value"])


def test_edit_names_the_only_files_that_may_change(improve):
    run = improve("echo 11 >value; rm -r tests", "echo 11 >value; touch conftest.py", 12, edit="value")
    assert outcomes(run) == ["rejected", "rejected", "kept"]
    assert run.state.history[1].reason == "it changes what may not be edited: tests/check.sh"


def test_a_run_does_not_start_without_protect_or_edit_and_suggests_a_value(improve, repo):
    repo.commit({"bench.sh": "cat value"})
    with pytest.raises(LedgerError, match=r"--protect bench\.sh --protect tests"):
        improve(11, edit=(), measure="sh bench.sh")


def test_a_branch_named_loopledger_is_named_as_the_cause(improve, repo):
    repo.git("branch", "loopledger")
    with pytest.raises(LedgerError, match="git branch -m loopledger NEW-NAME"):
        improve(11)


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        ("false | tail", False),
        ("true | false | cat && echo done", False),
        ("(cd . && false | tail)", False),
        ("echo $(false | cat)", False),
        ("yes | grep -q y", True),
        ("yes | grep -q y && false", False),
        ("! yes | grep -q y", False),
        ("false || echo a | cat", True),
        ("false; test $? = 1 && echo '|'", True),
    ],
)
def test_any_stage_of_a_pipeline_fails_a_check_but_for_a_sigpipe(command, passes):
    assert (run_check(command).problem is None) == passes


def test_a_gate_that_pipes_its_output_still_fails(improve):
    assert outcomes(improve(500, 11, gate="sh tests/check.sh | tail")) == ["rejected", "kept"]


HOOK = """import sys, importlib.util
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "package":
            return importlib.util.spec_from_file_location(name, {init!r})
sys.meta_path.append(Finder())
"""


@pytest.fixture
def installed(repo, tmp_path):
    """Gives a Python with an editable install of the repository, made in one of the two ways that installers have."""
    repo.commit({"src/package/__init__.py": "from .part import works", "src/package/part.py": "works = True"})
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")

    def install(how):
        (site / "hook.py").write_text(HOOK.format(init=str(repo.path / "src/package/__init__.py")))
        (site / "package.pth").write_text("import hook" if how == "hook" else str(repo.path / "src"))
        return tmp_path / "env/bin/python"

    return install


@pytest.mark.parametrize("how", ["path", "hook"])
def test_with_an_editable_install_the_gate_tests_the_change(improve, installed, how):
    gate = f"{installed(how)} -c 'import package; assert package.works'"
    breaking = ["echo works = False >src/package/part.py", "rm src/package/part.py", "rm -r src"]
    assert outcomes(improve(*(f"echo 11 >value; {each}" for each in breaking), 12, gate=gate)) == ["rejected"] * 3 + [
        "kept"
    ]


def test_a_gate_that_would_still_test_the_checkout_is_refused(improve, installed):
    gate = f"{installed('path')} -c 'import package'"
    with pytest.raises(LedgerError, match="editable install"):
        improve(11, gate=f"PYTHONPATH=tests {gate}")
    assert outcomes(improve(11, gate=f"PYTHONPATH=src {gate}")) == ["kept"]


def test_an_exact_measure_costs_one_more_run_in_all(improve, tmp_path):
    improve(11, 12, 5, measure='echo >>"$SCRATCH/runs"; cat value')
    assert len((tmp_path / "runs").read_text()) == 4 + 1


NOISY = """import pathlib, random, sys
calls = pathlib.Path(sys.argv[1]); calls.write_text(calls.read_text() + "x" if calls.exists() else "x")
n = len(calls.read_text())
print(float(open("value").read()) * (1 + n / 50) * random.Random(n).uniform(0.98, 1.02) * (9 if n in (2, 9) else 1))
"""


def test_a_noisy_measure_is_taken_in_turns_so_that_neither_drift_nor_an_outlier_decides(
    improve, ledger, repo, tmp_path
):
    repo.commit({"bench.py": NOISY, "value": "14.3"})
    measure = f"{sys.executable} -S bench.py {tmp_path / 'calls'}"
    run = improve("echo 7.8 >value", "touch notes", measure=measure, minimize=True, repeats=5)
    _, faster, empty = run.state.history
    assert outcomes(run) == ["kept", "rejected"] and len(empty.against) == len(empty.samples) >= 5
    assert run.best.candidate == faster.commit and 7.5 < faster.score < 9
    assert ledger.replay(
        repo.loop("echo 7.8 >value", "touch notes", measure=measure, minimize=True, repeats=5), "night"
    ).ok


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 0.05), (2, 0.9, 1)])
@pytest.mark.parametrize("noise", [lambda r: r.gauss(0, 1), lambda r: r.expovariate(1), lambda r: 2 * r.randrange(2)])
def test_few_empty_changes_are_kept_and_most_real_gains(gain, least, most, noise):
    chance, kept = random.Random(0), 0
    for _ in range(400):
        old, new = [], []
        while len(old) < 25 and (not old or evidence(old, new, False) == "unsure"):
            old.append(noise(chance))
            new.append(noise(chance) + gain)
        kept += evidence(old, new, False) == "gain"
    assert least <= kept / 400 <= most
