"""An editable Python install points at the user's checkout. The commands must import the worktree's code instead."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ...engine import LedgerError
from .worktree import Worktree

_ISOLATING = re.compile(r"\bpython[\d.]*\s+(?:-\w+\s+)*-\w*[IE]\b")
_ASSIGNED = re.compile(r"""\bPYTHONPATH=["']?([^\s"';]*)""")
_PROBE = """
import importlib.metadata, json, sys
origins = [json.loads(each.read_text("direct_url.json") or "{}") for each in importlib.metadata.distributions()]
editable = [each["url"][len("file://"):] for each in origins if each.get("dir_info", {}).get("editable")]
print(json.dumps([sys.path, editable]))
"""


@contextmanager
def redirecting(worktree: Worktree) -> Generator[str]:
    """Gives a `PYTHONPATH` with a `sitecustomize` that sees to it."""
    with tempfile.TemporaryDirectory(prefix="loopledger-") as folder:
        shutil.copy(Path(__file__).with_name("templates") / "sitecustomize.py.txt", Path(folder, "sitecustomize.py"))
        paths = [str(worktree.git.folder.resolve()), str(worktree.path), sorted(_tracked(worktree))]
        Path(folder, "paths.json").write_text(json.dumps(paths), encoding="utf-8")
        yield os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


def _tracked(worktree: Worktree) -> set[str]:
    """The checkout's Python files, and the folders above them."""
    files = [PurePosixPath(path) for path in worktree.git.listing("ls-files", "--", "*.py")]
    return {str(each) for file in files for each in (file, *file.parents)}


def check_redirection_holds(name: str, command: str, worktree: Worktree) -> None:
    """Refuses a command that shuts that `PYTHONPATH` out, if its Python would then import from the checkout."""
    assigned = _ASSIGNED.search(command)
    is_isolated = _ISOLATING.search(command) is not None
    if not (is_isolated or (assigned and "PYTHONPATH" not in assigned[1])):
        return
    own = (
        set[Path]()
        if is_isolated or not assigned
        else {(worktree.cwd / entry).resolve() for entry in assigned[1].split(":")}
    )
    root, tracked = worktree.git.folder.resolve(), _tracked(worktree)
    for python in _pythons(command, root):
        probe = subprocess.run([python, "-I", "-c", _PROBE], capture_output=True, text=True)
        found: list[list[str]] = json.loads(probe.stdout) if not probe.returncode else [[], []]
        on_path, installed = ([os.path.relpath(os.path.realpath(path), root) for path in paths] for paths in found)
        needed = tracked.intersection(on_path) or tracked.intersection(installed)
        if any((worktree.path / folder).resolve() not in own for folder in needed):
            raise LedgerError(
                f"The {name} would test your checkout and not the change: {python} has an editable install of it, and "
                "the command shuts out the PYTHONPATH that leads to the worktree. Write PYTHONPATH=FOLDER:$PYTHONPATH, "
                "and leave out -I and -E."
            )


def _pythons(command: str, root: Path) -> set[str]:
    spelt = re.sub(r"\$\{?LOOPLEDGER_REPO\}?", lambda _: str(root), command)
    beside = [f"{folder}/python" for folder in re.findall(r"(/[^\"';=:]*?/bin)/[\w.-]+", spelt)]
    return {found for name in beside or ("python", "python3") if (found := shutil.which(name))}
