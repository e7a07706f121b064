"""Which files a change touches, and which of them it may not."""

import posixpath
import re
from collections.abc import Sequence

from .git import Git


def changed(git: Git, before: str, after: str, pathspecs: Sequence[str] = ()) -> dict[str, bool]:
    """Each path that was added, changed or deleted, and whether it is a repository. A rename touches both names."""
    fields = git.listing("diff-tree", "-r", "--no-renames", "--ignore-submodules=none", before, after, "--", *pathspecs)
    return {path: "160000" in modes[1:].split()[:2] for modes, path in zip(fields[::2], fields[1::2], strict=True)}


def pathspecs(globs: Sequence[str], prefix: str) -> list[str]:
    """Globs as in a .gitignore in `prefix`: a folder covers all in it, and a bare name matches at any depth."""
    folder = re.sub(r"[][*?\\]", r"\\\g<0>", prefix)
    patterns = (
        posixpath.normpath(folder + (glob.lstrip("/") if "/" in glob.rstrip("/") else f"**/{glob}")) for glob in globs
    )
    return [f":(glob){pattern}{below}" for pattern in patterns for below in ("", "/**")]


def unmatched(git: Git, commit: str, globs: Sequence[str], prefix: str) -> list[str]:
    """The globs that match no file of `commit`: either a slip, or a guard against a new file."""
    empty = git("hash-object", "-t", "tree", "--stdin")
    return [glob for glob in globs if not changed(git, empty, commit, pathspecs([glob], prefix))]
