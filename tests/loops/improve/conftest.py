import os
import subprocess

import pytest

from loopledger.engine import stop
from loopledger.loops.improve import improve_loop


class Repo:
    """A real repository whose score is the number in the file `value`."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "--quiet", "--initial-branch=main", "--template=")

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.path, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Start")
        return self

    def value(self, revision="loopledger/night"):
        return self.git("show", f"{revision}:value")

    def worktrees(self):
        return len(self.git("worktree", "list").splitlines())

    @staticmethod
    def proposer(*steps):
        """A command that takes one step an iteration: a number to write to `value`, or a command."""
        commands = (step if isinstance(step, str) else f"echo {step} >value" for step in steps)
        cases = "".join(f"{iteration}) {command};; " for iteration, command in enumerate(commands, 2))
        return f"case $LOOPLEDGER_ITERATION in {cases}esac"

    def loop(self, *steps, **settings):
        return improve_loop(
            self.path, propose=self.proposer(*steps), **{"measure": "cat value", "edit": "*", **settings}
        )


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = test\nemail = test@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SCRATCH", str(tmp_path))


@pytest.fixture
def new_repo(tmp_path):
    return lambda name: Repo(tmp_path / name)


@pytest.fixture
def repo(new_repo):
    files = {"value": "10\n", "tests/check.sh": "test $(cat value) -lt 100\n", ".gitignore": "*.local\n"}
    return new_repo("my project").commit(files)


@pytest.fixture
def improve(ledger, repo):
    """Run the loop on `repo` for the baseline and one iteration a step."""

    def run(*steps, id="night", rules=(), **settings):
        return ledger.run(repo.loop(*steps, **settings), {}, id=id, stop=[*rules, stop.max_iterations(len(steps) + 1)])

    return run
