"""The loop's calls: everything that touches git or runs a command.

Each call starts from commits named in its arguments and can be made again after a kill. The run's id and uid are
not arguments, so a fork can use its parent's recorded results and still gets a branch and a worktree of its own.
"""

import hashlib
import os
import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ...engine import LedgerError
from ..metrics import MetricError, read_metrics, read_score, read_spend, score_name
from ..shell import Finished, clip, interruptible, run_check, run_command, uncoloured
from .branch import Branch, branch_name, run_key
from .git import LOCATORS, Git, GitError
from .protection import changed, refusal, unmatched
from .python_path import check_redirection_holds, redirecting
from .settings import Settings
from .state import Attempt, Lesson
from .worktree import Worktree, claim_worktree

_SEARCHED = 4_000_000  # characters of output searched for metrics; far fewer are recorded
_SHOWN = 2_000  # characters of a failed command's output in the history and in errors
_FILES = 50
_METRICS = 50
_NOISY = 5  # readings of a baseline whose first two differ


class CommandResult(BaseModel):
    """A command's output, and why its result cannot be used, if it cannot."""

    command: Finished
    error: str | None = None

    @property
    def output(self) -> str:
        return "\n".join(_said(f"{self.command.stdout}\n{self.command.stderr}")).strip()[-_SHOWN:]


class Proposal(CommandResult):
    commit: str | None = None
    summary: str = ""
    files: list[str] = []
    refusal: str | None = None
    usd: float | None = None
    tokens: int | None = None


class Measurement(CommandResult):
    metric: str | None = None
    score: float | None = None
    metrics: dict[str, float] = {}


class Baseline(BaseModel):
    commit: str
    gate: CommandResult | None
    readings: list[Measurement]
    warnings: list[str]


