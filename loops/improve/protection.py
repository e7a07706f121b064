"""Which files a change touches, and which of them it may not."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from ...engine import BadInput
from .git import Git
from .settings import Settings

_TEST_FOLDERS = ("tests", "test", "spec", "benchmarks", "bench", "benches")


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


def refusal(git: Git, before: str, after: str, settings: Settings, prefix: str) -> tuple[str, list[str]] | None:
    """Why a change may not be kept, with the paths at fault."""
    files = changed(git, before, after)
    # A `.gitattributes` can change what a protected file holds once it is checked out.
    protected = [*pathspecs(settings.protect, prefix), ":(glob)**/.gitattributes"]
    if settings.protect and (found := changed(git, before, after, protected)):
        return "it changes what is protected", list(found)
    allowed = changed(git, before, after, pathspecs(settings.edit, prefix))
    if others := [path for path in files if path not in allowed]:
        return "it changes what may not be edited", others
    nested = [path for path, is_repository in files.items() if is_repository]
    return ("it changes a submodule or adds a repository, which cannot be kept", nested) if nested else None


def check_guarded(settings: Settings) -> None:
    """Before a run's baseline. Without a guard, the best proposal is one that edits the benchmark."""
    if settings.protect or settings.edit:
        return
    folder = Path(settings.repo)
    words = re.findall(r"[\w./-]+", " ".join(settings.commands.get(name, "") for name in ("measure", "gate")))
    scripts = [
        word for word in words if Path(word).suffix and not Path(word).is_absolute() and (folder / word).is_file()
    ]
    found = dict.fromkeys([*scripts, *(name for name in _TEST_FOLDERS if (folder / name).is_dir())])
    example = " ".join(f"--protect {name}" for name in found) or "--edit src"
    raise BadInput(
        "nothing keeps a proposal from editing the benchmark or deleting the tests. Name the files that it may change "
        f"with --edit (edit=), or those that it may not with --protect (protect=). For example: {example}"
    )
