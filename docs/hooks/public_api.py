"""Gives mkdocstrings the package to read, and has it show just the members that `tests/surface.txt` pins."""

import re
import shutil
from pathlib import Path
from typing import Any

import griffe

ROOT = Path(__file__).parents[2]
FOLDERS = ("events", "projections", "engine", "loops", "adapters", "tools")


def copy_package(to: Path) -> None:
    """The folders become `loopledger.*` only when they are installed, and griffe reads files without importing them."""
    shutil.rmtree(to / "loopledger", ignore_errors=True)
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, to / "loopledger" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (to / "loopledger" / "__init__.py").touch()


def pinned() -> dict[str, list[str]]:
    """The full path of each public class and function, with the names of its public members."""
    found: dict[str, list[str]] = {}
    python = (ROOT / "tests" / "surface.txt").read_text().partition("\n# loopledger\n")[0]
    for heading, lines in re.findall(r"^# (.*)\n((?:\w.*\n)*)", python, re.M):
        module = heading.replace("returned from ", "loopledger.")
        for name, member in re.findall(r"^(?:class )?(\w+)\.?(\w*)", lines, re.M):
            found.setdefault(f"{module}.{name}", []).extend([member] if member else [])
    return found


def on_startup(**_: Any) -> None:
    copy_package(ROOT / "build" / "source")


class OnlyPinnedMembers(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for path, members in pinned().items():
            public = pkg.modules_collection[path]
            if public.is_class:
                _hide_others(public.final_target if public.is_alias else public, members)


def _hide_others(kind: griffe.Class, members: list[str]) -> None:
    for name in set(kind.members) - {*members, "__init__"}:
        kind.members[name].docstring = None  # a member without one is not shown
    is_made_by_users = "__init__" in members or (
        "dataclass" in kind.labels and {each.name for each in kind.parameters} <= {"self", *members}
    )
    if "__init__" in kind.members and not is_made_by_users:
        kind.del_member("__init__")
