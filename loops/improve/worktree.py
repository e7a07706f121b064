"""A run's worktree: made afresh for each command and removed after it.

So a command sees one commit and nothing else. No ignored file, stale build, half-done rebase or index flag left by an
earlier command can change a score, a resume needs no repair, and a run that ends leaves nothing to clear away.
"""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from .git import Git, GitError

_WAIT = 60  # seconds for a killed runner's processes to go


class Worktree:
    """`git` works in the user's repository; `path` is the worktree's root and `cwd` where commands run in it."""

    def __init__(self, git: Git, home: Path) -> None:
        found = git("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", "--show-prefix")
        root, common, self.prefix = found.split("\n")
        self.git = git.at(Path(root))
        self.path = home / "tree" / (Path(root).name or "root")
        self.cwd = self.path / self.prefix
        self._common = Path(common)
        self._index = home / "index"

    @contextmanager
    def holding(self, commit: str) -> Generator[None]:
        try:
            with self.alone():
                self.git("worktree", "add", "--force", "--force", "--detach", "--no-checkout", self.path, commit)
            inside = self.git.at(self.path)
            self._confine(inside)
            inside("reset", "--quiet", "--hard")
            # A copy of the index that the command cannot mark files "unchanged" in.
            shutil.copy2(self.path / inside("rev-parse", "--git-path", "index"), self._index)
            _fill_submodules(inside, self.git.folder)
            self.cwd.mkdir(parents=True, exist_ok=True)
            yield
        finally:
            self.remove()

    def _confine(self, inside: Git) -> None:
        """With `extensions.worktreeConfig`, the repository's `core.worktree` would hold here too."""
        own = Path(inside("rev-parse", "--absolute-git-dir"), "config.worktree")
        for setting, value in (("core.worktree", self.path), ("core.bare", "false")):
            inside("config", "--file", own, setting, value)
        if (top := Path(inside("rev-parse", "--show-toplevel"))) != self.path:
            raise GitError(f"A setting of git's points the run's worktree at {top}. Remove it: see core.worktree.")

    def tree(self, since: str) -> str:
        """The files as they now are, whether committed, staged or neither. Ignored files are left out."""
        env = {"GIT_DIR": str(self._common), "GIT_WORK_TREE": str(self.path), "GIT_INDEX_FILE": str(self._index)}
        inside = self.git.at(self.path)
        inside("add", "--all", env=env)
        # Under a `text` attribute, adding a file that was committed with CRLF changes it, though nobody has.
        fields = self.git.listing(
            "diff-tree", "-r", "--no-renames", "--diff-filter=M", since, inside("write-tree", env=env)
        )
        edited = [(path, *modes[1:].split()[:3]) for modes, path in zip(fields[::2], fields[1::2], strict=True)]
        edited = [each for each in edited if each[1] == each[2] and each[1].startswith("100")]
        for chunk in (edited[start : start + 500] for start in range(0, len(edited), 500)):
            raw = inside("hash-object", "--no-filters", "--", *(each[0] for each in chunk), env=env).split()
            same = [
                f"{mode} {blob}\t{path}\0" for (path, mode, _, blob), now in zip(chunk, raw, strict=True) if now == blob
            ]
            inside("update-index", "-z", "--index-info", stdin="".join(same), env=env)
        return inside("write-tree", env=env)

    def subjects(self, since: str) -> list[str]:
        """The subjects of commits that a command made by itself."""
        with suppress(GitError):
            log = self.git.at(self.path)(
                "log", "--no-show-signature", "--reverse", "--format=%s", f"{since}..HEAD", "--"
            )
            return log.splitlines()
        return []

    def remove(self) -> None:
        if not self.path.parent.exists():
            return
        try:
            shutil.rmtree(self.path.parent)
        except PermissionError:  # some build tools leave read-only folders
            subprocess.run(["chmod", "-R", "u+rwX", self.path.parent], capture_output=True)
            shutil.rmtree(self.path.parent)
        self.path.parent.mkdir()  # git finds a missing worktree only if the folder above it exists
        with self.alone(), suppress(GitError):  # it may never have been registered
            self.git("worktree", "remove", "--force", "--force", self.path)
        self.path.parent.rmdir()

    @contextmanager
    def alone(self) -> Generator[None]:
        """Git fails if it lists the worktrees while another run is adding or removing one."""
        lock = os.open(self._common, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


@contextmanager
def claim_worktree(repo: Path, key: str) -> Generator[Worktree]:
    """The run's worktree, once no process of an earlier runner is left and what it left behind is gone."""
    # Not under the user's checkout, where tools that search upwards would find its configuration and its modules.
    home = (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopledger" / key).resolve()
    lock = _lock(home)
    try:
        worktree = Worktree(Git(repo, hold=(lock,)), home)
        worktree.remove()
        yield worktree
    finally:
        with suppress(OSError):
            (home / "index").unlink(missing_ok=True)
            home.rmdir()
        os.close(lock)


def _lock(home: Path) -> int:
    deadline = time.monotonic() + _WAIT
    while True:
        home.mkdir(parents=True, exist_ok=True)
        lock = os.open(home, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            if time.monotonic() > deadline:
                raise GitError(
                    f"Another process is still working in {home}. Resume the run when it has ended."
                ) from None
            time.sleep(0.05)
        else:
            (home / "index.lock").unlink(missing_ok=True)
            return lock


def _fill_submodules(inside: Git, source: Path) -> None:
    """Check out each submodule that the user has, from their copy of it: no network, and nothing written there."""
    if not (inside.folder / ".gitmodules").exists():
        return
    for entry in inside.listing("ls-files", "--stage"):
        mode, commit, rest = entry.split(" ", 2)
        path = rest.split("\t", 1)[1]
        if mode == "160000" and (source / path / ".git").exists():
            inside("clone", "--quiet", "--shared", "--no-checkout", source / path, inside.folder / path)
            module = inside.at(inside.folder / path)
            module("checkout", "--quiet", "--detach", commit)
            _fill_submodules(module, source / path)