@dataclass(frozen=True)
class Calls:
    settings: Settings
    run_id: str
    uid: str
    iteration: int
    lessons: Sequence[Lesson] = ()

    def identify(self, commit: str) -> str:
        """A repository is its place and its first commit: a template's copies share one, and CI reuses the other."""
        git = Git(Path(self.settings.repo))
        place = os.path.realpath(git("rev-parse", "--path-format=absolute", "--git-common-dir"))
        first = git("rev-list", "--first-parent", "--max-parents=0", commit)
        return hashlib.sha256(os.fsencode(f"{place} {first}")).hexdigest()[:16]

    def baseline(self) -> Baseline:
        """Gate and measure HEAD. It is one call that fails whole, so a resume after a mend starts from the new HEAD."""
        commit = Git(Path(self.settings.repo)).head()
        with self._open() as (worktree, branch):
            branch.check()
            git = worktree.git
            warnings = [
                f"the {kind} glob {glob!r} matches no file yet"
                for kind, globs in (("protected", self.settings.protect), ("editable", self.settings.edit))
                for glob in unmatched(git, commit, globs, worktree.prefix)
            ]
            if git("status", "--porcelain", "--untracked-files=normal"):
                warnings.append("uncommitted files and changes are not part of the run")

            def insist(ran: CommandResult) -> None:
                if ran.error:
                    lines = [f"There is no baseline: on commit {commit[:10]}, {ran.error}.", ran.output]
                    raise LedgerError("\n".join(filter(None, [*lines, *(f"Note: {note}." for note in warnings)])))

            gate = None
            if "gate" in self.settings.commands:
                insist(gate := self._gate(worktree, commit))
            readings: list[Measurement] = []
            while len(readings) < max(self.settings.repeats, _NOISY if len({r.score for r in readings}) > 1 else 2):
                metric = readings[0].metric if readings else self.settings.metric
                readings.append(self._measure(worktree, commit, metric, len(readings) + 1))
                insist(readings[-1])
            branch.point(commit)
        return Baseline(commit=commit, gate=gate, readings=readings, warnings=warnings)

    def propose(self, best: str, history: list[Attempt]) -> Proposal:
        """Let the proposer change the best version, and commit what it leaves, even if it failed."""
        told = {"history.jsonl": history, "lessons.jsonl": self.lessons}
        files = {name: "".join(f"{each.model_dump_json()}\n" for each in lines) for name, lines in told.items()}
        with self._open() as (worktree, branch):
            branch.point(best)
            with worktree.holding(best):
                done, error = self._run("propose", worktree, self.settings.propose_timeout, files=files)
                proposal = Proposal(command=_recorded(done), error=error)
                # The proposer is paid for by now, so what goes wrong from here is part of the result.
                try:
                    proposal.usd, proposal.tokens = read_spend(f"{done.stdout}\n{done.stderr}")
                except MetricError as fault:
                    proposal.error = proposal.error or f"the proposer {fault}"
                try:
                    self._commit(proposal, worktree, branch, best)
                except GitError as fault:
                    proposal.error = proposal.error or f"the change could not be committed: {clip(str(fault), 500)}"
        return proposal

    def gate(self, commit: str) -> CommandResult:
        with self._open() as (worktree, _):
            return self._gate(worktree, commit)

    def measure(self, commit: str, metric: str | None, repeat: int) -> Measurement:
        with self._open() as (worktree, _):
            return self._measure(worktree, commit, metric, repeat)

    def settle(self, attempt: Attempt, best: str, previous: str) -> None:
        """Put the verdict beside the change, and the best version on the branch."""
        with self._open() as (_, branch):
            if attempt.commit:
                branch.pin(attempt.iteration, attempt.commit, f"{attempt.outcome}: {attempt.reason}")
            branch.point(best, previous)

    @contextmanager
    def _open(self) -> Generator[tuple[Worktree, Branch]]:
        key = run_key(self.uid)
        with interruptible(), claim_worktree(Path(self.settings.repo), key) as worktree:
            yield worktree, Branch(worktree.git, branch_name(self.run_id), key, worktree.alone)

    def _commit(self, proposal: Proposal, worktree: Worktree, branch: Branch, best: str) -> None:
        git, tree = worktree.git, worktree.tree(best)
        proposal.summary = _one_line("; ".join(worktree.subjects(best) or _said(proposal.command.stdout)[-1:]))
        if not (files := changed(git, best, tree)):
            proposal.error = proposal.error or "the proposer changed nothing"
            return
        proposal.files = list(files)[:_FILES]
        message = f"{proposal.summary or f'Change {_named(list(files))}'}\n\nIteration {self.iteration}.\n"
        commit = git("commit-tree", "--no-gpg-sign", "-p", best, tree, stdin=message)
        branch.pin(self.iteration, commit, "not judged yet")
        proposal.commit = commit
        if found := refusal(git, best, tree, self.settings, worktree.prefix):
            proposal.refusal = f"{found[0]}: {_named(found[1])}"

    def _gate(self, worktree: Worktree, commit: str) -> CommandResult:
        with worktree.holding(commit):
            done, error = self._run("gate", worktree, self.settings.gate_timeout)
        return CommandResult(command=_recorded(done), error=error)

    def _measure(self, worktree: Worktree, commit: str, metric: str | None, repeat: int) -> Measurement:
        with worktree.holding(commit):
            done, error = self._run("measure", worktree, self.settings.measure_timeout, repeat=repeat)
        if error:
            return Measurement(command=_recorded(done), error=error)
        try:
            metric = score_name(done.stdout) if metric is None else metric
            score = read_score(done.stdout, metric)
            objectives = {name: read_score(done.stdout, name) for name in self.settings.objectives}
        except MetricError as fault:
            return Measurement(command=_recorded(done), error=f"the measure {fault}")
        metrics = dict(list(read_metrics(done.stdout).items())[-_METRICS:]) | objectives
        return Measurement(command=_recorded(done), metric=metric, score=score, metrics=metrics)

    def _run(
        self,
        name: Literal["propose", "gate", "measure"],
        worktree: Worktree,
        timeout: float,
        files: dict[str, str] | None = None,
        repeat: int | None = None,
    ) -> tuple[Finished, str | None]:
        """How the command ended, and what went wrong, if anything did."""
        env: dict[str, str | None] = {
            **dict.fromkeys(LOCATORS),
            "LOOPLEDGER_REPO": self.settings.repo,
            "LOOPLEDGER_ITERATION": str(self.iteration),
            "LOOPLEDGER_REPEAT": str(repeat) if repeat else None,
        }
        command, hold = self.settings.commands[name], worktree.git.hold
        absent = self._left_behind(command, worktree)
        if name != "propose":
            check_redirection_holds(name, command, worktree)
        with redirecting(worktree) as env["PYTHONPATH"]:
            run = run_check if name == "gate" else run_command
            done = run(command, cwd=worktree.cwd, env=env, files=files, timeout=timeout, keep=_SEARCHED, hold=hold)
        hint = f" ({absent} is not in the worktree: commit it, or give its absolute path)" if absent else ""
        return done, done.problem and f"the {'proposer' if name == 'propose' else name} {done.problem}{hint}"

    def _left_behind(self, command: str, worktree: Worktree) -> str | None:
        """A file that the command names by a path that holds where the user typed it, but not where it runs."""
        for word in re.findall(r"[\w./+-]+", command):
            typed = os.path.isfile(word) or os.path.isfile(os.path.join(self.settings.repo, word))
            if typed and not os.path.lexists(worktree.cwd / word):
                return word
        return None


def _recorded(done: Finished) -> Finished:
    stdout = clip(done.stdout)
    return replace(done, stdout=stdout, stderr=clip(done.stderr), cut=done.cut or stdout != done.stdout)


def _said(output: str) -> list[str]:
    """The lines that are neither blank nor a report of spend."""
    return [line for line in output.splitlines() if line.strip() and not re.search("spent_(usd|tokens)", line)]


def _one_line(text: str) -> str:
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", uncoloured(clip(text)))
    return " ".join(plain.split())[:200]


def _named(paths: list[str]) -> str:
    return _one_line(", ".join(paths[:3])) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
