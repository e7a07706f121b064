"""What a run keeps in the repository: its branch, a mark that says whose the branch is, and a ref for each change."""

import hashlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from urllib.parse import quote

from .git import Git, GitError


def branch_name(run_id: str) -> str:
    """`loopledger/ID`, with what git forbids in a name percent-encoded."""
    escaped = re.sub(r"[^\w.+=,@-]", lambda found: quote(found[0], safe="").replace("~", "%7E"), run_id)
    return "loopledger/" + re.sub(r"^\.|\.(?=\.|lock$|$)", "%2E", escaped)


def run_key(uid: str) -> str:
    """Names a run's folder and refs. Ids repeat between ledgers; uids do not."""
    return hashlib.sha256(uid.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Branch:
    git: Git
    name: str
    key: str
    alone: Callable[[], AbstractContextManager[None]] = nullcontext

    def check(self) -> tuple[str, str]:
        """The branch's commit and the folder that has it checked out, or "". Refuses a branch of another run's."""
        form = "--format=%(refname)%00%(objectname)%00%(worktreepath)%00%(contents:subject)"
        with self.alone():
            lines = self.git(
                "for-each-ref", form, "refs/heads/loopledge[r]", f"refs/heads/{self.name}", f"refs/{self.name}/owner"
            ).split("\n")
        refs = {ref: fields for ref, *fields in (line.split("\0") for line in lines)}
        if "refs/heads/loopledger" in refs:
            raise GitError(
                f"Git cannot make the branch {self.name} while {self.git.folder} has a branch named loopledger. "
                "Rename that: git branch -m loopledger NEW-NAME"
            )
        tip, folder, _ = refs.get(f"refs/heads/{self.name}", ("", "", ""))
        _, _, owner = refs.get(f"refs/{self.name}/owner", ("", "", ""))
        if tip and owner != self._claim:
            raise GitError(
                f"The branch {self.name} in {self.git.folder} was not made by this run (another ledger may have a run "
                f"of the same id). Use another id, or free the name: git branch -m {self.name} NEW-NAME"
            )
        return tip, folder

    def point(self, commit: str, previous: str | None = None) -> None:
        """Make the branch hold `commit`. Anything but `previous` that it held gets a ref of its own."""
        tip, folder = self.check()
        if tip == commit:
            return
        if folder:
            raise GitError(
                f"The branch {self.name} has to move, but it is checked out in {folder}. "
                "Run `git switch --detach` there, then resume the run."
            )
        if not tip:
            # One transaction, so of two runs that want the name only one gets it.
            changes = [f"create refs/heads/{self.name} {commit}"]
            changes.append(f"update refs/{self.name}/owner {self._tag(commit, 'owner', self._claim)}")
        else:
            changes = [f"update refs/heads/{self.name} {commit} {tip}"]
            if tip != previous:
                changes.append(f"update refs/{self.name}/{self.key}/displaced-{tip[:12]} {tip}")
        self.git("update-ref", "-m", "loopledger", "--stdin", stdin="".join(f"{change}\n" for change in changes))

    def pin(self, iteration: int, commit: str, verdict: str) -> None:
        """Keep a change safe from `git gc`, under a tag whose message is the verdict."""
        tag = self._tag(commit, f"iteration-{iteration}", verdict)
        self.git("update-ref", f"refs/{self.name}/{self.key}/{iteration}", tag)

    @property
    def _claim(self) -> str:
        return f"Run {self.key}"

    def _tag(self, commit: str, name: str, message: str) -> str:
        tagger = self.git("var", "GIT_COMMITTER_IDENT")
        text = f"object {commit}\ntype commit\ntag {name}\ntagger {tagger}\n\n{message}\n"
        return self.git("hash-object", "-t", "tag", "-w", "--stdin", stdin=text)
