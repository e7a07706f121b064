import shutil

import pytest

from loopledger.engine import Ledger, LedgerError, stop
from loopledger.loops.improve import improve_loop
from loopledger.loops.improve.branch import branch_name


def checkout(repo):
    files = [path for path in repo.path.rglob("*") if path.is_file() and ".git" not in path.parts]
    files += [repo.path / ".git" / name for name in ("index", "HEAD", "config", "refs/heads/main")]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_the_users_checkout_index_and_uncommitted_work_are_never_touched(improve, repo, tmp_path, monkeypatch):
    repo.write({"value": "77\n", "staged": "new\n"})
    repo.git("add", "--all")
    repo.write({"value": "88\n", "untracked": "mine\n", "notes.local": "mine\n"})
    for hook in ("post-checkout", "reference-transaction"):
        repo.write({f".git/hooks/{hook}": '#!/bin/sh\n[ -n "$LOOPLEDGER_REPO" ] || touch "$SCRATCH/hooked"\n'})
        (repo.path / ".git/hooks" / hook).chmod(0o755)
    before = checkout(repo)
    with monkeypatch.context() as inside_a_hook:
        inside_a_hook.setenv("GIT_DIR", str(repo.path / ".git"))
        inside_a_hook.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
        run = improve("git clean -fdx; echo 12 >value; git commit -qam Twelve", 3)
    assert checkout(repo) == before and not (tmp_path / "hooked").exists()
    assert ([attempt.score for attempt in run.state.history], repo.value()) == ([10, 12, 3], "12")
    assert "uncommitted" in run.state.history[0].reason
    assert repo.worktrees() == 1 and list((tmp_path / "cache/loopledger").iterdir()) == []


def test_a_proposers_own_commits_and_new_files_become_one_change(improve, repo):
    run = improve(
        "git switch -qc side; echo 12 >value; git commit -qam One; touch a; git add a; git commit -qm Two; touch 'é b'",
        "echo 1 >value; touch stray; git switch -q loopledger/night; git commit -qam Worse",
        "test ! -e stray && test $(cat value) = 12 && echo 13 >value",
    )
    assert (run.state.history[1].summary, run.state.history[1].files) == ("One; Two", ["a", "value", "é b"])
    assert repo.git("log", "--format=%s", "main..loopledger/night").splitlines() == ["Change value", "One; Two"]
    assert (repo.value(), repo.git("log", "-1", "--format=%s", "side")) == ("13", "Two")


def test_only_what_is_committed_is_measured(improve, repo):
    run = improve(
        "echo 11 >value; echo 999 >value.local",
        gate="echo 998 >value",
        measure="cat value.local 2>/dev/null || cat value; touch litter",
    )
    assert (run.best.score, repo.git("diff", "--name-only", "main", "loopledger/night")) == (11, "value")


def test_a_proposer_that_wrecks_the_worktree_costs_one_iteration_at_most(improve, repo):
    run = improve(
        'echo 11 >value; touch "$(git rev-parse --git-dir)/index.lock"; rm .git; mkdir -p ro/ro; chmod 500 ro',
        'rm -rf "$PWD"',
        "echo 50 >value; git init -q lib; git -C lib commit -q --allow-empty -m Empty",
        12,
    )
    assert [attempt.outcome for attempt in run.state.history[1:]] == ["kept", "error", "rejected", "kept"]
    assert run.state.history[3].reason.endswith("adds a repository, which cannot be kept: lib")
    assert (repo.value(), repo.worktrees()) == ("12", 1)


def test_commands_and_globs_start_from_the_folder_given(ledger, repo):
    repo.commit({"app [1]/value": "1\n", "app [1]/data/x": ""})
    propose = repo.proposer(2, "echo 3 >value; rm data/x")
    loop = improve_loop(repo.path / "app [1]", propose=propose, measure="cat value", protect="data/*")
    run = ledger.run(loop, {}, id="night", stop=[stop.max_iterations(3)])
    assert run.state.history[2].reason == "it changes what is protected: app [1]/data/x"
    assert repo.git("show", "loopledger/night:app [1]/value") == "2"


def test_submodules_are_there_to_be_used(improve, repo, new_repo):
    library = new_repo("library").commit({"bonus": "5\n"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.path), "lib")
    repo.commit({})
    shutil.rmtree(library.path)
    run = improve(12, measure="echo $(($(cat value) + $(cat lib/bonus)))")
    assert (run.best.score, run.state.best.files, repo.worktrees()) == (17, ["value"], 1)


def test_a_fork_has_a_branch_of_its_own_from_its_parents_best_at_that_point(improve, ledger, repo):
    parent = improve(12, 30)
    seq = parent.history[1].seq
    ledger.fork("night", "other", at=seq)
    loop = repo.loop(12, "echo $(($(cat value) + 1)) >value")
    fork = ledger.resume(loop, "other")
    assert (fork.best.score, repo.value("loopledger/other"), repo.value()) == (13, "13", "30")
    assert repo.git("rev-parse", "loopledger/other^") == parent.state.history[1].commit
    assert ledger.replay(loop, "other").ok


def test_a_second_ledger_cannot_take_the_branch_until_its_name_is_free(improve, repo, tmp_path):
    first = improve(12, 3)
    with Ledger(tmp_path / "second.db") as second:
        with pytest.raises(LedgerError, match=r"loopledger/night .* was not made by this run"):
            second.run(repo.loop(11, 4), {}, id="night", stop=[stop.max_iterations(3)])
        assert repo.value() == "12"
        repo.git("branch", "--move", "loopledger/night", "earlier")
        assert second.resume(repo.loop(11, 4), "night").best.score == 11
    assert (repo.value(), repo.value("earlier")) == ("11", "12")
    assert first.state.history[2].commit in repo.git("rev-list", "--all")


def test_the_branch_is_not_moved_under_a_user_and_their_commit_on_it_is_not_lost(ledger, repo):
    loop = repo.loop(12)
    ledger.run(loop, {}, id="night", stop=[stop.max_iterations(2)], steps=2)
    repo.git("switch", "loopledger/night")
    with pytest.raises(LedgerError, match=r"checked out in .*my project"):
        ledger.resume(loop, "night")
    assert repo.git("status", "--porcelain") == ""
    theirs = repo.commit({"mine": "work"}).git("rev-parse", "HEAD")
    repo.git("switch", "main")
    assert (ledger.resume(loop, "night").best.score, repo.value()) == (12, "12")
    assert theirs in repo.git("rev-list", "--all")


def test_every_id_gives_a_different_valid_branch(repo):
    ids = ["a", "a/b", "a b", "a%20b", "..", "a..b", "x.lock", "v1.2", "é", "~^:?*[\\", "@{1}", "-f", "end."]
    names = [branch_name(id) for id in ids]
    assert len(set(names)) == len(ids) and names[7] == "loopledger/v1.2"
    for name in names:
        repo.git("branch", name)
