"""Run git on the user's repository without their hooks, their index or their terminal."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...engine import LedgerError

LOCATORS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
    "GIT_CONFIG",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
)
"""Set inside a git hook or alias. Left in place, they would point a command in the worktree at the user's checkout."""

# Our own git commands get no other `GIT_*` variable, since many change what a path or a comparison means.
_HARMLESS = ("GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE", "GIT_LFS_", "GIT_DISCOVERY_")

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "submodule.recurse=false",
)
_VARIABLES = {
    "GIT_AUTHOR_NAME": "loopledger",
    "GIT_AUTHOR_EMAIL": "",
    "GIT_COMMITTER_NAME": "loopledger",
    "GIT_COMMITTER_EMAIL": "",
    "GIT_OPTIONAL_LOCKS": "0",  # or `git status` would refresh the user's index
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
}


class GitError(LedgerError):
    """Git refused, or the repository is not as the run needs it."""


@dataclass(frozen=True)
class Git:
    """Git in one folder. Each git process keeps the locks in `hold`, so a resume waits for those of a killed runner."""

    folder: Path
    hold: tuple[int, ...] = ()

    def __call__(self, *arguments: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_HARMLESS)
        }
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *(part for setting in _SETTINGS for part in ("-c", setting)), *arguments],
                input=stdin.encode(),
                capture_output=True,
                env={**inherited, **_VARIABLES, **(env or {})},
                pass_fds=self.hold,
                start_new_session=True,  # Ctrl-C must not stop git halfway and leave its lock files behind
            )
        except FileNotFoundError:
            raise GitError("The improve loop needs git, which is not on the PATH.") from None
        if done.returncode:
            raise GitError(
                f"git {arguments[0]} failed in {self.folder}: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout.decode(errors="replace").removesuffix("\n")

    def at(self, folder: Path) -> "Git":
        return Git(folder, self.hold)

    def listing(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]

    def head(self) -> str:
        """The commit checked out here, or an error that says what is missing."""
        if not self.folder.is_dir():
            raise GitError(f"{self.folder} is not a folder: give the folder of a git repository.")
        if self("rev-parse", "--is-inside-work-tree") != "true":
            raise GitError(f"{self.folder} is not a checkout: give a folder that holds the repository's files.")
        try:
            commit = self("rev-parse", "--verify", "HEAD^{commit}")
        except GitError:
            raise GitError(f"{self.folder} has no commit yet: commit the version to start from.") from None
        if not self("ls-tree", commit) and self("rev-parse", "--show-prefix"):
            raise GitError(f"Nothing in {self.folder} is committed: commit the version to start from.")
        return commit
